#include "monitor/cuda/poller.h"

#include "util/clock.h"
#include "util/futex.h"
#include "util/thread.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

static constexpr long MIN_INTERVAL_NS = 50'000'000;
static constexpr long MAX_INTERVAL_NS = 999'000'000;

/* With many segments, the interval grows to this multiple of the time that one poll takes. */
static constexpr long INTERVAL_FACTOR = 100;

static struct poller {
    pthread_mutex_t mutex; /* guards the other members, and precedes the process lock */
    LIST_HEAD(, pc_cuda_claim) claims;
    pthread_t thread;
    pid_t pid;           /* of the process in which the thread runs, or 0 */
    uint32_t wake_count; /* the futex on which it sleeps */
    bool is_stopping, is_exiting;
} poller = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void wake_thread(void)
{
    __atomic_fetch_add(&poller.wake_count, 1, __ATOMIC_RELAXED);
    pc_futex_wake(&poller.wake_count);
}

/* Returns the time until the next poll, or 0 if none is needed. */
static long poll_claims(void)
{
    uint64_t start_ns = pc_get_time_ns();
    struct pc_cuda_claim *claim;

    if (LIST_EMPTY(&poller.claims) || poller.is_exiting)
        return 0;
    LIST_FOREACH (claim, &poller.claims, poller_link)
        pc_cuda_validate_segments(claim, (struct pc_range){0, UINTPTR_MAX});

    long interval_ns = (long)(pc_get_time_ns() - start_ns) * INTERVAL_FACTOR;

    return MIN(MAX(interval_ns, MIN_INTERVAL_NS), MAX_INTERVAL_NS);
}

static void run_thread(void *)
{
    pthread_mutex_lock(&poller.mutex);
    while (!poller.is_stopping) {
        long interval_ns = poll_claims();
        uint32_t wake_count = poller.wake_count;

        pthread_mutex_unlock(&poller.mutex);
        pc_futex_wait(&poller.wake_count, wake_count, interval_ns);
        pthread_mutex_lock(&poller.mutex);
    }
    pthread_mutex_unlock(&poller.mutex);
}

/* It was registered after the driver's own exit handlers, and so runs before them. */
static void disable_polling_at_exit(void)
{
    if (poller.pid != getpid())
        return;
    pthread_mutex_lock(&poller.mutex);
    poller.is_exiting = true;
    pthread_mutex_unlock(&poller.mutex);
}

static int start_thread(void)
{
    static bool has_exit_handler;
    int ret = pincache_start_thread("pincache-cuda", nullptr, run_thread, nullptr, &poller.thread);

    if (ret == 0)
        poller.pid = getpid();
    if (!has_exit_handler)
        has_exit_handler = atexit(disable_polling_at_exit) == 0;
    return ret;
}

int pc_cuda_poller_add_claim(struct pc_cuda_claim *claim)
{
    pthread_mutex_lock(&poller.mutex);

    int ret = poller.pid ? 0 : start_thread();

    if (ret == 0) {
        if (LIST_EMPTY(&poller.claims))
            wake_thread();
        LIST_INSERT_HEAD(&poller.claims, claim, poller_link);
    }
    pthread_mutex_unlock(&poller.mutex);
    return ret;
}

void pc_cuda_poller_remove_claim(struct pc_cuda_claim *claim)
{
    pthread_mutex_lock(&poller.mutex);
    LIST_REMOVE(claim, poller_link);
    pthread_mutex_unlock(&poller.mutex);
}

void pc_cuda_poller_stop(void)
{
    if (!poller.pid)
        return;
    pthread_mutex_lock(&poller.mutex);
    poller.is_stopping = true;
    wake_thread();
    pthread_mutex_unlock(&poller.mutex);
    pthread_join(poller.thread, nullptr);
    poller.is_stopping = false;
    poller.pid = 0;
}

void pc_cuda_poller_reset_after_fork(void)
{
    poller = (struct poller){.mutex = PTHREAD_MUTEX_INITIALIZER};
}
