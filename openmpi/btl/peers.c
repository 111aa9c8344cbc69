#include "openmpi/btl/peers.h"

#include "openmpi/btl/component.h"
#include "openmpi/btl/errors.h"
#include "openmpi/btl/fallback.h"
#include "openmpi/btl/module.h"
#include "openmpi/btl/routes.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/*
 * A process's modex entry is its struct pc_mca_verbs_status, up to and including the terminator of
 * `cause`. The library's modex follows, unless the process does not use the BTL.
 */
static constexpr size_t CAUSE_OFFSET = offsetof(struct pc_mca_verbs_status, cause);

static const mca_base_component_t *const component = &mca_btl_pincache_component.super.btl_version;

/*
 * Open MPI removes the endpoint of a peer for which it prefers another BTL, possibly while a window
 * uses that endpoint. Once `retains_endpoints` is set, only closing the BTL removes endpoints.
 */
static pthread_mutex_t removal_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool retains_endpoints; /* guarded by removal_mutex */

/*
 * MPI Sessions can open the BTL again, with new addresses, but PMIx keeps returning the old value
 * of a key to other hosts. Each later opening therefore also publishes under a key of its own. All
 * processes of a job open the BTL equally often, because Open MPI's initialization has a fence.
 */
static unsigned open_count;
static char reopen_key[32]; /* empty during the first opening */

/*
 * A tsearch() tree of the names of the processes that have not loaded this component. On Open MPI
 * 5.0 each lookup of such a process ends by a timeout, so the tree is kept for later Sessions too.
 */
static pthread_mutex_t missing_names_mutex = PTHREAD_MUTEX_INITIALIZER;
static void *missing_names;

/*
 * The `endpoints` array of this thread's latest btl_add_procs call. If Open MPI prefers another
 * module for a peer, it at once passes that element of the array to btl_del_procs. It passes a
 * copy when it removes an endpoint that it has used.
 */
static thread_local struct {
    uintptr_t address;
    size_t size;
} latest_addition;

[[nodiscard]] static int publish_modex(const void *modex, size_t size)
{
    int ret = pc_mca_write_component_modex(component, modex, size);

    if (ret == OPAL_SUCCESS && ++open_count > 1) {
        snprintf(reopen_key, sizeof(reopen_key), "btl.pincache.open%u", open_count);
        ret = pc_mca_write_modex(reopen_key, modex, size);
    }
    if (ret != OPAL_SUCCESS)
        return pincache_fail(-EIO, "publishing %zu bytes in the modex failed with OPAL error %d",
                             size, ret);
    return 0;
}

static size_t get_status_size(const struct pc_mca_verbs_status *status)
{
    return CAUSE_OFFSET + strlen(status->cause) + 1;
}

int pc_mca_publish_addresses(void)
{
    const struct pc_mca_verbs_status *status = pc_mca_get_verbs_status();
    size_t status_size = get_status_size(status), modex_size;
    const void *modex = pincache_btl_modex(pc_mca_btl.library, &modex_size);
    char *entry = malloc(status_size + modex_size);

    if (!entry)
        return pincache_fail(-ENOMEM, "out of memory for a modex of %zu bytes", modex_size);
    memcpy(mempcpy(entry, status, status_size), modex, modex_size);
    retains_endpoints = false; /* MPI Sessions can open the BTL again */

    int ret = publish_modex(entry, status_size + modex_size);

    free(entry);
    return ret;
}

void pc_mca_publish_unavailable(void)
{
    (void)publish_modex(pc_mca_get_verbs_status(), get_status_size(pc_mca_get_verbs_status()));
}

/* A peer's verbs endpoints form a list in the order of their rails, linked by their contexts. */
static void **get_rail_link(struct pincache_btl_endpoint *endpoint)
{
    return pincache_btl_endpoint_context(endpoint);
}

/* The rail of a removed device is negative, so the cast skips it too. */
struct pincache_btl_endpoint *pc_mca_get_next_rail(struct pincache_btl_endpoint *endpoint)
{
    do
        endpoint = *get_rail_link(endpoint);
    while (endpoint && (size_t)pincache_btl_endpoint_rail(endpoint) >= pc_mca_btl.rail_count);
    return endpoint;
}

/* Creates and links the peer's endpoints on all verbs modules, and returns the first. */
static struct pincache_btl_endpoint *link_rails(uint64_t name, const void *modex, size_t size)
{
    struct pincache_btl_endpoint *endpoint;
    void *first_rail = nullptr;

    for (size_t i = 0; i < pc_mca_btl.module_count; i++) {
        struct pincache_btl_module *module = pc_mca_btl.modules[i].library_module;
        void **link = &first_rail;

        if (!pc_mca_is_verbs_module(module) ||
            pincache_btl_add_endpoint(module, name, modex, size, &endpoint) < 0)
            continue;
        while (*link && pincache_btl_endpoint_rail(*link) < pincache_btl_endpoint_rail(endpoint))
            link = get_rail_link(*link);
        *get_rail_link(endpoint) = *link;
        *link = endpoint;
    }
    return first_rail;
}

static int compare_names(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(opal_process_name_t));
}

static bool is_name_missing(opal_process_name_t name)
{
    pthread_mutex_lock(&missing_names_mutex);

    bool is_missing = tfind(&name, &missing_names, compare_names) != nullptr;

    pthread_mutex_unlock(&missing_names_mutex);
    return is_missing;
}

/* If memory is exhausted, the next lookup of `name` queries the runtime again. */
static void add_missing_name(opal_process_name_t name)
{
    opal_process_name_t *copy = malloc(sizeof(*copy)), **node;

    opal_output_verbose(MCA_BASE_VERBOSE_COMPONENT, opal_btl_base_framework.framework_output,
                        "btl:pincache: rank %u has no modex entry", name.vpid);
    if (!copy)
        return;
    *copy = name;
    pthread_mutex_lock(&missing_names_mutex);
    if (!(node = tsearch(copy, &missing_names, compare_names)) || *node != copy)
        free(copy);
    pthread_mutex_unlock(&missing_names_mutex);
}

/* Returns the modex entry of the process `name` for free(), or nullptr if it has none. */
static void *receive_entry(opal_process_name_t name, size_t *size)
{
    uint8_t *modex = nullptr;
    int ret = OPAL_ERR_NOT_FOUND;

    *size = 0;
    if (is_name_missing(name))
        return nullptr;
    if (*reopen_key && name.jobid == OPAL_PROC_MY_NAME.jobid)
        ret = pc_mca_read_modex(reopen_key, name, &modex, size);
    if (ret != OPAL_SUCCESS)
        ret = pc_mca_read_component_modex(component, name, &modex, size);
    if (ret != OPAL_SUCCESS && ret != OPAL_ERR_OUT_OF_RESOURCE)
        add_missing_name(name);
    if (ret == OPAL_SUCCESS && *size > CAUSE_OFFSET &&
        memchr(modex + CAUSE_OFFSET, '\0',
               MIN(*size, sizeof(struct pc_mca_verbs_status)) - CAUSE_OFFSET))
        return modex;
    free(modex);
    return nullptr;
}

/* Returns the modex of the process `name` for free(), or nullptr if it does not use this BTL. */
static void *receive_modex(opal_process_name_t name, size_t *size)
{
    char *entry = receive_entry(name, size);
    size_t status_size = entry ? CAUSE_OFFSET + strlen(entry + CAUSE_OFFSET) + 1 : 0;

    if (entry && *size > status_size) {
        *size -= status_size;
        return memmove(entry, entry + status_size, *size);
    }
    free(entry);
    return nullptr;
}

bool pc_mca_has_addresses(opal_process_name_t name)
{
    void *modex = receive_modex(name, &(size_t){});
    bool has_addresses = modex != nullptr;

    free(modex);
    return has_addresses;
}

struct pincache_btl_endpoint *pc_mca_retain_endpoint(opal_process_name_t name)
{
    pthread_mutex_lock(&removal_mutex);
    retains_endpoints = true;
    pthread_mutex_unlock(&removal_mutex);

    size_t size;
    void *modex = receive_modex(name, &size);
    struct pincache_btl_endpoint *endpoint;

    if (!modex || pincache_btl_add_peer(pc_mca_btl.library, pc_mca_encode_name(name), modex, size,
                                        &endpoint) < 0)
        endpoint = nullptr;
    free(modex);
    return endpoint;
}

/*
 * Returns nullptr if `proc` does not use this BTL, if `module` cannot reach it, or if another verbs
 * module is its first rail. ob1 answers on the module that a message arrived on, so both processes
 * must give it the same rail.
 */
static struct pincache_btl_endpoint *add_endpoint(struct pc_mca_module *module, opal_proc_t *proc)
{
    size_t size;
    void *modex = receive_modex(proc->proc_name, &size);

    if (!modex)
        return nullptr;

    uint64_t name = pc_mca_encode_name(proc->proc_name);
    struct pincache_btl_endpoint *endpoint;
    int ret = pincache_btl_add_endpoint(module->library_module, name, modex, size, &endpoint);

    if (ret == -EHOSTUNREACH)
        opal_output_verbose(MCA_BASE_VERBOSE_COMPONENT, opal_btl_base_framework.framework_output,
                            "btl:pincache: rank %u is unreachable: %s", proc->proc_name.vpid,
                            pincache_last_error());
    else if (ret < 0)
        pincache_warn("cannot create an endpoint for rank %u: %s", proc->proc_name.vpid,
                      pincache_last_error());
    else if (pc_mca_is_verbs_module(module->library_module) &&
             link_rails(name, modex, size) != endpoint)
        endpoint = nullptr;
    free(modex);
    return ret < 0 ? nullptr : endpoint;
}

/* Applies PINCACHE_FALLBACK to `proc`, unless one of the modules from `first_index` reaches it. */
static void check_verbs_route(opal_proc_t *proc, size_t first_index)
{
    if (!pc_mca_should_use_verbs(proc))
        return;
    for (size_t i = first_index; i < pc_mca_btl.module_count; i++)
        if (pc_mca_is_verbs_module(pc_mca_btl.modules[i].library_module) &&
            add_endpoint(&pc_mca_btl.modules[i], proc))
            return;

    struct pc_mca_verbs_status status = {};
    size_t size;
    void *entry = receive_entry(proc->proc_name, &size);
    bool has_entry = entry != nullptr;

    if (has_entry)
        memcpy(&status, entry, MIN(size, sizeof(status)));
    free(entry);
    pc_mca_handle_fallback(proc, has_entry ? &status : nullptr, pincache_last_error());
}

/* Open MPI closes the PMLs that it does not select, which removes their parameters. */
bool pc_mca_is_ob1_selected(void)
{
    return mca_base_var_find("ompi", "pml", "ob1", "priority") >= 0;
}

int pc_mca_add_peers(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    /* Under another PML, osc/rdma calls this to find out whether it could use the BTL. */
    bool is_used = pc_mca_is_ob1_selected();
    struct pc_mca_module *module = pc_mca_get_module(btl);

    /* The peers have this process's addresses, so they would not fall back to another BTL. */
    if (is_used && pincache_btl_start(pc_mca_btl.library) < 0) {
        pincache_warn("the BTL cannot start: %s", pincache_last_error());
        pc_mca_abort_job("pincache cannot start its BTL; see the preceding pincache warning");
    }
    latest_addition = (typeof(latest_addition)){(uintptr_t)endpoints, count * sizeof(*endpoints)};
    for (size_t i = 0; i < count; i++) {
        struct pincache_btl_endpoint *endpoint = is_used ? add_endpoint(module, procs[i]) : nullptr;

        endpoints[i] = (struct mca_btl_base_endpoint_t *)endpoint;
        if (endpoint && reachable)
            opal_bitmap_set_bit(reachable, (int)i);
        if (is_used)
            pc_mca_record_route(module, procs[i], endpoint != nullptr);
        /* Open MPI calls every module for each peer, so only the first one checks. */
        if (is_used && module == pc_mca_btl.modules &&
            !(endpoint && pc_mca_is_verbs_module(module->library_module)))
            check_verbs_route(procs[i], 1);
    }
    return OPAL_SUCCESS;
}

int pc_mca_check_peers(mca_btl_base_module_t *, size_t count, opal_proc_t **procs,
                       struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *)
{
    for (size_t i = 0; i < count; i++) {
        endpoints[i] = nullptr;
        if (pc_mca_is_ob1_selected())
            check_verbs_route(procs[i], 0);
    }
    return OPAL_SUCCESS;
}

int pc_mca_remove_peers(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                        struct mca_btl_base_endpoint_t **endpoints)
{
    if (count == 1 && (uintptr_t)endpoints - latest_addition.address < latest_addition.size)
        pc_mca_record_rejection(pc_mca_get_module(btl), procs[0]);
    pthread_mutex_lock(&removal_mutex);
    for (size_t i = 0; i < count && !retains_endpoints; i++) {
        for (struct pincache_btl_endpoint *next = pc_mca_get_endpoint(endpoints[i]), *endpoint;
             (endpoint = next); pincache_btl_remove_endpoint(endpoint))
            next = *get_rail_link(endpoint);
    }
    pthread_mutex_unlock(&removal_mutex);
    return OPAL_SUCCESS;
}
