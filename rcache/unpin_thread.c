#include "rcache/unpin_thread.h"

#include "rcache/unpin.h"
#include "util/futex.h"
#include "util/thread.h"

#include <stdlib.h>

/*
 * The delay between a wake-up and the work. It limits the rate of wake-ups in an application that
 * frees buffers often, whose next miss collects the invalidated regions anyway.
 */
constexpr long WORK_DELAY_NS = 10'000'000;

/* Futex words. */
static uint32_t has_work, skips_delay;

static bool is_stopping, is_process_exiting;

/* From pc_unpin_thread_take_batch(). */
static struct pc_unpin_batch pending_batch PC_GUARDED_BY(PC_PROCESS_LOCK) =
    STAILQ_HEAD_INITIALIZER(pending_batch);

/* Guarded by pc_process->startup_mutex. */
static pthread_t thread;
static unsigned cache_count;

void pc_unpin_thread_wake(void)
{
    /*
     * Both accesses pair with the store of 0 in run_thread(): either the thread has yet to clear
     * the word, and will then see the caller's work, or this call wakes it again.
     */
    if (!__atomic_load_n(&has_work, __ATOMIC_SEQ_CST) &&
        !__atomic_exchange_n(&has_work, 1, __ATOMIC_SEQ_CST))
        pc_futex_wake(&has_work);
}

static void wake_without_delay(void)
{
    /* Pairs with the exchange in run_thread(). */
    __atomic_store_n(&skips_delay, 1, __ATOMIC_SEQ_CST);
    pc_futex_wake(&skips_delay);
    pc_unpin_thread_wake();
}

bool pc_unpin_thread_may_unpin(void)
{
    return !PC_LOAD_RELAXED(is_process_exiting);
}

void pc_unpin_thread_take_batch(struct pc_unpin_batch *batch)
{
    if (STAILQ_EMPTY(batch))
        return;
    STAILQ_CONCAT(&pending_batch, batch);
    wake_without_delay();
}

void pc_init_malloc_arena(void)
{
    void *volatile block = malloc(1);

    free(block);
}

static void unpin_invalidated_regions(void)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);
    struct pincache *cache;

    /* The first registration is slow, so it should not happen under the lock. */
    pc_counters_register_membarrier();
    pc_lock_caches();
    STAILQ_CONCAT(&batch, &pending_batch);
    SLIST_FOREACH (cache, &pc_open_caches, link)
        if (pc_cache_allows_background_unpin(cache) && pc_unpin_thread_may_unpin())
            pc_collect_invalidated(cache, &batch);
    pc_unlock_caches();
    pc_unpin_entries(&batch);
}

static void run_thread(void *)
{
    for (;;) {
        while (!PC_LOAD_RELAXED(has_work))
            pc_futex_wait(&has_work, 0, 0);
        pc_futex_wait(&skips_delay, 0, WORK_DELAY_NS);
        /* Pairs with the store in wake_without_delay(). */
        (void)__atomic_exchange_n(&skips_delay, 0, __ATOMIC_SEQ_CST);
        /* Pairs with the accesses in pc_unpin_thread_wake(). */
        __atomic_store_n(&has_work, 0, __ATOMIC_SEQ_CST);
        /* Pairs with the store in pc_unpin_thread_stop(). */
        if (__atomic_load_n(&is_stopping, __ATOMIC_SEQ_CST))
            return;
        unpin_invalidated_regions();
    }
}

/* After the exit handlers, the registrar's library may be finalized, so `unpin` must not run. */
static void disable_unpin_at_exit(void)
{
    PC_STORE_RELAXED(is_process_exiting, true);
}

int pc_unpin_thread_start(void)
{
    static bool has_exit_handler;
    int ret = 0;

    if (!has_exit_handler)
        has_exit_handler = atexit(disable_unpin_at_exit) == 0;
    if (!cache_count) {
        PC_STORE_RELAXED(is_stopping, false);
        ret = pincache_start_thread("pincache-unpin", pc_init_malloc_arena, run_thread, nullptr,
                                    &thread);
    }
    cache_count += ret == 0;
    return ret;
}

void pc_unpin_thread_stop(void)
{
    assert(cache_count > 0);
    if (--cache_count)
        return;
    /* Pairs with the load in run_thread(). */
    __atomic_store_n(&is_stopping, true, __ATOMIC_SEQ_CST);
    wake_without_delay();
    pthread_join(thread, nullptr);
}

void pc_unpin_thread_reset_after_fork(void)
{
    cache_count = 0;
    has_work = 0;
    STAILQ_INIT(&pending_batch);
}
