/*
 * A miss has three steps:
 *
 * 1. Under the lock, it asks the monitor about the memory and puts a new entry in the index.
 * 2. Without the lock, it calls `pin`. A change of the memory during this step finds the entry in
 *    the index and invalidates it.
 * 3. Under the lock, it makes the entry available to hits, unless it has been invalidated.
 */
#include "rcache/miss.h"

#include "rcache/evict.h"
#include "rcache/growth.h"
#include "rcache/merge.h"
#include "rcache/pin.h"
#include "rcache/unpin.h"
#include "util/address_space.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/exhaustion.h"
#include "util/futex.h"
#include "util/unwind.h"

#include <pincache/mover.h>

#include <errno.h>
#include <sys/param.h>

/* The threads' LRU clocks are synchronized once in this many misses. */
constexpr uint64_t CLOCK_SYNC_INTERVAL = 64;

/* Limits the wait for another thread's `pin`, which may need a lock that the waiter holds. */
constexpr uint64_t PIN_WAIT_TIMEOUT_NS = 2'000'000'000;

/* Limits the claims for one request, each of which another thread's memory call may undo. */
constexpr unsigned MAX_CLAIM_ATTEMPTS = 3;

/* The address space that the monitor's VMA map reserves. */
constexpr size_t MONITOR_TABLE_BYTES = 64 << 20;

struct miss {
    struct pc_merge_plan plan;
    enum pc_uncached_reason uncached_reason;
    enum pc_uncached_reason idle_reason; /* as in struct pc_range_info */
    struct pc_entry *entry;
    uint64_t pin_ticks;
};

/* The number of this thread's calls of `pin` that are in progress, since `pin` may call a cache. */
PC_THREAD_LOCAL static unsigned pin_depth;

/* The request of the innermost of those calls, or nullptr. */
PC_THREAD_LOCAL static const struct pincache_request *pin_request;

const struct pincache_request *pincache_get_pin_request(void)
{
    return pin_request;
}

/* Counts a miss or a bypass, and periodically synchronizes the threads' LRU clocks. */
static void count_request(struct pincache *cache, const struct pc_request *request)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (request->arguments.mode == PINCACHE_MODE_BYPASS) {
        cache->stats.bypassed++;
        return;
    }
    cache->stats.miss_bytes += request->arguments.length;
    if (++cache->stats.misses % CLOCK_SYNC_INTERVAL == 0)
        cache->lru_clock =
            pc_counters_sync_clocks(cache->head.hit_counter_offset, cache->lru_clock);
}

static uint64_t *get_uncached_counter(struct pincache_stats *stats, enum pc_uncached_reason reason)
{
    switch (reason) {
    case PC_UNCACHED_SHARED:
        return &stats->uncached_shared;
    case PC_UNCACHED_FILE:
        return &stats->uncached_file;
    case PC_UNCACHED_DEVICE:
        return &stats->uncached_device;
    case PC_UNCACHED_MANAGED:
        return &stats->uncached_managed;
    case PC_UNCACHED_NO_RDMA:
        return &stats->uncached_no_rdma;
    case PC_UNCACHED_DROPPED:
        return &stats->uncached_dropped;
    case PC_UNCACHED_UNMONITORED:
        return &stats->uncached_unmonitored;
    case PC_UNCACHED_RACED:
    case PC_CACHEABLE: /* it was cacheable, but was invalidated during `pin` */
        break;
    }
    return &stats->uncached_raced;
}

static struct pc_claim_options get_claim_options(const struct pc_request *request)
{
    return (struct pc_claim_options){.bytes = pc_request_get_bytes(request),
                                     .is_writable =
                                         request->arguments.access & ~PINCACHE_REMOTE_READ,
                                     .needs_exact = request->arguments.mode == PINCACHE_MODE_KEPT};
}

/* Like query_memory(), for a cache that has monitors. */
[[nodiscard]] static int query_monitor(struct pincache *cache, struct pc_request *request,
                                       struct pc_range_info *info) PC_REQUIRES(PC_PROCESS_LOCK)
{
    int ret = pc_monitor_query_range(&cache->subscriber, request->range, info);

    if (ret < 0 || info->uncached_reason == PC_CACHEABLE || request->is_claim_refused)
        return ret;
    ret = pc_monitor_query_claim(&cache->subscriber, request->range, get_claim_options(request),
                                 info);
    if (info->is_device_memory) {
        request->arguments.memory_type = PINCACHE_MEMORY_DEVICE;
        request->arguments.device = info->device_index;
    }
    if (ret == 0 || request->claim_count < MAX_CLAIM_ATTEMPTS)
        return ret;
    info->uncached_reason = PC_UNCACHED_RACED;
    return 0;
}

[[nodiscard]] static int claim_range_and_unlock(struct pincache *cache, struct pc_request *request)
    PC_RELEASES(PC_PROCESS_LOCK)
{
    pc_cache_unlock(cache);
    int ret =
        pc_monitor_claim_range(&cache->subscriber, request->range, get_claim_options(request));

    request->claim_count++;
    request->is_claim_refused = ret < 0 && ret != -EAGAIN;
    return PC_RETRY_LOOKUP;
}

/*
 * Fills `info` for the request's pages. Returns 0, -EFAULT if they are not all mapped, or -ENOENT
 * if a backend must claim them first.
 */
[[nodiscard]] static int query_memory(struct pincache *cache, struct pc_request *request,
                                      struct pc_range_info *info) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range range = request->range;

    *info = (struct pc_range_info){.extent = range};
    if (request->arguments.mode == PINCACHE_MODE_BYPASS)
        info->uncached_reason = PC_UNCACHED_UNMONITORED;
    else if (request->arguments.memory_type == PINCACHE_MEMORY_DMABUF)
        info->validation_flags = PC_OWNER_INVALIDATES; /* no mapping determines its pages */
    else if (pc_cache_is_monitored(cache))
        return query_monitor(cache, request, info);
    else
        info->extent = (struct pc_range){range.start & -cache->config.page_size,
                                         roundup(range.end, cache->config.page_size)};
    return 0;
}

static void plan_registration(struct pincache *cache, const struct pc_request *request,
                              const struct pc_range_info *info, struct pc_entry *first_overlap,
                              struct miss *miss) PC_REQUIRES(PC_PROCESS_LOCK)
{
    bool is_cacheable = info->uncached_reason == PC_CACHEABLE;
    bool is_kept = request->arguments.mode == PINCACHE_MODE_KEPT;

    miss->uncached_reason = info->uncached_reason;
    miss->idle_reason = info->idle_reason;
    miss->plan =
        (struct pc_merge_plan){.claim = info->claim,
                               .range = request->range,
                               .merge_budget = request->range.end - request->range.start,
                               .access = request->arguments.access,
                               .validation_flags = is_cacheable ? info->validation_flags : 0};
    if (!is_cacheable) {
        /* pincache_acquire_kept() makes its caller responsible for memory that is not monitored. */
        if (is_kept && info->uncached_reason != PC_UNCACHED_RACED) {
            miss->uncached_reason = PC_CACHEABLE;
            miss->plan.validation_flags = PC_OWNER_INVALIDATES;
        }
    } else if (request->skip_index && !is_kept) {
        miss->uncached_reason = PC_UNCACHED_RACED;
    } else if (!request->skip_merge && (first_overlap || cache->config.page_size > pc_page_size)) {
        pc_merge_extend_plan(cache, request, info->extent, first_overlap, &miss->plan);
    }
}

int pc_report_metadata_exhaustion(void)
{
    return pincache_fail(-ENOMEM,
                         "cannot allocate the cache's metadata: the process is out of memory, or "
                         "has reached the limit of %zu regions. Set PINCACHE_MAX_ENTRIES lower",
                         PC_MAX_SLABS * PC_SLAB_ENTRY_COUNT);
}

/* Sets up miss->entry, which is free, as miss->plan describes. */
static void reserve_entry(struct pincache *cache, const struct pc_request *request,
                          const struct miss *miss) PC_REQUIRES(PC_PROCESS_LOCK)
{
    const struct pc_merge_plan *plan = &miss->plan;
    struct pc_entry *entry = miss->entry;
    struct pincache_region *region = entry->region;

    entry->index_node.range = plan->range;
    entry->request = &request->arguments;
    entry->merge_budget =
        (uint32_t)MIN(plan->merge_budget >> __builtin_ctzg(pc_page_size), UINT32_MAX);
    entry->validation_flags = plan->validation_flags;
    entry->growth_count = plan->growth_count;
    entry->slot_count = 0;
    entry->is_published = false;
    if (plan->claim) {
        pc_monitor_reference_claim(plan->claim);
        pc_entry_get_extension(entry)->claim = plan->claim;
    }

    /* A thread that looked up the previous region here may still be reading these fields. */
    PC_STORE_RELAXED(
        region->state,
        ((region->state + PC_STATE_GENERATION) & -PC_STATE_GENERATION) |
            pc_entry_get_thread_mask(entry) | pc_thread_get_group_bit() |
            (plan->validation_flags & PC_VALIDATED_ON_HIT_MASK ? 0 : PC_STATE_SKIPS_VALIDATION) |
            (request->attributes ? 0 : PC_STATE_NO_ATTRIBUTES) | plan->access);
    PC_STORE_RELAXED(region->start, plan->range.start);
    PC_STORE_RELAXED(region->length, plan->range.end - plan->range.start);
    for (size_t i = 0; request->attributes && i < PC_ATTRIBUTE_COUNT; i++)
        PC_STORE_RELAXED(pc_region_get_attribute_values(region)[i], request->attributes->values[i]);

    pc_set_lifecycle(cache, entry,
                     miss->uncached_reason == PC_CACHEABLE ? PC_ENTRY_REGISTERING
                                                           : PC_ENTRY_REGISTERING_UNCACHED);
    pc_set_exempt(cache, entry, request->arguments.mode == PINCACHE_MODE_KEPT);
}

struct pin_call {
    struct pincache *cache;
    struct pc_entry *entry;
    bool may_retry;
    const struct pincache_request *outer_request; /* `pin_request` before this call */
};

/* Takes a struct pin_call, and returns the last result of `pin`. */
[[nodiscard]] static int call_pin(void *argument) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    const struct pin_call *call = argument;

    pin_depth++;
    pin_request = call->entry->request;
    call->entry->is_in_pin = true;
    int ret = pc_pin_region(call->cache, call->entry->region);
    if (ret && call->may_retry)
        ret = pc_pin_retry(call->cache, call->entry->region, ret);
    call->entry->is_in_pin = false;
    pin_request = call->outer_request;
    pin_depth--;
    return ret;
}

/* Runs instead of the rest of call_pin() if `pin` throws, or its thread is cancelled. */
static void discard_entry(void *argument) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    const struct pin_call *call = argument;

    call->entry->is_in_pin = false;
    pin_request = call->outer_request;
    pin_depth--;
    pc_entry_release_claim(call->entry);
    pc_cache_lock(call->cache);
    pc_set_lifecycle(call->cache, call->entry, PC_ENTRY_FREE);
    pc_cache_unlock(call->cache);
}

/* Step 2. On failure, it frees miss->entry and returns a negative errno or PC_RETRY_LOOKUP. */
[[nodiscard]] static int pin_entry(struct pincache *cache, struct pc_request *request,
                                   struct miss *miss) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    bool is_extended = miss->entry->region->length != request->range.end - request->range.start ||
                       miss->plan.access != request->arguments.access;
    unsigned failure_count = pc_failure_count;
    uint64_t start_ticks = pc_get_ticks();
    int ret = pc_call_with_cleanup(
        call_pin, discard_entry, &(struct pin_call){cache, miss->entry, !is_extended, pin_request});

    miss->pin_ticks = pc_get_ticks_since(start_ticks);
    if (!ret)
        return 0;

    pc_entry_release_claim(miss->entry);
    pc_cache_lock(cache);
    if (!is_extended)
        count_request(cache, request);
    pc_set_lifecycle(cache, miss->entry, PC_ENTRY_FREE);
    pc_cache_unlock(cache);
    /* The additional pages or rights may have caused the failure, so retry without them. */
    request->skip_merge = true;
    request->claim_count = 0;

    /* The kind of memory explains the failure better than the registrar's error does. */
    bool has_reason = miss->uncached_reason == PC_UNCACHED_MANAGED ||
                      miss->uncached_reason == PC_UNCACHED_NO_RDMA;

    return is_extended ? PC_RETRY_LOOKUP
                       : pc_pin_report_failure(
                             cache, request->range, ret, failure_count != pc_failure_count,
                             has_reason ? get_uncached_counter(&cache->stats, miss->uncached_reason)
                                        : nullptr);
}

static void count_pin_time(struct pincache *cache, const struct pc_request *request,
                           const struct miss *miss) PC_REQUIRES(PC_PROCESS_LOCK)
{
    cache->pin_ticks += miss->pin_ticks;
    if (request->arguments.mode == PINCACHE_MODE_BYPASS) {
        cache->stats.pool_pins++;
        cache->stats.pool_bytes += pc_entry_get_length(miss->entry);
        cache->pool_pin_ticks += miss->pin_ticks;
    } else if (cache->is_measured) {
        pc_record_pin_cost(&cache->pin_costs, miss->pin_ticks, pc_entry_get_length(miss->entry));
    }
}

/* Step 3. Also adds the caller's reference. */
static void commit_entry(struct pincache *cache, const struct pc_request *request,
                         const struct miss *miss) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);
    struct pincache_stats *stats = &cache->stats;
    struct pc_entry *entry = miss->entry;

    pc_cache_lock(cache);
    count_request(cache, request);
    stats->pins++;
    count_pin_time(cache, request, miss);
    stats->pinned_bytes += pc_entry_get_length(entry);
    stats->peak_pinned_bytes = MAX(stats->peak_pinned_bytes, stats->pinned_bytes);
    pc_thread_add_count(entry->region->counter_offset, 1);
    /* Pairs with a hit's load of the state word. */
    pc_annotate_release(&entry->region->state);
    pc_sync_clock(cache);
    if (entry->lifecycle == PC_ENTRY_REGISTERING_UNCACHED) {
        pc_set_lifecycle(cache, entry, PC_ENTRY_DETACHED);
        if (request->arguments.mode != PINCACHE_MODE_BYPASS)
            ++*get_uncached_counter(stats, miss->uncached_reason);
    } else {
        if (request->arguments.mode == PINCACHE_MODE_KEPT)
            pc_set_lifecycle(cache, entry, PC_ENTRY_NON_EVICTABLE);
        else
            pc_set_lifecycle(cache, entry,
                             pc_entry_stays_pinned(cache, entry) ? PC_ENTRY_ON_LRU
                                                                 : PC_ENTRY_IN_USE);
        if (miss->idle_reason != PC_CACHEABLE)
            ++*get_uncached_counter(stats, miss->idle_reason);
        if (miss->plan.replaces_regions) {
            pc_merge_remove_redundant(cache, request, entry);
            pc_collect_invalidated(cache, &batch);
        }
        pc_enforce_limits(cache, &batch);
        stats->peak_cached_bytes = MAX(stats->peak_cached_bytes, cache->index.total_bytes);
    }
    pc_unlock_and_unpin(cache, &batch);
}

/* `error` is the result of pin_entry(). The reasons are those in docs/statistics.md. */
[[gnu::cold]] static void profile_miss(const struct pincache *cache,
                                       const struct pc_request *request, const struct miss *miss,
                                       int error) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    static const char *const uncached_names[] = {
        [PC_UNCACHED_SHARED] = "shared",           [PC_UNCACHED_FILE] = "file",
        [PC_UNCACHED_DEVICE] = "device",           [PC_UNCACHED_DROPPED] = "dropped",
        [PC_UNCACHED_UNMONITORED] = "unmonitored", [PC_UNCACHED_RACED] = "raced",
        [PC_UNCACHED_MANAGED] = "managed",         [PC_UNCACHED_NO_RDMA] = "no_rdma"};
    struct pc_miss_event event = {.address = request->arguments.address,
                                  .length = request->arguments.length,
                                  .region_start = miss->plan.range.start,
                                  .pin_ticks = miss->pin_ticks};

    if (error < 0)
        event.reason = pc_is_exhaustion_error(error) ? "limit"
                       : pc_is_denial_error(error)   ? "denied"
                                                     : "failed";
    else if (miss->uncached_reason != PC_CACHEABLE)
        event.reason = uncached_names[miss->uncached_reason];
    else if (miss->idle_reason != PC_CACHEABLE)
        event.reason = uncached_names[miss->idle_reason];
    else if (miss->plan.replaces_regions)
        event.reason = "extended";
    else if (!cache->config.leave_pinned)
        event.reason = "not_kept";
    if (error <= 0 && request->arguments.mode != PINCACHE_MODE_BYPASS)
        pc_profile_miss(cache->miss_profile, event);
}

static bool lacks_attributes(const struct miss *miss, const struct pc_request *request)
{
    return (request->attributes || miss->plan.claim) &&
           !pc_region_get_slab(miss->entry->region)->attributes;
}

/*
 * Allocates more entries if `free_entry` is nullptr. Otherwise allocates this thread's counter for
 * that entry, or the attributes of its slab.
 */
[[nodiscard]] static int grow_tables_and_unlock(struct pincache *cache,
                                                const struct pc_entry *free_entry)
    PC_RELEASES(PC_PROCESS_LOCK)
{
    int ret;

    pc_cache_unlock(cache);
    if (!free_entry)
        ret = pc_grow_entries(cache);
    else if (!pc_thread_has_counter(free_entry->region->counter_offset))
        ret = pc_counters_grow_table(free_entry->region->counter_offset);
    else
        ret = pc_slab_allocate_attributes(pc_region_get_slab(free_entry->region));
    return ret < 0 ? pc_report_metadata_exhaustion() : PC_RETRY_LOOKUP;
}

/*
 * A miss evicts before it pins, with two exceptions. Removing the regions that it replaces may
 * restore the limits. And a long request may be about to fail whatever is evicted.
 */
static bool should_evict_before_pin(const struct pincache *cache, const struct miss *miss)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    size_t length = pc_entry_get_length(miss->entry);

    /* A shorter request that exceeds `ulimit -l` cannot raise the total above max_bytes. */
    return !miss->plan.replaces_regions &&
           (length <= cache->config.max_bytes / 2 || !pc_exceeds_memlock_limit(cache, length));
}

/* The monitor reserves address space for its tables, and monitors nothing if it cannot. */
[[gnu::cold]] static void warn_if_mapping_fails(void)
{
    static bool has_checked;

    if (PC_LOAD_RELAXED(has_checked) || __atomic_exchange_n(&has_checked, true, __ATOMIC_RELAXED))
        return;

    const char *advice = pc_get_mapping_failure_advice(MONITOR_TABLE_BYTES);
    if (advice)
        pincache_warn("a buffer is not cached, probably because the monitor cannot reserve %zu MiB "
                      "of address space. %s",
                      MONITOR_TABLE_BYTES >> 20, advice);
}

int pc_handle_miss_and_unlock(struct pincache *cache, struct pc_request *request,
                              struct pc_entry *first_overlap, struct pincache_region **out)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);
    struct pc_range_info info;
    struct miss miss;
    int ret = query_memory(cache, request, &info);

    if (ret == -ENOENT)
        return claim_range_and_unlock(cache, request);
    if (ret < 0) {
        count_request(cache, request);
        cache->stats.uncached_failed++;
        pc_cache_unlock(cache);
        return pincache_fail(-EFAULT,
                             "the %zu bytes at address %p are not all mapped: check the address "
                             "and length, and that the buffer has not been freed",
                             request->arguments.length, request->arguments.address);
    }
    plan_registration(cache, request, &info, first_overlap, &miss);
    if (miss.uncached_reason != PC_CACHEABLE && request->arguments.mode == PINCACHE_MODE_KEPT) {
        pc_cache_unlock(cache);
        return PC_RETRY_LATER;
    }
    pc_free_unpinned(cache);
    miss.entry = TAILQ_FIRST(&cache->lists[PC_ENTRY_FREE]);
    if (!miss.entry || !pc_thread_has_counter(miss.entry->region->counter_offset) ||
        lacks_attributes(&miss, request))
        return grow_tables_and_unlock(cache, miss.entry);

    reserve_entry(cache, request, &miss);
    pc_collect_invalidated(cache, &batch);
    if (should_evict_before_pin(cache, &miss))
        pc_enforce_limits(cache, &batch);
    pc_unlock_and_unpin(cache, &batch);

    if (miss.uncached_reason == PC_UNCACHED_UNMONITORED &&
        request->arguments.mode != PINCACHE_MODE_BYPASS)
        warn_if_mapping_fails();

    ret = pin_entry(cache, request, &miss);
    if (ret == 0) {
        commit_entry(cache, request, &miss);
        *out = miss.entry->region;
    }
    if (cache->miss_profile)
        profile_miss(cache, request, &miss, ret);
    return ret;
}

void pc_wait_for_pin_and_unlock(struct pincache *cache, const struct pc_entry *entry)
{
    uint64_t generation = entry->region->state / PC_STATE_GENERATION;
    uint64_t deadline = pc_get_time_ns() + PIN_WAIT_TIMEOUT_NS;

    /* Inside `pin` or `unpin`, the call that is awaited may be this thread's, or be waiting for it.
     */
    for (unsigned attempt = 0;
         !pin_depth && !pc_is_inside_unpin() && entry->lifecycle == PC_ENTRY_REGISTERING &&
         entry->region->state / PC_STATE_GENERATION == generation && pc_get_time_ns() < deadline;
         attempt++) {
        pc_cache_unlock(cache);
        pc_back_off(attempt);
        pc_cache_lock(cache);
    }
    pc_cache_unlock(cache);
}
