#include "rcache/pin.h"

#include "rcache/evict.h"
#include "rcache/unpin.h"
#include "util/exhaustion.h"
#include "util/futex.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

/* Each of the first retries evicts one region. Each later one evicts twice as many as the last. */
constexpr unsigned SINGLE_EVICTION_RETRIES = 8;
constexpr unsigned MAX_DOUBLINGS = 20;

/* Enough to evict a full cache. Further retries would only evict what other threads add. */
constexpr unsigned MAX_RETRIES = 256;

/* Limits the waiting for other threads' unpins. */
constexpr unsigned MAX_WAITS = 20000;

/* Whether `error` means the locked-memory limit, which all caches of the process share. */
static bool is_shared_limit(int error)
{
    return error == -ENOMEM || error == -EAGAIN;
}

/* Whether unpinning regions of `other` is permitted and can cure `error` in `cache`. */
static bool can_reclaim_from(const struct pincache *other, const struct pincache *cache, int error)
{
    return other == cache || (is_shared_limit(error) && pc_cache_allows_background_unpin(other));
}

static void evict_for_limit(struct pincache *cache, size_t max_count, struct pc_unpin_batch *batch)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    size_t count = pc_evict_regions(cache, max_count, batch);

    cache->stats.evictions += count;
    cache->stats.limit_evictions += count;
}

enum reclaim_result : uint8_t {
    RECLAIM_DONE,    /* this thread has unpinned a region */
    RECLAIM_PENDING, /* it has not, but another thread is unpinning one */
    RECLAIM_NOTHING
};

/* Unpins invalidated regions, or else up to `max_count` idle ones, preferably of `cache`. */
static enum reclaim_result reclaim_regions(struct pincache *cache, int error, size_t max_count)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);
    struct pincache *other;
    bool has_pending_unpin = false;

    pc_lock_caches();
    SLIST_FOREACH (other, &pc_open_caches, link) {
        if (can_reclaim_from(other, cache, error)) {
            has_pending_unpin |= pc_has_pending_unpin(other);
            pc_collect_invalidated(other, &batch);
        }
    }
    if (STAILQ_EMPTY(&batch))
        evict_for_limit(cache, max_count, &batch);
    SLIST_FOREACH (other, &pc_open_caches, link)
        if (STAILQ_EMPTY(&batch) && other != cache && can_reclaim_from(other, cache, error))
            evict_for_limit(other, max_count, &batch);
    pc_unlock_caches();
    if (STAILQ_EMPTY(&batch))
        return has_pending_unpin ? RECLAIM_PENDING : RECLAIM_NOTHING;
    pc_unpin_entries(&batch);
    return RECLAIM_DONE;
}

struct process_totals {
    uint64_t unpins, pinned_bytes;
};

static struct process_totals sum_open_caches(void)
{
    struct process_totals totals = {};
    const struct pincache *cache;

    pc_lock_caches();
    SLIST_FOREACH (cache, &pc_open_caches, link) {
        totals.unpins += cache->stats.unpins;
        totals.pinned_bytes += cache->stats.pinned_bytes;
    }
    pc_unlock_caches();
    return totals;
}

bool pc_exceeds_memlock_limit(const struct pincache *cache, size_t length)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    PC_RAW_SYSCALL(SYS_prlimit64, 0, RLIMIT_MEMLOCK, 0, (long)&limit);
    /* CAP_IPC_LOCK and some registrars are exempt, which shows once they have pinned more. */
    return length > limit.rlim_cur && cache->stats.peak_pinned_bytes <= limit.rlim_cur;
}

/* Whether `error` is the locked-memory limit, and no eviction can make room for `length` bytes. */
static bool is_permanent_failure(struct pincache *cache, size_t length, int error)
{
    pc_cache_lock(cache);
    bool is_permanent = is_shared_limit(error) && pc_exceeds_memlock_limit(cache, length);
    pc_cache_unlock(cache);
    return is_permanent;
}

int pc_pin_retry(struct pincache *cache, struct pincache_region *region, int error)
{
    /*
     * The process's unpin count before the latest `pin`. If it has changed, a retry may succeed
     * even though nothing is idle. UINT64_MAX means that it is unknown, which forces a retry.
     */
    uint64_t unpins = UINT64_MAX;

    if (is_permanent_failure(cache, region->length, error))
        return error;
    for (unsigned retries = 0, waits = 0; pc_is_exhaustion_error(error) && retries < MAX_RETRIES;) {
        unsigned doublings = MIN(retries - MIN(retries, SINGLE_EVICTION_RETRIES), MAX_DOUBLINGS);
        enum reclaim_result result = reclaim_regions(cache, error, (size_t)1 << doublings);

        if (result == RECLAIM_DONE) {
            retries++;
        } else if (result == RECLAIM_PENDING && waits < MAX_WAITS) {
            pc_back_off(waits++);
            unpins = UINT64_MAX;
            continue;
        } else if (unpins == sum_open_caches().unpins || waits++ > MAX_WAITS) {
            break;
        }
        unpins = sum_open_caches().unpins;
        error = pc_pin_region(cache, region);
    }
    return error;
}

static int report_memory_limit(size_t length, int error)
{
    unsigned long long pinned_kib = sum_open_caches().pinned_bytes >> 10;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY)
        return pincache_fail(error,
                             "cannot pin %zu KiB, and no region is idle. This process's caches "
                             "have %llu KiB pinned, and `ulimit -l` is unlimited, so the device "
                             "or the machine is out of memory. Release regions sooner, or raise "
                             "the device's or the cgroup's limit",
                             length >> 10, pinned_kib);
    return pincache_fail(error,
                         "cannot pin %zu KiB: out of lockable memory, and %s. The "
                         "locked-memory limit (RLIMIT_MEMLOCK) is %llu KiB, and this process's "
                         "caches have %llu KiB pinned. Raise it with `ulimit -l`, memlock in "
                         "/etc/security/limits.conf, or LimitMEMLOCK= under systemd",
                         length >> 10,
                         length > limit.rlim_cur ? "the request alone exceeds the limit"
                                                 : "no region is idle",
                         (unsigned long long)limit.rlim_cur >> 10, pinned_kib);
}

int pc_pin_report_failure(struct pincache *cache, struct pc_range range, int error,
                          bool has_message, uint64_t *counter)
{
    bool is_denied = pc_is_denial_error(error);

    if (!counter)
        counter = pc_is_exhaustion_error(error) ? &cache->stats.uncached_limit
                  : is_denied                   ? &cache->stats.uncached_denied
                                                : &cache->stats.uncached_failed;
    pc_cache_lock(cache);
    ++*counter;
    pc_cache_unlock(cache);

    if (error > 0)
        return pincache_fail(
            -EINVAL, "registrar->pin returned %d: it must return 0 or a negative errno", error);
    if (is_shared_limit(error))
        return report_memory_limit(range.end - range.start, error);
    if (has_message)
        return error;
    return pincache_fail(error, "the registrar cannot pin %zu bytes at %p: %s%s",
                         range.end - range.start, (void *)range.start, strerror(-error),
                         error == -ENOSPC ? ", and no region is idle. Release regions sooner" : "");
}
