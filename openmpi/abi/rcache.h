/* The rcache framework. */
#ifndef OPENMPI_ABI_RCACHE_H
#define OPENMPI_ABI_RCACHE_H

#include "openmpi/abi/component.h"

#define MCA_RCACHE_BASE_VERSION_3_0_0 PC_MCA_FRAMEWORK_VERSION(opal, rcache, 3, 3)

constexpr uint32_t MCA_RCACHE_FLAGS_CACHE_BYPASS = 1 << 0;
constexpr uint32_t MCA_RCACHE_FLAGS_PERSIST = 1 << 1;
constexpr uint32_t MCA_RCACHE_FLAGS_SO_MEM = 1 << 2;
constexpr uint32_t PC_MCA_RCACHE_DEVICE_MEMORY = 1 << 3;
constexpr uint32_t MCA_RCACHE_FLAGS_RESV2 = 1 << 14;

constexpr int32_t MCA_RCACHE_ACCESS_LOCAL_WRITE = 1 << 0;
constexpr int32_t MCA_RCACHE_ACCESS_REMOTE_READ = 1 << 1;
constexpr int32_t MCA_RCACHE_ACCESS_REMOTE_WRITE = 1 << 2;
constexpr int32_t MCA_RCACHE_ACCESS_REMOTE_ATOMIC = 1 << 3;
constexpr int32_t MCA_RCACHE_ACCESS_ANY = 15;

typedef struct mca_rcache_base_module_t mca_rcache_base_module_t;

typedef struct mca_rcache_base_registration_t {
    opal_free_list_item_t super;
    mca_rcache_base_module_t *rcache;
    unsigned char *base, *bound; /* the first and the last byte */
    void *reserved_allocation;
    int32_t ref_count;
    uint32_t flags;
    char spare[88]; /* contains access_flags; see pc_mca_locate_access_flags() */
} mca_rcache_base_registration_t;

/* The number of bytes from the field access_flags to the end of a registration. */
constexpr size_t PC_MCA_ACCESS_FLAGS_DISTANCE = 72;

typedef struct mca_rcache_base_resources_t {
    char *cache_name;
    void *reg_data;
    size_t sizeof_reg;
    int (*register_mem)(void *reg_data, void *base, size_t size, mca_rcache_base_registration_t *);
    int (*deregister_mem)(void *reg_data, mca_rcache_base_registration_t *);
} mca_rcache_base_resources_t;

typedef struct mca_rcache_base_component_t {
    mca_base_component_t rcache_version;
    mca_base_component_data_t rcache_data;
    mca_rcache_base_module_t *(*rcache_init)(mca_rcache_base_resources_t *);
} mca_rcache_base_component_t;

struct mca_rcache_base_module_t {
    mca_rcache_base_component_t *rcache_component;
    int (*rcache_register)(mca_rcache_base_module_t *, void *address, size_t size, uint32_t flags,
                           int32_t access, mca_rcache_base_registration_t **);
    int (*rcache_deregister)(mca_rcache_base_module_t *, mca_rcache_base_registration_t *);
    int (*rcache_find)(mca_rcache_base_module_t *, void *address, size_t size,
                       mca_rcache_base_registration_t **);
    int (*rcache_invalidate_range)(mca_rcache_base_module_t *, void *address, size_t size);
    void (*rcache_finalize)(mca_rcache_base_module_t *);
    bool (*rcache_evict)(mca_rcache_base_module_t *);
    opal_mutex_t lock;
};

extern opal_class_t mca_rcache_base_registration_t_class;
extern mca_base_framework_t opal_rcache_base_framework;

mca_rcache_base_module_t *mca_rcache_base_module_create(const char *component_name, void *context,
                                                        mca_rcache_base_resources_t *resources);
int mca_rcache_base_module_destroy(mca_rcache_base_module_t *module);

/* Returns the size of a registration in the loaded library. On 4.1, CUDA support adds a field. */
static inline size_t pc_mca_get_registration_size(void)
{
    return mca_rcache_base_registration_t_class.cls_sizeof;
}

/* Returns the address of the MCA_RCACHE_ACCESS_* bits, which follow that optional field. */
static inline int32_t *pc_mca_locate_access_flags(mca_rcache_base_registration_t *registration)
{
    return (void *)((char *)registration + pc_mca_get_registration_size() -
                    PC_MCA_ACCESS_FLAGS_DISTANCE);
}

#endif
