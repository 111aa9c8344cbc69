/* The header that every component starts with, and the framework that lists the open ones. */
#ifndef OPENMPI_ABI_COMPONENT_H
#define OPENMPI_ABI_COMPONENT_H

#include "openmpi/abi/object.h"

constexpr int MCA_BASE_VERBOSE_COMPONENT = 10;

typedef struct mca_base_component_t {
    int mca_major_version, mca_minor_version, mca_release_version;
    char mca_project_name[16];
    int mca_project_major_version, mca_project_minor_version, mca_project_release_version;
    char mca_type_name[32];
    int mca_type_major_version, mca_type_minor_version, mca_type_release_version;
    char mca_component_name[64];
    int mca_component_major_version, mca_component_minor_version, mca_component_release_version;
    int (*mca_open_component)(void);
    int (*mca_close_component)(void);
    void *reserved_query;
    int (*mca_register_component_params)(void);
    char reserved[32];
} mca_base_component_t;

typedef struct mca_base_component_data_t {
    uint32_t reserved[9];
} mca_base_component_data_t;

/* Initializers for the three mca_LEVEL_*_version fields of an mca_base_component_t. */
#define MCA_BASE_MAKE_VERSION(level, major, minor, release)                                        \
    .mca_##level##_major_version = (major), .mca_##level##_minor_version = (minor),                \
    .mca_##level##_release_version = (release)

/* Initializers for a component of version major.minor.0 of `framework` in `project`. */
#define PC_MCA_FRAMEWORK_VERSION(project, framework, major, minor)                                 \
    .mca_major_version = 2, .mca_minor_version = 1, .mca_project_name = #project,                  \
    .mca_project_major_version = OPAL_MAJOR_VERSION,                                               \
    .mca_project_minor_version = OPAL_MINOR_VERSION,                                               \
    .mca_project_release_version = OPAL_RELEASE_VERSION, .mca_type_name = #framework,              \
    MCA_BASE_MAKE_VERSION(type, major, minor, 0)

typedef struct mca_base_component_list_item_t {
    opal_list_item_t super;
    const mca_base_component_t *cli_component;
} mca_base_component_list_item_t;

typedef struct mca_base_framework_t {
    void *reserved_project;
    char *framework_name;
    void *reserved[5];
    const mca_base_component_t **framework_static_components; /* ends with nullptr */
    char *framework_selection;
    int framework_verbose;
    int framework_output;
    opal_list_t framework_components; /* of mca_base_component_list_item_t */
    opal_list_t reserved_failures;
} mca_base_framework_t;

typedef unsigned mca_base_open_flag_t;

extern opal_class_t mca_base_component_list_item_t_class;

/* This framework is open before any component is loaded, and all its components are built in. */
extern mca_base_framework_t opal_installdirs_base_framework;

int mca_base_framework_open(mca_base_framework_t *framework, mca_base_open_flag_t flags);
int mca_base_framework_close(mca_base_framework_t *framework);
bool mca_base_framework_is_open(mca_base_framework_t *framework);

/* Returns the modex key of `component`, which the caller frees. */
char *mca_base_component_to_string(const mca_base_component_t *component);

#endif
