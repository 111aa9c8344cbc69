#include "rcache/advice.h"

#include "util/memlock.h"

#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Every cache starts with some misses, so fewer than this get no advice. */
static constexpr uint64_t MIN_MISS_COUNT = 16;

/* A saving is measurable if it is at least this long, and at least this part of the elapsed time.
 */
static constexpr uint64_t MIN_SAVED_NS = 50'000'000;
static constexpr uint64_t ELAPSED_TIME_DIVISOR = 100;

/* The assumed speed at which a buffer that cannot be pinned is copied, in bytes per nanosecond. */
static constexpr double COPY_RATE = 5;

static constexpr size_t LARGE_PAGE_SIZE = 2 << 20;

static struct pc_advice get_limit_advice(void)
{
    if (pc_get_memlock_limit() == UINT64_MAX)
        return (struct pc_advice){}; /* the limit is the device's, which no setting raises */
    return (struct pc_advice){
        .text = "Pinning reached the locked-memory limit or a limit of the device. Raise `ulimit "
                "-l`; pincache-info shows how.",
        .setting = "ulimit -l",
        .value = "unlimited"};
}

static struct pc_advice get_eviction_advice(const struct pincache_config *config,
                                            const struct pincache_stats *stats)
{
    uint64_t memlock_limit = pc_get_memlock_limit();

    /* A peak above the limit shows that the process or its registrar is exempt from it. */
    if (stats->peak_pinned_bytes <= memlock_limit && stats->peak_pinned_bytes > memlock_limit / 2)
        return (struct pc_advice){
            .text = "Regions were evicted before their reuse, and more would not fit in the "
                    "locked-memory limit. Raise `ulimit -l`, and then PINCACHE_MAX_BYTES or "
                    "PINCACHE_MAX_ENTRIES.",
            .setting = "ulimit -l",
            .value = "unlimited"};
    /*
     * stats->regions is low if the program has already freed its buffers. A peak far below
     * max_bytes then shows that max_entries was the limit that caused the evictions.
     */
    if (config->max_entries != PINCACHE_UNLIMITED &&
        (stats->regions >= config->max_entries || stats->peak_pinned_bytes < config->max_bytes / 2))
        return (struct pc_advice){
            .text = "Regions were evicted before their reuse. Raise PINCACHE_MAX_ENTRIES.",
            .setting = "PINCACHE_MAX_ENTRIES"};
    if (config->max_bytes == PINCACHE_UNLIMITED)
        return (struct pc_advice){}; /* the program has called pincache_evict() */
    return (struct pc_advice){
        .text = "Regions were evicted before their reuse. Raise PINCACHE_MAX_BYTES.",
        .setting = "PINCACHE_MAX_BYTES"};
}

static struct pc_advice get_monitor_advice(const struct pincache_config *config)
{
    if (!config->use_hooks || !config->use_kernel_cache)
        return (struct pc_advice){
            .text = "No monitor watches the buffers, so they cannot be cached. Turn on "
                    "PINCACHE_USE_HOOKS and PINCACHE_USE_KERNEL_CACHE.",
            .setting = config->use_hooks ? "PINCACHE_USE_KERNEL_CACHE" : "PINCACHE_USE_HOOKS",
            .value = "on"};
    return (struct pc_advice){
        .text = "No monitor can watch the buffers, so they cannot be cached. Allow userfaultfd, "
                "which PINCACHE_USE_KERNEL_CACHE needs; pincache-info shows which monitors work."};
}

bool pc_is_malloc_tuned(void)
{
    const char *mmap_max = getenv("MALLOC_MMAP_MAX_");

    return mmap_max && strcmp(mmap_max, "0") == 0 && getenv("MALLOC_TRIM_THRESHOLD_");
}

static struct pc_advice get_unmap_advice(bool is_malloc_tuned)
{
    if (is_malloc_tuned)
        return (struct pc_advice){.text = "Buffers were unmapped between uses. Reuse them."};
    return (struct pc_advice){
        .text = "Buffers were unmapped between uses. Reuse them, or make glibc keep freed memory "
                "with MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_=-1.",
        .setting = "MALLOC_MMAP_MAX_",
        .value = "0"};
}

/* A larger page size helps only if one page has several buffers, and the limit has room for it. */
static struct pc_advice get_single_use_advice(const struct pincache_config *config,
                                              const struct pincache_stats *stats)
{
    if (stats->hits > stats->misses)
        return (struct pc_advice){}; /* the first use of a buffer always misses */
    if (config->page_size >= LARGE_PAGE_SIZE ||
        stats->miss_bytes / stats->misses > LARGE_PAGE_SIZE / 8 ||
        !pc_can_pin_pages(LARGE_PAGE_SIZE))
        return (struct pc_advice){.text = "Most buffers were used only once or twice. Reuse them."};
    return (struct pc_advice){
        .text = "Most buffers were used only once or twice. Reuse them, or set "
                "PINCACHE_PAGE_SIZE=2M, which also pins the adjacent memory and exposes it to the "
                "same peers.",
        .setting = "PINCACHE_PAGE_SIZE",
        .value = "2M"};
}

/* Returns the average time of pinning and unpinning one of the application's buffers. */
static double get_miss_cost_ns(const struct pincache_stats *stats)
{
    return (double)(stats->pin_ns - stats->pool_pin_ns + stats->unpin_ns) /
           (double)MAX(stats->pins - stats->pool_pins, 1);
}

struct pc_advice pc_get_advice(const struct pincache_config *config,
                               const struct pincache_stats *stats, bool is_malloc_tuned)
{
    if (stats->misses < MIN_MISS_COUNT)
        return (struct pc_advice){};

    double miss_ns = get_miss_cost_ns(stats);
    double failure_ns = config->pinning_is_optional
                            ? 0
                            : (double)stats->miss_bytes / (double)stats->misses / COPY_RATE;
    /* The counters are not read atomically, so each subtraction is clamped at 0. */
    uint64_t cached_count = stats->misses - MIN(stats->uncached, stats->misses);
    uint64_t setting_evictions = stats->evictions - MIN(stats->limit_evictions, stats->evictions);
    /* Regions that were neither evicted nor invalidated: still cached, merged or flushed. */
    uint64_t remaining_count =
        cached_count - MIN(stats->evictions + stats->invalidations, cached_count);
    uint64_t still_cached_count = MIN(remaining_count, stats->regions);
    const struct {
        uint64_t miss_count;
        double cost_ns; /* of each of those misses */
        struct pc_advice advice;
    } causes[] = {
        {stats->limit_evictions, miss_ns, get_limit_advice()},
        {stats->uncached_limit, failure_ns, get_limit_advice()},
        {stats->uncached_denied,
         failure_ns,
         {.text = "The system denies pinning. Raise `ulimit -l` if it is 0, and check the "
                  "container's seccomp profile; pincache-info shows whether pinning works."}},
        {stats->uncached_unmonitored, miss_ns, get_monitor_advice(config)},
        {stats->uncached_shared + stats->uncached_file + stats->uncached_device,
         miss_ns,
         {.text = "The buffers are device memory, or shared mappings or files whose changes cannot "
                  "be detected, as on a network file system. Use other memory, or "
                  "pincache_acquire_kept()."}},
        {stats->uncached_dropped,
         miss_ns,
         {.text = "The buffers' pages were dropped by a madvise that bypassed libc. Configure the "
                  "allocator to keep its pages, and leave PINCACHE_USE_HOOKS on."}},
        {stats->uncached_failed,
         failure_ns,
         {.text = "The buffers could not be pinned. Check that they are mapped and, for io_uring, "
                  "writable."}},
        {config->leave_pinned ? 0 : cached_count,
         miss_ns,
         {.text = "Regions are unpinned at their release. Set PINCACHE_LEAVE_PINNED=on, and do not "
                  "set mpi_leave_pinned to 0.",
          .setting = "PINCACHE_LEAVE_PINNED",
          .value = "on"}},
        {setting_evictions, miss_ns, get_eviction_advice(config, stats)},
        {stats->invalidations + stats->uncached_raced, miss_ns, get_unmap_advice(is_malloc_tuned)},
        {still_cached_count, miss_ns, get_single_use_advice(config, stats)},
        {remaining_count - still_cached_count,
         miss_ns,
         {.text = "Regions were replaced by larger ones, flushed, revoked or unpinned for a fork. "
                  "Acquire a whole buffer once before using its parts, and start programs with "
                  "posix_spawn()."}},
    };
    struct pc_advice best = {};

    for (size_t i = 0; i < countof(causes); i++) {
        uint64_t saved_ns = (uint64_t)((double)causes[i].miss_count * causes[i].cost_ns);

        if (causes[i].advice.text && saved_ns > best.saved_ns) {
            best = causes[i].advice;
            best.saved_ns = saved_ns;
        }
    }
    return best.saved_ns >= MAX(MIN_SAVED_NS, stats->elapsed_ns / ELAPSED_TIME_DIVISOR)
               ? best
               : (struct pc_advice){};
}
