/* MCA parameters, and the performance variables of MPI_T. */
#ifndef OPENMPI_ABI_VARIABLE_H
#define OPENMPI_ABI_VARIABLE_H

#include "openmpi/abi/component.h"

typedef enum mca_base_var_type_t : unsigned {
    MCA_BASE_VAR_TYPE_INT = 0,
    MCA_BASE_VAR_TYPE_UNSIGNED_INT = 1,
    MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG = 3,
    MCA_BASE_VAR_TYPE_SIZE_T = 4,
    MCA_BASE_VAR_TYPE_STRING = 5,
    MCA_BASE_VAR_TYPE_BOOL = 7,
} mca_base_var_type_t;

typedef enum mca_base_var_source_t : unsigned {
    MCA_BASE_VAR_SOURCE_DEFAULT = 0,
    MCA_BASE_VAR_SOURCE_COMMAND_LINE = 1,
    MCA_BASE_VAR_SOURCE_ENV = 2,
    MCA_BASE_VAR_SOURCE_FILE = 3,
    MCA_BASE_VAR_SOURCE_SET = 4,
    MCA_BASE_VAR_SOURCE_OVERRIDE = 5,
} mca_base_var_source_t;

typedef enum mca_base_var_scope_t : unsigned {
    MCA_BASE_VAR_SCOPE_READONLY = 1,
} mca_base_var_scope_t;

typedef enum mca_base_var_info_lvl_t : unsigned {
    OPAL_INFO_LVL_3 = 2,
    OPAL_INFO_LVL_5 = 4,
    OPAL_INFO_LVL_9 = 8,
} mca_base_var_info_lvl_t;

typedef unsigned mca_base_var_flag_t;
typedef struct mca_base_var_enum_t mca_base_var_enum_t;

typedef union mca_base_var_storage_t {
    char *stringval;
    int intval;
    bool boolval;
    size_t sizetval;
} mca_base_var_storage_t;

typedef struct mca_base_var_t {
    opal_object_t super;
    int mbv_index;
    int reserved_attributes[5];
    char *mbv_full_name;
    void *reserved_synonyms[8];
    mca_base_var_source_t mbv_source;
    void *reserved_description[4];
    mca_base_var_storage_t *mbv_storage;
    void *reserved;
} mca_base_var_t;

extern opal_class_t mca_base_var_t_class;

/* These three return the index of the variable, or a negative OPAL error code. */
int mca_base_var_register(const char *project, const char *framework, const char *component,
                          const char *name, const char *help, mca_base_var_type_t type,
                          mca_base_var_enum_t *values, int binding, mca_base_var_flag_t flags,
                          mca_base_var_info_lvl_t level, mca_base_var_scope_t scope, void *storage);
int mca_base_component_var_register(const mca_base_component_t *component, const char *name,
                                    const char *help, mca_base_var_type_t type,
                                    mca_base_var_enum_t *values, int binding,
                                    mca_base_var_flag_t flags, mca_base_var_info_lvl_t level,
                                    mca_base_var_scope_t scope, void *storage);
int mca_base_var_find(const char *project, const char *framework, const char *component,
                      const char *name);

int mca_base_var_find_by_name(const char *full_name, int *index);
int mca_base_var_deregister(int index);
int mca_base_var_get(int index, const mca_base_var_t **variable);

/* `storage` is the address of a pointer, which is set to the address of the variable's value. */
int mca_base_var_get_value(int index, const void *storage, mca_base_var_source_t *source,
                           const char **source_file);

constexpr int MCA_BASE_VAR_BIND_NO_OBJECT = 0;
constexpr int MCA_BASE_PVAR_CLASS_LEVEL = 1;
constexpr int MCA_BASE_PVAR_CLASS_SIZE = 2;
constexpr int MCA_BASE_PVAR_CLASS_COUNTER = 6;

typedef unsigned mca_base_pvar_flag_t;
constexpr mca_base_pvar_flag_t MCA_BASE_PVAR_FLAG_READONLY = 1 << 7;
constexpr mca_base_pvar_flag_t MCA_BASE_PVAR_FLAG_CONTINUOUS = 1 << 8;

typedef unsigned mca_base_pvar_event_t;
typedef struct mca_base_pvar_t mca_base_pvar_t;
typedef int (*mca_base_get_value_fn_t)(const mca_base_pvar_t *variable, void *value, void *object);

struct mca_base_pvar_t {
    opal_object_t super;
    void *reserved_attributes[7];
    mca_base_get_value_fn_t get_value;
    void *reserved_callbacks[2];
    void *ctx;
    opal_list_t bound_handles;
};

extern opal_class_t mca_base_pvar_t_class;

int mca_base_component_pvar_register(
    const mca_base_component_t *component, const char *name, const char *help,
    mca_base_var_info_lvl_t level, int class, mca_base_var_type_t type, mca_base_var_enum_t *values,
    int binding, mca_base_pvar_flag_t flags, mca_base_get_value_fn_t get_value,
    int (*set_value)(mca_base_pvar_t *, const void *, void *),
    int (*notify)(mca_base_pvar_t *, mca_base_pvar_event_t, void *, int *), void *context);
int mca_base_pvar_find_by_name(const char *full_name, int class, int *index);
int mca_base_pvar_get(int index, const mca_base_pvar_t **variable);

#endif
