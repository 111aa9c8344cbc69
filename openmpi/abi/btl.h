/* The BTL framework. */
#ifndef OPENMPI_ABI_BTL_H
#define OPENMPI_ABI_BTL_H

#include "openmpi/abi/convertor.h"
#include "openmpi/abi/process.h"
#include "openmpi/abi/rcache.h"

#define MCA_BTL_DEFAULT_VERSION(name)                                                              \
    PC_MCA_FRAMEWORK_VERSION(opal, btl, 3, OPAL_MAJOR_VERSION >= 5 ? 3 : 1),                       \
        .mca_component_name = {name},                                                              \
        MCA_BASE_MAKE_VERSION(component, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,                   \
                              OPAL_RELEASE_VERSION)

/* Bits of btl_flags. */
constexpr uint32_t MCA_BTL_FLAGS_SEND = 1 << 0;
constexpr uint32_t MCA_BTL_FLAGS_PUT = 1 << 1;
constexpr uint32_t MCA_BTL_FLAGS_GET = 1 << 2;
constexpr uint32_t MCA_BTL_FLAGS_RDMA = MCA_BTL_FLAGS_PUT | MCA_BTL_FLAGS_GET;
constexpr uint32_t MCA_BTL_FLAGS_SEND_INPLACE = 1 << 3;
constexpr uint32_t PC_MCA_BTL_FLAGS_DEVICE_GET = 1 << 11;
constexpr uint32_t MCA_BTL_FLAGS_ATOMIC_OPS = 1 << 15;
constexpr uint32_t MCA_BTL_FLAGS_ATOMIC_FOPS = 1 << 16;
constexpr uint32_t MCA_BTL_FLAGS_RDMA_FLUSH = 1 << 19;

/* Bits of des_flags. */
constexpr uint32_t MCA_BTL_DES_FLAGS_PRIORITY = 1 << 0;
constexpr uint32_t MCA_BTL_DES_FLAGS_BTL_OWNERSHIP = 1 << 1;
constexpr uint32_t MCA_BTL_DES_SEND_ALWAYS_CALLBACK = 1 << 2;

/* Bits of the `flags` of btl_register_mem. */
constexpr uint32_t MCA_BTL_REG_FLAG_LOCAL_WRITE = 1 << 0;
constexpr uint32_t MCA_BTL_REG_FLAG_REMOTE_READ = 1 << 1;
constexpr uint32_t MCA_BTL_REG_FLAG_REMOTE_WRITE = 1 << 2;
constexpr uint32_t MCA_BTL_REG_FLAG_REMOTE_ATOMIC = 1 << 3;
constexpr uint32_t MCA_BTL_REG_FLAG_ACCESS_ANY = 15;

constexpr int32_t MCA_BTL_ERROR_FLAGS_FATAL = 1;
constexpr uint32_t MCA_BTL_EXCLUSIVITY_DEFAULT = 1024;
constexpr uint32_t MCA_BTL_EXCLUSIVITY_HIGH = 65536;
constexpr uint8_t MCA_BTL_NO_ORDER = 255;

typedef uint8_t mca_btl_base_tag_t;
constexpr mca_btl_base_tag_t MCA_BTL_TAG_PML = 64;
constexpr mca_btl_base_tag_t MCA_BTL_TAG_USR = 128;
constexpr mca_btl_base_tag_t MCA_BTL_TAG_MAX = 255;

/* Each BTL defines its own endpoint and registration handle. */
struct mca_btl_base_endpoint_t;
#define MCA_BTL_ENDPOINT_ANY ((struct mca_btl_base_endpoint_t *)UINTPTR_MAX)
typedef struct mca_btl_base_registration_handle_t mca_btl_base_registration_handle_t;

typedef struct mca_btl_base_module_t mca_btl_base_module_t;
typedef struct mca_btl_base_descriptor_t mca_btl_base_descriptor_t;
typedef unsigned mca_btl_base_atomic_op_t;

typedef struct mca_btl_base_segment_t {
    union {
        void *pval;
    } seg_addr;
    uint64_t seg_len;
} mca_btl_base_segment_t;

struct mca_btl_base_descriptor_t {
    opal_free_list_item_t super;
    mca_btl_base_segment_t *des_segments;
    size_t des_segment_count;
    void (*des_cbfunc)(mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *,
                       mca_btl_base_descriptor_t *, int status);
    void *des_cbdata;
    void *des_context;
    uint32_t des_flags;
    uint8_t order;
};

#if OPAL_MAJOR_VERSION >= 5
typedef struct mca_btl_base_receive_descriptor_t {
    struct mca_btl_base_endpoint_t *endpoint;
    const mca_btl_base_segment_t *des_segments;
    size_t des_segment_count;
    mca_btl_base_tag_t tag;
    void *cbdata;
} mca_btl_base_receive_descriptor_t;

typedef void (*mca_btl_base_module_recv_cb_fn_t)(mca_btl_base_module_t *,
                                                 const mca_btl_base_receive_descriptor_t *);
#else
typedef void (*mca_btl_base_module_recv_cb_fn_t)(mca_btl_base_module_t *, mca_btl_base_tag_t,
                                                 mca_btl_base_descriptor_t *, void *cbdata);
#endif

typedef struct mca_btl_active_message_callback_t {
    mca_btl_base_module_recv_cb_fn_t cbfunc;
    void *cbdata;
} mca_btl_active_message_callback_t;

typedef void (*mca_btl_base_module_error_cb_fn_t)(mca_btl_base_module_t *, int32_t flags,
                                                  opal_proc_t *peer, char *text);

typedef void (*mca_btl_base_rdma_completion_fn_t)(mca_btl_base_module_t *,
                                                  struct mca_btl_base_endpoint_t *,
                                                  void *local_address,
                                                  mca_btl_base_registration_handle_t *local_handle,
                                                  void *context, void *data, int status);

typedef int (*mca_btl_base_module_put_fn_t)(
    mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *, void *local_address,
    uint64_t remote_address, mca_btl_base_registration_handle_t *local_handle,
    mca_btl_base_registration_handle_t *remote_handle, size_t size, int flags, int order,
    mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);

typedef struct mca_btl_base_component_t {
    mca_base_component_t btl_version;
    mca_base_component_data_t btl_data;
    mca_btl_base_module_t **(*btl_init)(int *module_count, bool has_progress_thread,
                                        bool is_multithreaded);
    int (*btl_progress)(void);
} mca_btl_base_component_t;

struct mca_btl_base_module_t {
    mca_btl_base_component_t *btl_component;
    size_t btl_eager_limit, btl_rndv_eager_limit, btl_max_send_size;
    size_t btl_rdma_pipeline_send_length, btl_rdma_pipeline_frag_size, btl_min_rdma_pipeline_size;
    uint32_t btl_exclusivity, btl_latency, btl_bandwidth, btl_flags, btl_atomic_flags;
    size_t btl_registration_handle_size;
    size_t btl_get_limit, btl_get_alignment, btl_put_limit, btl_put_alignment;
    size_t btl_get_local_registration_threshold, btl_put_local_registration_threshold;

    int (*btl_add_procs)(mca_btl_base_module_t *, size_t count, opal_proc_t **,
                         struct mca_btl_base_endpoint_t **, opal_bitmap_t *reachable);
    int (*btl_del_procs)(mca_btl_base_module_t *, size_t count, opal_proc_t **,
                         struct mca_btl_base_endpoint_t **);
    void *reserved_register;
    int (*btl_finalize)(mca_btl_base_module_t *);
    mca_btl_base_descriptor_t *(*btl_alloc)(mca_btl_base_module_t *,
                                            struct mca_btl_base_endpoint_t *, uint8_t order,
                                            size_t size, uint32_t flags);
    int (*btl_free)(mca_btl_base_module_t *, mca_btl_base_descriptor_t *);
    mca_btl_base_descriptor_t *(*btl_prepare_src)(mca_btl_base_module_t *,
                                                  struct mca_btl_base_endpoint_t *,
                                                  opal_convertor_t *, uint8_t order,
                                                  size_t header_size, size_t *size, uint32_t flags);
    int (*btl_send)(mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *,
                    mca_btl_base_descriptor_t *, mca_btl_base_tag_t);
    int (*btl_sendi)(mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *, opal_convertor_t *,
                     void *header, size_t header_size, size_t payload_size, uint8_t order,
                     uint32_t flags, mca_btl_base_tag_t, mca_btl_base_descriptor_t **);
    mca_btl_base_module_put_fn_t btl_put, btl_get;
    void (*btl_dump)(mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *, int verbosity);
    void *reserved_atomic;
    int (*btl_atomic_fop)(mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *,
                          void *local_address, uint64_t remote_address,
                          mca_btl_base_registration_handle_t *local_handle,
                          mca_btl_base_registration_handle_t *remote_handle,
                          mca_btl_base_atomic_op_t, uint64_t operand, int flags, int order,
                          mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);
    void *reserved_swap;
    mca_btl_base_registration_handle_t *(*btl_register_mem)(mca_btl_base_module_t *,
                                                            struct mca_btl_base_endpoint_t *,
                                                            void *base, size_t size,
                                                            uint32_t flags);
    int (*btl_deregister_mem)(mca_btl_base_module_t *, mca_btl_base_registration_handle_t *);
    void *reserved_pool;
    int (*btl_register_error)(mca_btl_base_module_t *, mca_btl_base_module_error_cb_fn_t);

    /* Contains the limits for device memory and btl_flush, whose offsets depend on CUDA support. */
    void *spare[37];
};

typedef struct mca_btl_base_selected_module_t {
    opal_list_item_t super;
    mca_btl_base_component_t *btl_component;
    mca_btl_base_module_t *btl_module;
} mca_btl_base_selected_module_t;

extern opal_class_t mca_btl_base_descriptor_t_class;
extern mca_base_framework_t opal_btl_base_framework;
extern opal_list_t mca_btl_base_modules_initialized; /* of mca_btl_base_selected_module_t */
extern mca_btl_active_message_callback_t mca_btl_base_active_message_trigger[255];

int mca_btl_base_param_register(mca_base_component_t *component, mca_btl_base_module_t *module);

/* Makes the limits and flags of `module` consistent with each other and with its functions. */
int mca_btl_base_param_verify(mca_btl_base_module_t *module);

void mca_btl_base_dump(mca_btl_base_module_t *, struct mca_btl_base_endpoint_t *, int verbosity);

#endif
