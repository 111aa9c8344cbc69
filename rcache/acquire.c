/*
 * The acquires that the inline code cannot complete. They search the whole lookup table without the
 * lock, then the index with the lock, and then continue in miss.c.
 */
#include "rcache/growth.h"
#include "rcache/miss.h"
#include "rcache/region_lifecycle.h"
#include "rcache/release.h"
#include "rcache/startup.h"
#include "rcache/validate.h"
#include "util/futex.h"

#include <errno.h>

/* Limits the attempts of one request whose regions keep being invalidated by other threads. */
constexpr unsigned MAX_INVALIDATED_ATTEMPTS = 8;

/* Limits how often PINCACHE_MODE_KEPT waits for another thread's memory call. */
constexpr unsigned MAX_KEPT_ATTEMPTS = 4096;

/* The second half of validate_hit(). `ret` is the result of pc_validate_region(), or 0. */
[[nodiscard, gnu::always_inline]] static inline int
complete_hit(struct pincache *cache, struct pc_request *request, struct pincache_region *region,
             int ret, struct pincache_region **out) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    /* The load pairs with pc_entry_update_state() in the thread that applied the events. */
    if (ret < 0 || !(PC_LOAD_ACQUIRE(region->state) & PC_STATE_VALID)) {
        pc_undo_reference(region);
        request->skip_index = ret < 0;
        return PC_RETRY_LOOKUP;
    }
    pc_annotate_acquire(&region->state);
    if (request->arguments.mode != PINCACHE_MODE_FIND) {
        pc_thread_add_count(cache->head.hit_counter_offset, 1);
        if (ret > 0)
            pc_thread_add_count(pc_cache_get_checked_hit_offset(cache), 1);
    }
    *out = region;
    return 0;
}

/* The part of validate_hit() for a region that is not known to be current. */
[[nodiscard, gnu::noinline]] static int
validate_uncertain_hit(struct pincache *cache, struct pc_request *request,
                       struct pincache_region *region, struct pincache_region **out)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    int ret = pc_validate_region(cache, region, pc_request_get_bytes(request));

    ret = complete_hit(cache, request, region, ret, out);
    /* Every hit of a measured cache gets here, because its status word is never ready. */
    if (cache->is_measured && ret == 0 && request->arguments.mode != PINCACHE_MODE_FIND)
        pc_thread_add_count(pc_cache_get_hit_bytes_offset(cache),
                            (int64_t)request->arguments.length);
    return ret;
}

/*
 * Completes a hit on a region to which this thread has just added a reference, with the state word
 * `state`. If the region may be stale, it drops the reference and returns PC_RETRY_LOOKUP.
 */
[[nodiscard, gnu::always_inline]] static inline int
validate_hit(struct pincache *cache, struct pc_request *request, struct pincache_region *region,
             uint64_t state, struct pincache_region **out) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    if ((state & PC_STATE_SKIPS_VALIDATION) && !pincache_hit_has_pending_event(&cache->head))
        return complete_hit(cache, request, region, 0, out);
    return validate_uncertain_hit(cache, request, region, out);
}

/* Follows the protocol in <pincache/hit.h>. Returns 0 or PC_RETRY_LOOKUP. */
[[nodiscard]] static inline int acquire_from_lookup_table(struct pincache *cache,
                                                          struct pc_request *request,
                                                          struct pincache_region **out)
{
    uint64_t state;
    struct pincache_region *region = pc_lookup_find_region(
        &cache->lookup_table, request,
        PC_STATE_FAST_PATH | pc_thread_get_group_bit() | request->arguments.access, &state);

    if (!region || !pc_thread_has_counter(region->counter_offset))
        return PC_RETRY_LOOKUP;
    pc_thread_add_count(region->counter_offset, 1);
    pc_thread_fence_counter();
    if (PC_LOAD_RELAXED(region->state) != state) {
        pc_undo_reference(region);
        return PC_RETRY_LOOKUP;
    }
    return validate_hit(cache, request, region, state, out);
}

struct search_context {
    const struct pc_request *request;
    struct pc_entry *covering_entry;
    const struct pc_entry *registering_entry; /* it will serve the request once it is pinned */
};

/* A pc_index_filter. If the node's entry serves the request, records it and returns true. */
static bool match_node(struct pc_index_node *node, void *argument)
{
    struct search_context *context = argument;
    const struct pc_request *request = context->request;
    struct pc_entry *entry = pc_entry_from_node(node);

    if (request->arguments.mode == PINCACHE_MODE_BYPASS || request->skip_index ||
        node->range.start > request->range.start || node->range.end < request->range.end ||
        (request->arguments.access & ~pc_entry_get_access(entry)) ||
        !pc_region_has_attributes(entry->region, entry->region->state, request->attributes))
        return false;
    /*
     * A larger region is not made non-evictable. Its other pages would stay pinned for ever, and a
     * change to any of them would invalidate it. Nor is one whose claim cannot keep it cached.
     */
    if (request->arguments.mode == PINCACHE_MODE_KEPT &&
        entry->lifecycle != PC_ENTRY_NON_EVICTABLE &&
        (pc_entry_get_length(entry) != request->range.end - request->range.start ||
         (entry->validation_flags & (PC_INEXACT_CLAIM | PC_UNPIN_WHEN_IDLE))))
        return false;
    if (entry->lifecycle == PC_ENTRY_REGISTERING) {
        context->registering_entry = entry;
        return false;
    }
    context->covering_entry = entry;
    return true;
}

/* Returns 0, a negative errno or an enum pc_retry_reason. */
[[nodiscard]] static int acquire_from_index(struct pincache *cache, struct pc_request *request,
                                            struct pincache_region **out)
{
    struct search_context context = {.request = request};

    pc_cache_lock(cache);
    struct pc_index_node *first_overlap =
        pc_index_find_first(&cache->index, request->range, match_node, &context);
    for (struct pc_index_node *node = first_overlap; !context.covering_entry && node &&
                                                     node->range.start <= request->range.start &&
                                                     !match_node(node, &context);)
        node = pc_index_find_next(node, request->range);

    struct pc_entry *entry = context.covering_entry;
    if (!entry && request->arguments.mode != PINCACHE_MODE_FIND) {
        if (!context.registering_entry || request->has_waited)
            return pc_handle_miss_and_unlock(cache, request, pc_entry_from_node(first_overlap),
                                             out);
        request->has_waited = true;
        pc_wait_for_pin_and_unlock(cache, context.registering_entry);
        return PC_RETRY_LOOKUP;
    }
    if (!entry) {
        pc_cache_unlock(cache);
        return pincache_fail(
            -ENOENT, "no cached region covers %zu bytes at address %p with access 0x%x",
            request->arguments.length, request->arguments.address, request->arguments.access);
    }

    struct pincache_region *region = entry->region;
    if (!pc_thread_has_counter(region->counter_offset)) {
        pc_cache_unlock(cache);
        return pc_counters_grow_table(region->counter_offset) < 0 ? pc_report_metadata_exhaustion()
                                                                  : PC_RETRY_LOOKUP;
    }
    pc_sync_clock(cache);
    pc_entry_update_state(entry, 0, pc_thread_get_group_bit());
    pc_thread_add_count(region->counter_offset, 1);
    if (request->arguments.mode == PINCACHE_MODE_KEPT)
        pc_set_lifecycle(cache, entry, PC_ENTRY_NON_EVICTABLE);
    else if (entry->lifecycle == PC_ENTRY_EVICTING)
        pc_set_lifecycle(cache, entry, PC_ENTRY_ON_LRU);

    unsigned grown_bits =
        pc_lookup_insert_entry(&cache->lookup_table, request, entry, cache->index.node_count);
    uint64_t state = region->state;
    pc_cache_unlock(cache);
    if (grown_bits)
        pc_grow_lookup_table(cache, grown_bits);
    return validate_hit(cache, request, region, state, out);
}

/* Returns 0 or a negative errno; for PINCACHE_MODE_KEPT, also PC_RETRY_LATER. */
[[nodiscard]] static int acquire_region(struct pincache *cache, struct pc_request *request,
                                        struct pincache_region **out)
{
    unsigned mode = request->arguments.mode;
    int ret;

    if (pc_monitor_enter() < 0)
        return -EDEADLK;
    if ((mode == PINCACHE_MODE_ACQUIRE || mode == PINCACHE_MODE_FIND) &&
        acquire_from_lookup_table(cache, request, out) == 0)
        return 0;
    /* The load pairs with the store in start_services(), in startup.c. */
    if (!PC_LOAD_ACQUIRE(cache->is_started) && mode != PINCACHE_MODE_BYPASS &&
        mode != PINCACHE_MODE_FIND)
        pc_start_cache(cache);
    if (pc_monitor_get_status() & PC_STATUS_READING_EVENTS)
        pc_monitor_wait_for_events();
    for (unsigned attempt = 0; (ret = acquire_from_index(cache, request, out)) == PC_RETRY_LOOKUP;
         attempt++)
        request->skip_index |= attempt > MAX_INVALIDATED_ATTEMPTS + request->claim_count;
    return ret;
}

/* A region that is invalidated during `pin` is not cached, so PINCACHE_MODE_KEPT must retry. */
[[nodiscard]] static int acquire_non_evictable(struct pincache *cache,
                                               const struct pc_request *request,
                                               struct pincache_region **out)
{
    for (unsigned attempt = 0, invalidated_count = 0;
         attempt < MAX_KEPT_ATTEMPTS && invalidated_count < MAX_INVALIDATED_ATTEMPTS; attempt++) {
        struct pc_request attempt_request = *request;
        struct pincache_region *region = nullptr;
        int ret = acquire_region(cache, &attempt_request, &region);

        if (ret < 0)
            return ret;
        if (region && (PC_LOAD_RELAXED(region->state) & PC_STATE_VALID)) {
            pc_monitor_prepare_watches(&cache->subscriber);
            *out = region;
            return 0;
        }
        if (region) {
            pincache_release(cache, region);
            invalidated_count++;
        }
        pc_back_off(attempt);
    }
    return pincache_fail(-EAGAIN,
                         "other threads remapped or discarded the %zu bytes at address %p during "
                         "every attempt to pin them: retry after those calls have ended",
                         request->arguments.length, request->arguments.address);
}

/* Needs request->arguments and request->attributes to be set, and the other members to be zero. */
[[nodiscard, gnu::always_inline]] static inline int
process_request(struct pincache *cache, struct pc_request *request, struct pincache_region **out)
{
    if (pc_check_request(request) < 0)
        return -EINVAL;
    return request->arguments.mode == PINCACHE_MODE_KEPT
               ? acquire_non_evictable(cache, request, out)
               : acquire_region(cache, request, out);
}

[[nodiscard, gnu::always_inline]] static inline int
process_plain_request(struct pincache *cache, void *address, size_t length, unsigned access,
                      unsigned mode, struct pincache_region **out)
{
    struct pc_request request = {.arguments = {.size = sizeof(request.arguments),
                                               .address = address,
                                               .length = length,
                                               .access = access,
                                               .mode = mode}};

    return process_request(cache, &request, out);
}

int pincache_hit_acquire_slow(struct pincache *cache, void *address, size_t length, unsigned access,
                              struct pincache_region *undo_region, struct pincache_region **out)
{
    if (undo_region)
        pc_undo_reference(undo_region);
    return process_plain_request(cache, address, length, access, PINCACHE_MODE_ACQUIRE, out);
}

int pincache_find(struct pincache *cache, void *address, size_t length, unsigned access,
                  struct pincache_region **out)
{
    return process_plain_request(cache, address, length, access, PINCACHE_MODE_FIND, out);
}

int pincache_acquire_kept(struct pincache *cache, void *address, size_t length, unsigned access,
                          struct pincache_region **out)
{
    return process_plain_request(cache, address, length, access, PINCACHE_MODE_KEPT, out);
}

int pincache_acquire_bypass(struct pincache *cache, void *address, size_t length, unsigned access,
                            struct pincache_region **out)
{
    return process_plain_request(cache, address, length, access, PINCACHE_MODE_BYPASS, out);
}

int pincache_acquire_request(struct pincache *cache, const struct pincache_request *request,
                             struct pincache_region **out)
{
    struct pc_request imported = {};
    struct pc_attributes attributes;
    int ret = pc_import_request(request, &attributes, &imported);

    if (ret < 0)
        return ret;
    /* Such a registrar would pin the address, and no monitor watches that for a dma-buf. */
    if (imported.arguments.memory_type == PINCACHE_MEMORY_DMABUF &&
        !(cache->registrar.flags & PINCACHE_PIN_SUPPORTS_DMABUF))
        return pincache_fail(
            -EOPNOTSUPP,
            "request->memory_type is PINCACHE_MEMORY_DMABUF, but registrar->flags "
            "(0x%x) lacks PINCACHE_PIN_SUPPORTS_DMABUF: use a registrar that has it",
            cache->registrar.flags);
    return process_request(cache, &imported, out);
}
