#include "rcache/startup.h"

#include "rcache/fork.h"
#include "rcache/reporter.h"
#include "rcache/thread_counters.h"
#include "rcache/unpin_thread.h"
#include "util/cancellation.h"
#include "util/thread.h"

#include <errno.h>
#include <string.h>

/*
 * The parent's other threads may have been changing any structure at the fork, so no inherited
 * entry is read or unpinned. Nothing is allocated or started, since the child may only be closing.
 */
static void reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pincache *cache;

    pc_slabs_reset_after_fork();
    pc_counters_reset_after_fork();
    pc_unpin_thread_reset_after_fork();
    pc_discard_deferred_releases();
    pc_reporters_reset_after_fork();
    SLIST_FOREACH (cache, &pc_open_caches, link) {
        pc_cache_reset(cache);
        pc_lookup_clear_table(&cache->lookup_table);
        pc_counters_clear(cache->head.hit_counter_offset, PC_SLAB_RESERVED_COUNTERS);
    }
}

int pc_init_shared_state(void)
{
    static const struct pc_process_callbacks callbacks = {
        .reset_after_fork = reset_after_fork, .schedule_dispatch = pc_unpin_thread_wake};

    if (pc_process_init() < 0)
        return -ENOMEM;
    pc_monitor_set_process_callbacks(&callbacks);
    pc_counters_init();
    pc_fork_init();
    return 0;
}

static void warn_if_unmonitored(const struct pincache *cache, unsigned active_backends)
{
    static bool has_warned; /* guarded by pc_process->startup_mutex */

    if (active_backends || !pc_cache_is_monitored(cache) || !cache->config.leave_pinned ||
        has_warned)
        return;
    has_warned = true;
    pincache_warn("no monitor can watch this process's memory, so nothing is cached. "
                  "Either the hooks or userfaultfd is needed, and neither works under valgrind; "
                  "run pincache-info to see why they are unavailable");
}

/* Returns whether the thread runs. The cache also works without it, so a failure only warns. */
static bool start_unpin_thread(void)
{
    static bool has_warned; /* guarded by pc_process->startup_mutex */
    int ret = pc_unpin_thread_start();

    if (ret < 0 && !has_warned)
        pincache_warn("cannot start the thread that unpins freed memory (%s), so such memory stays "
                      "pinned until the next miss. %s",
                      strerror(-ret), pc_get_thread_failure_advice());
    has_warned |= ret < 0;
    return ret == 0;
}

/* The caller holds pc_process->startup_mutex. */
static void start_services(struct pincache *cache)
{
    unsigned backend_mask = (cache->config.use_hooks ? PINCACHE_MONITOR_HOOKS : 0) |
                            (cache->config.use_kernel_cache ? PINCACHE_MONITOR_USERFAULTFD : 0);
    bool has_unpin_thread = pc_cache_allows_background_unpin(cache) && start_unpin_thread();

    pc_monitor_add_subscriber(&cache->subscriber, pc_cache_is_monitored(cache) ? backend_mask : 0);
    pc_cache_lock(cache);
    unsigned active_backends = pc_monitor_get_active_backends(&cache->subscriber);
    cache->has_unpin_thread = has_unpin_thread;
    /* Pairs with the load in acquire_region(), in acquire.c. */
    PC_STORE_RELEASE(cache->is_started, true);
    pc_cache_unlock(cache);
    warn_if_unmonitored(cache, active_backends);
}

void pc_start_cache(struct pincache *cache)
{
    PC_DISABLE_CANCELLATION();

    pthread_mutex_lock(&pc_process->startup_mutex);
    if (!cache->is_started)
        start_services(cache);
    pthread_mutex_unlock(&pc_process->startup_mutex);
}

void pc_stop_cache(struct pincache *cache)
{
    if (!cache->is_started)
        return;
    pthread_mutex_lock(&pc_process->startup_mutex);
    if (cache->has_unpin_thread)
        pc_unpin_thread_stop();
    pc_monitor_remove_subscriber(&cache->subscriber);
    pthread_mutex_unlock(&pc_process->startup_mutex);
}
