#include "openmpi/btl/stripes.h"

#include "openmpi/btl/peers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A shorter part saves less time than its registration and its completion take. */
static constexpr size_t MIN_STRIPE_SIZE = 128 << 10;

/* Indexes into the `context` array of a part's transfer. */
enum part_context_index : uint8_t { STRIPED_GET, OWN_REGISTRATION };

struct striped_get {
    struct pincache_btl_endpoint *endpoint;
    struct pincache_btl_transfer transfer;
    atomic_uint reference_count; /* unfinished parts, plus one while parts are being started */
    atomic_int status;           /* of a part that has failed, or 0 */
};

static unsigned get_bandwidth_mbps(struct pincache_btl_endpoint *rail)
{
    return pincache_btl_attributes(pincache_btl_endpoint_module(rail))->bandwidth_mbps;
}

/* Returns the bytes of `size` that `rail` carries, if they are divided by the local bandwidths. */
static size_t get_share(struct pincache_btl_endpoint *first_rail,
                        struct pincache_btl_endpoint *rail, size_t size)
{
    size_t total_mbps = 0;

    for (struct pincache_btl_endpoint *other = first_rail; other;
         other = pc_mca_get_next_rail(other))
        total_mbps += get_bandwidth_mbps(other);
    return (size_t)((double)size * get_bandwidth_mbps(rail) / (double)MAX(total_mbps, 1));
}

void pc_mca_register_stripes(struct pc_mca_handle *handle, struct pincache_btl_endpoint *endpoint,
                             char *base, size_t size)
{
    size_t index = PC_MCA_MAX_STRIPES, offset = size;

    for (struct pincache_btl_endpoint *rail = pc_mca_get_next_rail(endpoint); rail && index > 0;
         rail = pc_mca_get_next_rail(rail)) {
        size_t length = get_share(endpoint, rail, size);
        struct pincache_btl_registration *registration;

        if (length < MIN_STRIPE_SIZE ||
            pincache_btl_register(pincache_btl_endpoint_module(rail), base + offset - length,
                                  length, PINCACHE_REMOTE_READ, &registration) < 0)
            continue;
        offset -= length;
        handle->stripe_registrations[--index] = registration;
        handle->remote.stripes[index] =
            (struct pc_mca_stripe){.address = (uintptr_t)base + offset,
                                   .length = length,
                                   .rail = (uint64_t)pincache_btl_endpoint_rail(rail)};
        memcpy(handle->remote.stripes[index].key, registration->key, sizeof(registration->key));
    }
}

void pc_mca_deregister_stripes(struct pc_mca_handle *handle)
{
    for (size_t i = 0; i < PC_MCA_MAX_STRIPES; i++)
        if (handle->stripe_registrations[i])
            pincache_btl_deregister(handle->stripe_registrations[i]);
}

static void release_get(struct striped_get *get, int status)
{
    if (status < 0)
        atomic_store_explicit(&get->status, status, memory_order_relaxed);
    /* Pairs with the same operation in other threads, so that the last one sees every part. */
    if (atomic_fetch_sub_explicit(&get->reference_count, 1, memory_order_acq_rel) > 1)
        return;
    get->transfer.done(get->endpoint, &get->transfer,
                       atomic_load_explicit(&get->status, memory_order_relaxed));
    free(get);
}

static void on_part_complete(struct pincache_btl_endpoint *,
                             const struct pincache_btl_transfer *part, int status)
{
    if (part->context[OWN_REGISTRATION])
        pincache_btl_deregister(part->context[OWN_REGISTRATION]);
    release_get(part->context[STRIPED_GET], status);
}

/*
 * Starts to read `length` bytes at the remote address `address` through `rail`. The library copies
 * into a destination that cannot be registered.
 */
[[nodiscard]] static int start_part(struct striped_get *get, struct pincache_btl_endpoint *rail,
                                    const void *key, uint64_t address, size_t length)
{
    struct pincache_btl_registration *own_registration = nullptr;
    char *local = (char *)get->transfer.local + (address - get->transfer.remote);

    if (rail != get->endpoint &&
        pincache_btl_register(pincache_btl_endpoint_module(rail), local, length,
                              PINCACHE_LOCAL_WRITE, &own_registration) < 0)
        own_registration = nullptr;

    struct pincache_btl_transfer part = {
        .local = local,
        .registration = rail == get->endpoint ? get->transfer.registration : own_registration,
        .remote = address,
        .key = key,
        .length = length,
        .done = on_part_complete,
        .context = {[STRIPED_GET] = get, [OWN_REGISTRATION] = own_registration}};

    atomic_fetch_add_explicit(&get->reference_count, 1, memory_order_relaxed);

    int ret = pincache_btl_get(rail, &part);

    if (ret < 0)
        on_part_complete(rail, &part, 0);
    return ret;
}

static struct pincache_btl_endpoint *find_rail(struct pincache_btl_endpoint *first_rail,
                                               uint64_t number)
{
    struct pincache_btl_endpoint *rail = pc_mca_get_next_rail(first_rail);

    while (rail && (uint64_t)pincache_btl_endpoint_rail(rail) != number)
        rail = pc_mca_get_next_rail(rail);
    return rail;
}

/* A rail that is slower on this side than on the sender's reads only the start of its stripe. */
int pc_mca_start_striped_get(struct pincache_btl_endpoint *endpoint,
                             const struct pincache_btl_transfer *transfer)
{
    struct striped_get *get;
    struct pc_mca_remote_handle handle;

    memcpy(&handle, transfer->key, sizeof(handle));
    if (!handle.stripes[PC_MCA_MAX_STRIPES - 1].length || !(get = malloc(sizeof(*get))))
        return pincache_btl_get(endpoint, transfer);
    *get = (struct striped_get){endpoint, *transfer, .reference_count = 1};

    uint64_t address = transfer->remote, end = address + transfer->length;
    int status = 0;

    for (const struct pc_mca_stripe *stripe = handle.stripes;
         stripe < handle.stripes + PC_MCA_MAX_STRIPES && status == 0; stripe++) {
        struct pincache_btl_endpoint *rail = find_rail(endpoint, stripe->rail);

        if (!rail || stripe->address < address || stripe->address >= end)
            continue;

        size_t length = MIN(MIN(stripe->length, end - stripe->address),
                            get_share(endpoint, rail, transfer->length));

        if (length < MIN_STRIPE_SIZE ||
            start_part(get, rail, stripe->key, stripe->address, length) < 0)
            continue;
        if (stripe->address > address)
            status = start_part(get, endpoint, handle.key, address, stripe->address - address);
        address = stripe->address + length;
    }
    if (status == 0 && address < end)
        status = start_part(get, endpoint, handle.key, address, end - address);
    release_get(get, status);
    return 0;
}
