#include "openmpi/btl/module_setup.h"

#include "openmpi/btl/component.h"
#include "openmpi/btl/errors.h"
#include "openmpi/btl/module.h"
#include "openmpi/btl/peers.h"
#include "openmpi/btl/rdma.h"
#include "openmpi/btl/send.h"
#include "openmpi/btl/stripes.h"
#include "openmpi/parameters.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* Open MPI sends over the BTL with the highest exclusivity. Its own tcp BTL has 100. */
static constexpr uint32_t TCP_EXCLUSIVITY = 200;

/* An upper bound on ob1's largest header, which counts toward btl_eager_limit. */
static constexpr size_t MAX_HEADER_SIZE = 96;

/* The data in a rendezvous request. More would delay the receiver's answer, and be copied twice. */
static constexpr size_t TCP_RENDEZVOUS_SIZE = 8 << 10;

static constexpr size_t PUT_FRAGMENT_SIZE = 1 << 20;

/* Every module starts as a copy of this. Open MPI stores the standard parameters in its fields. */
static mca_btl_base_module_t module_template;

int pc_mca_register_module_parameters(void)
{
    module_template = (mca_btl_base_module_t){
        .btl_component = &mca_btl_pincache_component.super,
        /* With atomics, Open MPI would select osc/rdma for windows that osc/pincache declines. */
        .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA,
        .btl_registration_handle_size = PINCACHE_BTL_KEY_SIZE,
        .btl_add_procs = pc_mca_add_peers,
        .btl_del_procs = pc_mca_remove_peers,
        .btl_register_error = pc_mca_set_error_callback,
        .btl_finalize = pc_mca_finalize_module,
        .btl_dump = mca_btl_base_dump,
    };
    pc_mca_set_send_functions(&module_template);
    pc_mca_set_rdma_functions(&module_template);
    return mca_btl_base_param_register(&mca_btl_pincache_component.super.btl_version,
                                       &module_template);
}

static size_t apply_default(size_t value, size_t default_value)
{
    return value ? value : default_value;
}

/*
 * Returns `user_value`, or `default_value` if that is 0, clamped to the message sizes that the
 * transport supports. `name` is the parameter's name without its btl_pincache_ prefix.
 */
static size_t select_message_size(const char *name, size_t user_value, size_t default_value,
                                  const struct pincache_btl_attributes *attributes)
{
    size_t min_size = 2 * MAX_HEADER_SIZE, max_size = attributes->max_message;
    size_t size = MAX(min_size, MIN(apply_default(user_value, default_value), max_size));

    if (user_value && size != user_value && pc_mca_is_first_local_rank())
        pincache_warn("btl_pincache_%s is %zu, but the %s transport supports %zu to %zu. Using %zu",
                      name, user_value, attributes->transport, min_size, max_size, size);
    return size;
}

/*
 * In its put pipeline, ob1 retries forever if a fragment cannot be pinned. The pipeline is
 * therefore off, and ob1 falls back to sends for a buffer that cannot be pinned.
 */
static void set_size_limits(mca_btl_base_module_t *btl,
                            const struct pincache_btl_attributes *attributes)
{
    /* Open MPI raises an unset btl_min_rdma_pipeline_size to exactly this sum. */
    if (btl->btl_min_rdma_pipeline_size <=
        btl->btl_eager_limit + btl->btl_rdma_pipeline_send_length)
        btl->btl_min_rdma_pipeline_size = SIZE_MAX;

    btl->btl_eager_limit = select_message_size(
        "eager_limit", btl->btl_eager_limit, attributes->eager_limit + MAX_HEADER_SIZE, attributes);
    btl->btl_max_send_size = select_message_size("max_send_size", btl->btl_max_send_size,
                                                 attributes->max_message, attributes);
    btl->btl_rndv_eager_limit = apply_default(btl->btl_rndv_eager_limit, btl->btl_eager_limit);
    btl->btl_rdma_pipeline_frag_size =
        apply_default(btl->btl_rdma_pipeline_frag_size, PUT_FRAGMENT_SIZE);
    btl->btl_put_local_registration_threshold = attributes->unregistered_put_limit;
    btl->btl_get_local_registration_threshold = attributes->unregistered_get_limit;
}

/* Lets ob1 put every message above the eager limit. A parameter that the user has set stays. */
static void enable_put_pipeline(mca_btl_base_module_t *btl)
{
    if (btl->btl_min_rdma_pipeline_size != module_template.btl_min_rdma_pipeline_size)
        btl->btl_min_rdma_pipeline_size = btl->btl_eager_limit;
    btl->btl_rndv_eager_limit = apply_default(module_template.btl_rndv_eager_limit,
                                              MIN(TCP_RENDEZVOUS_SIZE, btl->btl_eager_limit));
}

static void init_module(struct pc_mca_module *module, struct pincache_btl_module *library_module,
                        bool does_tcp_pin)
{
    const struct pincache_btl_attributes *attributes = pincache_btl_attributes(library_module);
    mca_btl_base_module_t *btl = &module->super;

    *module = (struct pc_mca_module){.super = module_template,
                                     .library_module = library_module,
                                     .copy_limit = attributes->copy_limit,
                                     .prefers_put =
                                         !does_tcp_pin && !pc_mca_is_verbs_module(library_module)};
    btl->btl_latency = apply_default(btl->btl_latency, attributes->latency_us);
    btl->btl_bandwidth = apply_default(btl->btl_bandwidth, attributes->bandwidth_mbps);
    set_size_limits(btl, attributes);
    if (pc_mca_is_verbs_module(library_module)) {
        btl->btl_registration_handle_size = sizeof(struct pc_mca_remote_handle);
        if (btl->btl_flags & MCA_BTL_FLAGS_GET)
            btl->btl_flags |= PC_MCA_BTL_FLAGS_DEVICE_GET;
    }
    if (module->prefers_put)
        enable_put_pipeline(btl);

    /* tcp ranks below verbs, even if the user sets btl_pincache_exclusivity. */
    if (pc_mca_is_verbs_module(library_module))
        btl->btl_exclusivity = apply_default(btl->btl_exclusivity, MCA_BTL_EXCLUSIVITY_DEFAULT);
    else
        btl->btl_exclusivity = btl->btl_exclusivity ? btl->btl_exclusivity - 1 : TCP_EXCLUSIVITY;

    if (attributes->copy_limit == SIZE_MAX)
        btl->btl_flags &= ~MCA_BTL_FLAGS_SEND_INPLACE;
    (void)mca_btl_base_param_verify(btl);
}

static int finalize_policy_module(mca_btl_base_module_t *)
{
    return OPAL_SUCCESS;
}

mca_btl_base_module_t *pc_mca_create_policy_module(void)
{
    static mca_btl_base_module_t module;

    module = (mca_btl_base_module_t){.btl_component = &mca_btl_pincache_component.super,
                                     .btl_eager_limit = 2 * MAX_HEADER_SIZE,
                                     .btl_add_procs = pc_mca_check_peers,
                                     .btl_del_procs = pc_mca_remove_peers,
                                     .btl_register_error = pc_mca_set_error_callback,
                                     .btl_finalize = finalize_policy_module,
                                     .btl_dump = mca_btl_base_dump};
    return &module;
}

int pc_mca_create_modules(const struct pincache_btl_config *config)
{
    size_t count = 1; /* an open BTL has a module */

    while (pincache_btl_module_at(pc_mca_btl.library, count))
        count++;
    pc_mca_btl.rail_count = apply_default(config->verbs_rails, 1 + PC_MCA_MAX_STRIPES);
    pc_mca_btl.modules = calloc(count, sizeof(*pc_mca_btl.modules));
    if (!pc_mca_btl.modules)
        return pincache_fail(-ENOMEM, "out of memory for %zu BTL modules", count);
    for (size_t i = 0; i < count; i++)
        init_module(&pc_mca_btl.modules[i], pincache_btl_module_at(pc_mca_btl.library, i),
                    config->tcp_pin);
    pc_mca_btl.module_count = count;
    return 0;
}
