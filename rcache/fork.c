#include "rcache/fork.h"

#include "rcache/evict.h"
#include "rcache/unpin.h"
#include "rcache/unpin_thread.h"
#include "util/futex.h"

/*
 * The forking thread may hold a lock that `unpin` needs. It therefore leaves the calls to the unpin
 * thread, and stops waiting if none of them returns for this long.
 */
constexpr uint64_t UNPIN_TIMEOUT_NS = 500'000'000;

static void evict_idle_regions(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);
    struct pincache *cache;

    SLIST_FOREACH (cache, &pc_open_caches, link) {
        if (cache->has_unpin_thread && pc_unpin_thread_may_unpin()) {
            pc_collect_invalidated(cache, &batch);
            pc_evict_regions(cache, SIZE_MAX, &batch);
            cache->fork_unpin_sequence = cache->unpin_sequence;
        }
    }
    pc_unpin_thread_take_batch(&batch);
}

/* Counts the unfinished unpins that were queued up to the latest evict_idle_regions(). */
static uint64_t count_pending_unpins(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    uint64_t count = 0;
    struct pincache *cache;

    SLIST_FOREACH (cache, &pc_open_caches, link) {
        if (!pc_has_pending_unpin(cache))
            continue;

        uint64_t sequence = TAILQ_FIRST(&cache->lists[PC_ENTRY_DEREGISTERING])->unpin_sequence;
        if (sequence < cache->fork_unpin_sequence)
            count += cache->fork_unpin_sequence - sequence;
    }
    return count;
}

/* A signal handler may call fork(), so this takes the lock as a memory hook does. */
static void unpin_before_fork(void)
{
    uint64_t previous_count = UINT64_MAX, deadline = 0;

    /* A child that has not called a cache yet has only its parent's regions. */
    if (!(pc_monitor_get_status() & PC_STATUS_READY))
        return;
    for (unsigned attempt = 0; pc_try_lock_caches(); attempt++) {
        if (attempt == 0)
            evict_idle_regions();
        uint64_t count = count_pending_unpins();
        pc_unlock_caches();

        if (count < previous_count)
            deadline = pc_get_time_ns() + UNPIN_TIMEOUT_NS;
        if (!count || pc_get_time_ns() > deadline)
            return;
        previous_count = count;
        pc_back_off(attempt);
    }
}

static void register_fork_handler(void)
{
    pthread_atfork(unpin_before_fork, nullptr, nullptr);
}

void pc_fork_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, register_fork_handler);
}
