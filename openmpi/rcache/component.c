/* The entry points of mca_rcache_pincache, which any BTL can select by the name "pincache". */
#include "openmpi/rcache/component.h"

#include "openmpi/parameters.h"
#include "openmpi/rcache/counters.h"
#include "openmpi/rcache/module.h"

static const mca_base_component_t *const component = &mca_rcache_pincache_component.rcache_version;

static int register_parameters(void)
{
    int ret = pc_mca_register_parameters(component, PINCACHE_SCOPE_CACHE);

    if (ret == OPAL_SUCCESS)
        pc_mca_register_counters(component);
    return ret;
}

static int open_component(void)
{
    pc_mca_warn_unknown_parameters(component);
    return OPAL_SUCCESS;
}

mca_rcache_base_component_t mca_rcache_pincache_component = {
    .rcache_version = {MCA_RCACHE_BASE_VERSION_3_0_0, .mca_component_name = "pincache",
                       MCA_BASE_MAKE_VERSION(component, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
                                             OPAL_RELEASE_VERSION),
                       .mca_open_component = open_component,
                       .mca_register_component_params = register_parameters},
    .rcache_init = pc_mca_create_rcache,
};
