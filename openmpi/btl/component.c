/* The entry points of mca_btl_pincache: parameter registration, initialization and progress. */
#include "openmpi/btl/component.h"

#include "openmpi/btl/cache.h"
#include "openmpi/btl/errors.h"
#include "openmpi/btl/fallback.h"
#include "openmpi/btl/lost_peers.h"
#include "openmpi/btl/module.h"
#include "openmpi/btl/module_setup.h"
#include "openmpi/btl/peers.h"
#include "openmpi/btl/routes.h"
#include "openmpi/btl/send.h"
#include "openmpi/btl/site_parameters.h"
#include "openmpi/btl/statistics.h"
#include "openmpi/parameters.h"
#include "util/atomic.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const mca_base_component_t *const component = &mca_btl_pincache_component.super.btl_version;

static int register_parameters(void)
{
    int ret = pc_mca_register_parameters(component, PINCACHE_SCOPE_BTL);

    if (ret != OPAL_SUCCESS)
        return ret;
    pc_mca_rcache_name = "pincache";
    (void)mca_base_component_var_register(
        component, "rcache", "The registration cache: pincache, or grdma for Open MPI's own",
        MCA_BASE_VAR_TYPE_STRING, nullptr, 0, 0, OPAL_INFO_LVL_5, MCA_BASE_VAR_SCOPE_READONLY,
        &pc_mca_rcache_name);
    return pc_mca_register_module_parameters();
}

static int open_component(void)
{
    pc_mca_warn_unknown_parameters(component);
    return OPAL_SUCCESS;
}

/* Returns whether the `btl` parameter is an include list that names pincache. */
static bool is_explicitly_selected(void)
{
    const char *list = opal_btl_base_framework.framework_selection;

    return list && list[0] != '^' && strstr(list, "pincache");
}

/*
 * Open MPI initializes every BTL before it selects a PML, so the BTL starts its thread and caches
 * only once ob1 adds a peer. If ob1 is certain, it starts at once, so that a failure can still
 * leave the job to another BTL. Open MPI 4.1 has not yet registered the parameter `pml`.
 */
static bool is_ob1_required(void)
{
    const char *list = getenv("OMPI_MCA_pml");

    return list && strcmp(list, "ob1") == 0;
}

static void on_library_error(void *, struct pincache_btl_endpoint *peer, int error,
                             const char *text)
{
    pc_mca_report_lost_peer(peer, error, text);
    if (peer)
        pc_mca_notify_peer_failure(peer, error);
}

/* If btl/tcp needs the site's whole port range, only verbs is opened. */
[[nodiscard]] static int open_library(const struct pincache_btl_host *host,
                                      struct pincache_btl_config config)
{
    bool is_range_reserved = pc_mca_is_port_range_reserved(&config);

    if (is_range_reserved)
        strcpy(config.tcp_exclude, "*");

    int ret = pincache_btl_open(host, &config, &pc_mca_btl.library);

    if (ret == -ENODEV && is_range_reserved && !host->rdma_only)
        return pincache_fail(
            ret,
            "btl_tcp_port_range_v4 or _v6 (%zu) has too few ports for both btl/tcp and "
            "pincache, so btl/tcp is used; allow two for each processor of the host, or for each "
            "rank if they are more, or remove tcp from the btl parameter",
            config.tcp_port_range);
    return ret;
}

/* Also fills `config`. After a failure the caller must call pc_mca_close_btl(). */
[[nodiscard]] static int open_btl(struct pincache_btl_config *config)
{
    struct pincache_config cache_config;
    const struct pincache_btl_host host = {.name = pc_mca_encode_name(OPAL_PROC_MY_NAME),
                                           .receive = pc_mca_receive_message,
                                           .error = on_library_error,
                                           .message_room = sizeof(struct pc_mca_descriptor),
                                           .rdma_only = !is_explicitly_selected(),
                                           .cache = &pc_mca_cache_ops,
                                           .cache_config = &cache_config,
                                           .defer_start = !is_ob1_required(),
                                           .heap_messages = true,
                                           .no_atomics = true,
                                           .verbs_failure = pc_mca_record_verbs_failure};
    int ret;

    if ((ret = pincache_btl_config_init(config)) < 0 ||
        (ret = pincache_config_init(&cache_config)) < 0)
        return ret;
    cache_config.extend_record = pc_mca_extend_record;
    pc_mca_apply_site_parameters(config);
    ret = pc_mca_apply_parameters(config);
    pc_mca_init_fallback(config);
    if (ret < 0 || (ret = open_library(&host, *config)) < 0 ||
        (ret = pc_mca_create_modules(config)) < 0)
        return ret;
    return pc_mca_publish_addresses();
}

/*
 * A missing RDMA port is normal, and is only logged, unless the user selected this BTL. If the user
 * named a transport, any failure aborts the job, which would otherwise silently use another BTL.
 */
static void handle_init_failure(int error, const struct pincache_btl_config *config)
{
    pc_mca_record_verbs_failure(nullptr, error, pincache_last_error());
    if (error == -ENODEV && config->transport == PINCACHE_TRANSPORT_AUTO &&
        !is_explicitly_selected()) {
        opal_output_verbose(MCA_BASE_VERBOSE_COMPONENT, opal_btl_base_framework.framework_output,
                            "btl:pincache: not available: %s", pincache_last_error());
    } else {
        pincache_warn("the BTL cannot start: %s", pincache_last_error());
        if (config->transport != PINCACHE_TRANSPORT_AUTO)
            pc_mca_abort_job("pincache cannot start the transport selected by PINCACHE_TRANSPORT "
                             "or btl_pincache_transport");
    }
    pc_mca_close_btl();
    pc_mca_publish_unavailable();
}

/* Returns whether the launcher's variables show that the job has ranks on other hosts. */
static bool has_other_hosts(void)
{
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");

    if (!size)
        size = getenv("SLURM_STEP_NUM_TASKS");
    return size && strtol(size, nullptr, 10) > (long)opal_process_info.num_local_peers + 1;
}

/* Open MPI's own error for a job that is left without a network BTL does not give the cause. */
static void handle_disabled_btl(void)
{
    const char *list = opal_btl_base_framework.framework_selection;

    if (OPAL_PROC_MY_NAME.vpid == 0 && is_explicitly_selected() && !strstr(list, "tcp") &&
        has_other_hosts())
        pincache_warn("PINCACHE_ENABLE or btl_pincache_enable is off, but the btl parameter (%s) "
                      "names pincache. If ranks cannot reach each other, add tcp to that list",
                      list);
    pc_mca_init_fallback(&(struct pincache_btl_config){.enable = false});
    pc_mca_record_verbs_failure(nullptr, -ENODEV, "PINCACHE_ENABLE is off");
    pc_mca_publish_unavailable();
}

/*
 * Returns an array of modules that the caller frees, or nullptr if the BTL is not available. The
 * two threading arguments are ignored: the library is always thread-safe, and runs callbacks only
 * on the threads that call its progress function.
 */
static mca_btl_base_module_t **init_component(int *module_count, bool, bool)
{
    *module_count = 0;
    if (!pc_mca_is_enabled()) {
        handle_disabled_btl();
        return nullptr;
    }

    struct pincache_btl_config config = {};
    int ret = open_btl(&config);
    mca_btl_base_module_t **modules = calloc(pc_mca_btl.module_count + 1, sizeof(*modules));

    if (ret == 0 && !modules)
        ret = pincache_fail(-ENOMEM, "out of memory for %zu BTL modules", pc_mca_btl.module_count);
    if (ret < 0)
        handle_init_failure(ret, &config);
    for (size_t i = 0; modules && i < pc_mca_btl.module_count; i++)
        modules[(*module_count)++] = &pc_mca_btl.modules[i].super;
    if (ret < 0 && modules && pc_mca_get_verbs_status()->is_reported)
        modules[(*module_count)++] = pc_mca_create_policy_module();
    if (*module_count)
        return modules;
    free(modules);
    return nullptr;
}

static int make_progress(void)
{
    if (OPAL_UNLIKELY(PC_LOAD_RELAXED(pc_mca_has_lost_peers)))
        pc_mca_check_lost_peers();
    return OPAL_LIKELY(pc_mca_btl.library != nullptr) ? pincache_btl_progress(pc_mca_btl.library)
                                                      : 0;
}

/* Resets all static state, because MPI Sessions can open the component again. */
static int close_component(void)
{
    pc_mca_close_btl();
    pc_mca_clear_routes();
    pc_mca_clear_lost_peers();
    return pc_mca_set_error_callback(nullptr, nullptr);
}

static struct pincache_btl *get_library(void)
{
    return pc_mca_is_ob1_selected() ? pc_mca_btl.library : nullptr;
}

struct pc_mca_btl_component mca_btl_pincache_component = {
    .super = {.btl_version = {MCA_BTL_DEFAULT_VERSION("pincache"),
                              .mca_open_component = open_component,
                              .mca_close_component = close_component,
                              .mca_register_component_params = register_parameters},
              .btl_init = init_component,
              .btl_progress = make_progress},
    .service = {.get_library = get_library,
                .has_addresses = pc_mca_has_addresses,
                .retain_endpoint = pc_mca_retain_endpoint,
                .set_failure_callback = pc_mca_set_failure_callback,
                .wait_for_runtime_abort = pc_mca_wait_for_runtime_abort},
};
