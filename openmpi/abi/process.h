/* The names of processes, and the runtime through which they exchange data at startup. */
#ifndef OPENMPI_ABI_PROCESS_H
#define OPENMPI_ABI_PROCESS_H

#include "openmpi/abi/object.h"

typedef struct opal_process_name_t {
    uint32_t jobid, vpid;
} opal_process_name_t;

typedef struct opal_proc_t {
    opal_list_item_t super;
    opal_process_name_t proc_name;
    uint32_t proc_arch;
    uint16_t proc_flags;
    void *reserved[OPAL_MAJOR_VERSION >= 5 ? 1 : 2];
} opal_proc_t;

/* All of these bits are set in proc_flags if the process is on this host. */
constexpr uint16_t OPAL_PROC_ON_NODE = 3 << 2;
#define OPAL_PROC_ON_LOCAL_NODE(flags) (((flags) & OPAL_PROC_ON_NODE) == OPAL_PROC_ON_NODE)

extern opal_class_t opal_proc_t_class;
extern opal_proc_t *(*opal_proc_for_name)(opal_process_name_t name);
opal_proc_t *opal_proc_local_get(void);

#define OPAL_PROC_MY_NAME opal_proc_local_get()->proc_name

#if OPAL_MAJOR_VERSION >= 5

typedef struct opal_process_info_t {
    char reserved_name[272];
    char *nodename;
    void *reserved_directories[3];
    uint32_t num_local_peers;
    uint16_t my_local_rank;
    char reserved[106];
} opal_process_info_t;

/* The caller frees the result. */
extern char *(*opal_get_proc_hostname)(const opal_proc_t *proc);

/* Version 5.0 calls the PMIx library directly, and an installation may lack its headers too. */
constexpr int PMIX_SUCCESS = 0;
constexpr uint8_t PMIX_GLOBAL = 3;
constexpr uint16_t PMIX_INT = 6;
constexpr uint16_t PMIX_BYTE_OBJECT = 27;
#define PMIX_TIMEOUT "pmix.timeout"

typedef struct pmix_proc_t {
    char nspace[256];
    uint32_t rank;
} pmix_proc_t;

typedef struct pmix_value_t {
    uint16_t type;
    union {
        int integer;
        struct {
            char *bytes;
            size_t size;
        } bo;
        void *reserved[3];
    } data;
} pmix_value_t;

typedef struct pmix_info_t {
    char key[512];
    uint32_t flags;
    pmix_value_t value;
} pmix_info_t;

int PMIx_Put(uint8_t scope, const char *key, pmix_value_t *value);
int PMIx_Get(const pmix_proc_t *process, const char *key, const pmix_info_t *options,
             size_t option_count, pmix_value_t **value);
int PMIx_Abort(int status, const char *text, pmix_proc_t *processes, size_t process_count);
int opal_pmix_convert_jobid(char *nspace, uint32_t jobid);

#else

typedef struct opal_process_info_t {
    char *nodename;
    void *reserved_directories[2];
    int32_t num_local_peers;
    int32_t my_local_rank;
    void *reserved;
} opal_process_info_t;

/* The result belongs to `proc`. */
char *opal_get_proc_hostname(const opal_proc_t *proc);

typedef unsigned opal_pmix_scope_t;
constexpr opal_pmix_scope_t OPAL_PMIX_GLOBAL = 3;
constexpr uint8_t OPAL_BYTE_OBJECT = 20;

/* Its destructor frees `key` and data.bo.bytes. */
typedef struct opal_value_t {
    opal_list_item_t super;
    char *key;
    uint8_t type;
    union {
        struct {
            int32_t size;
            uint8_t *bytes;
        } bo;
        void *reserved[10];
    } data;
} opal_value_t;

typedef struct opal_pmix_base_module_t {
    void *reserved_setup[4];
    int (*abort)(int status, const char *text, opal_list_t *processes);
    void *reserved_fences[3];
    int (*put)(opal_pmix_scope_t scope, opal_value_t *value);
    int (*get)(const opal_process_name_t *process, const char *key, opal_list_t *options,
               opal_value_t **value);
    void *reserved[44];
} opal_pmix_base_module_t;

extern opal_class_t opal_value_t_class;
extern opal_pmix_base_module_t opal_pmix;

#endif

extern opal_process_info_t opal_process_info;

#endif
