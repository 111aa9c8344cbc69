#include "btl/module_state.h"
#include "util/range.h"

#include <errno.h>

constexpr unsigned ALL_ACCESS =
    PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_READ | PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC;

/* Fills `region` and `handle`, unless the transport does without them. */
static int pin_range(struct pc_registration *request) PC_EXCLUDES(pc_module_lock)
{
    bool requires_pinning = request->module->transport->memory.requires_pinning;
    int ret = pincache_btl_start(request->module->state->btl);

    if (ret == 0)
        ret = pc_module_open_cache(request->module);
    if (ret < 0 || request->length == 0)
        return ret;

    if (requires_pinning || request->module->config->tcp_pin) {
        /* If pinning is optional, the transport enforces the rights, so one region serves all. */
        ret = pc_module_acquire_region(request->module, request->base, request->length,
                                       requires_pinning ? request->access : 0, false,
                                       &request->region, &request->handle);
        if (ret == 0)
            return 0;
        pc_count_copy_fallback(&request->module->state->statistics, request->length);
        if (requires_pinning)
            return ret;
    }
    request->region = request->handle = nullptr;
    return 0;
}

static int create_registration(const struct pc_registration *request,
                               struct pincache_btl_registration **out) PC_REQUIRES(pc_module_lock)
{
    const struct pc_transport *transport = request->module->transport;
    struct pc_module_state *state = request->module->state;
    struct pc_registration *registration = LIST_FIRST(&state->free_registrations);

    if (registration)
        LIST_REMOVE(registration, list_entry);
    else
        registration = malloc(sizeof(*registration) + transport->memory.registration_data_size);
    if (!registration)
        return pincache_fail(-ENOMEM, "out of memory for a registration");
    *registration = *request;

    int ret = transport->memory.create_key(registration);

    if (ret < 0) {
        free(registration);
        return ret;
    }
    LIST_INSERT_HEAD(&state->registrations, registration, list_entry);
    if (transport->serves_transfers) /* peers may now start transfers that need polling */
        pc_async_progress_wake(&state->async_progress);
    *out = &registration->public;
    return 0;
}

int pincache_btl_register(struct pincache_btl_module *module, void *address, size_t length,
                          unsigned access, struct pincache_btl_registration **out)
{
    struct pc_registration request = {
        .module = module, .base = address, .length = length, .access = access};

    if (access & ~ALL_ACCESS)
        return pincache_fail(-EINVAL, "access (%#x) has bits that are not PINCACHE_ access rights",
                             access);
    if (length > PTRDIFF_MAX || !pc_make_range(address, length, 1, &(struct pc_range){}))
        return pincache_fail(-EINVAL, "address (%p) plus length (%zu) exceeds the address space",
                             address, length);

    int ret = pin_range(&request);

    if (ret < 0)
        return ret;
    pc_module_acquire_lock(module);
    ret = create_registration(&request, out);
    pc_module_release_lock(module);
    if (ret < 0 && request.region)
        pc_module_release_region(module, request.region);
    return ret;
}

const void *pc_registration_get_valid_handle(const struct pc_registration *registration)
{
    if (!registration || !registration->handle)
        return nullptr;

    const struct pc_module_state *state = registration->module->state;
    const struct pincache_btl_cache_ops *ops = state->btl->application.cache;

    return ops->is_cached && ops->is_cached(state->cache.instance, registration->region,
                                            registration->base, registration->length)
               ? registration->handle
               : nullptr;
}

void pincache_btl_deregister(struct pincache_btl_registration *registration)
{
    struct pc_registration *entry = PC_CONTAINER_OF(registration, struct pc_registration, public);
    struct pincache_btl_module *module = entry->module;
    void *region = entry->region;

    pc_module_acquire_lock(module);
    if (module->transport->memory.revoke_key)
        module->transport->memory.revoke_key(entry);
    LIST_REMOVE(entry, list_entry);
    LIST_INSERT_HEAD(&module->state->free_registrations, entry, list_entry);
    pc_module_release_lock(module);
    if (region)
        pc_module_release_region(module, region);
}

void pc_registration_free_all(struct pincache_btl_module *module)
{
    struct pc_module_state *state = module->state;

    while (!LIST_EMPTY(&state->registrations))
        pincache_btl_deregister(&LIST_FIRST(&state->registrations)->public);
    for (struct pc_registration *next = LIST_FIRST(&state->free_registrations), *registration;
         (registration = next); free(registration))
        next = LIST_NEXT(registration, list_entry);
}
