#include "rcache/worker.h"

#include "rcache/miss.h"
#include "rcache/unpin_thread.h"
#include "rcache/validate.h"
#include "util/cancellation.h"
#include "util/futex.h"
#include "util/thread.h"

#include <pincache/mover.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

constexpr size_t MAX_WAITING_REQUESTS = 65536;

/* The time between two rounds of validation is the larger of this and a multiple of a round's. */
constexpr uint64_t MIN_POLL_INTERVAL_NS = 50'000'000;
constexpr uint64_t POLL_INTERVAL_FACTOR = 100;

struct prefetch {
    struct pincache_request request;
    STAILQ_ENTRY(prefetch) link;
};

struct pc_worker {
    struct pincache *cache;

    pthread_mutex_t mutex; /* guards the other members; precedes the process lock */
    pthread_t thread;
    bool is_running, is_stopping;
    STAILQ_HEAD(, prefetch) prefetches;
    size_t prefetch_count;
    struct pc_publication_list publications;
    size_t publication_count;
};

/* The caller holds worker->mutex, which this releases during the acquire. */
static void run_prefetch(struct pc_worker *worker)
{
    struct prefetch *prefetch = STAILQ_FIRST(&worker->prefetches);
    struct pincache_region *region;

    STAILQ_REMOVE_HEAD(&worker->prefetches, link);
    worker->prefetch_count--;
    bool is_discarded = worker->is_stopping || !pc_unpin_thread_may_unpin();
    pthread_mutex_unlock(&worker->mutex);
    if (!is_discarded && pincache_acquire_request(worker->cache, &prefetch->request, &region) == 0)
        pincache_release(worker->cache, region);
    free(prefetch);
    pthread_mutex_lock(&worker->mutex);
}

/* The caller holds worker->mutex, which this releases between two publications. */
static void poll_publications(struct pc_worker *worker)
{
    for (size_t count = worker->publication_count; count && worker->publication_count; count--) {
        struct pincache_publication *publication = TAILQ_FIRST(&worker->publications);

        TAILQ_REMOVE(&worker->publications, publication, worker_link);
        TAILQ_INSERT_TAIL(&worker->publications, publication, worker_link);
        (void)pc_validate_whole_region(worker->cache, publication->region);
        pthread_mutex_unlock(&worker->mutex);
        pthread_mutex_lock(&worker->mutex);
    }
}

/* Returns the processor time, since the elapsed time of a round also depends on the load. */
static uint64_t get_thread_time_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1'000'000'000 + (uint64_t)time.tv_nsec;
}

static void run_thread(void *argument)
{
    struct pc_worker *worker = argument;
    struct pc_publications *publications = &worker->cache->publications;
    uint64_t poll_time_ns = 0;

    pthread_mutex_lock(&worker->mutex);
    while (!worker->is_stopping || worker->prefetch_count) {
        /* Pairs with the increment in pc_publications_wake_worker(). */
        uint32_t wake_count = __atomic_load_n(&publications->wake_count, __ATOMIC_SEQ_CST);

        if (PC_LOAD_RELAXED(publications->is_event_fd_outdated)) {
            pc_cache_lock(worker->cache);
            pc_publications_update_descriptor(publications);
            pc_cache_unlock(worker->cache);
        } else if (worker->publication_count && pc_get_time_ns() >= poll_time_ns) {
            uint64_t start_ns = get_thread_time_ns();

            poll_publications(worker);
            poll_time_ns =
                pc_get_time_ns() +
                MAX(MIN_POLL_INTERVAL_NS, (get_thread_time_ns() - start_ns) * POLL_INTERVAL_FACTOR);
        } else if (worker->prefetch_count) {
            run_prefetch(worker);
        } else {
            long timeout_ns = worker->publication_count ? (long)MIN_POLL_INTERVAL_NS : 0;

            pthread_mutex_unlock(&worker->mutex);
            pc_futex_wait(&publications->wake_count, wake_count, timeout_ns);
            pthread_mutex_lock(&worker->mutex);
        }
    }
    pthread_mutex_unlock(&worker->mutex);
}

/* Starts or wakes the thread. The caller holds worker->mutex. */
[[nodiscard]] static int wake_thread(struct pc_worker *worker)
{
    if (worker->is_running) {
        pc_publications_wake_worker(&worker->cache->publications);
        return 0;
    }
    int ret =
        pincache_start_thread("pincache-worker", nullptr, run_thread, worker, &worker->thread);

    worker->is_running = ret == 0;
    return ret < 0 ? pincache_fail(ret, "cannot start the cache's worker thread: %s. %s",
                                   strerror(-ret), pc_get_thread_failure_advice())
                   : 0;
}

static struct pc_worker *find_worker(struct pincache *cache)
{
    /* Pairs with the compare-exchange in get_worker(). */
    return PC_LOAD_ACQUIRE(cache->worker);
}

/* Returns nullptr if there is no memory. */
static struct pc_worker *get_worker(struct pincache *cache)
{
    struct pc_worker *worker = find_worker(cache), *other = nullptr;

    if (worker || !(worker = malloc(sizeof(*worker))))
        return worker;
    *worker = (struct pc_worker){.cache = cache,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                                 .prefetches = STAILQ_HEAD_INITIALIZER(worker->prefetches),
                                 .publications = TAILQ_HEAD_INITIALIZER(worker->publications)};
    /* Pairs with the load in find_worker(), and with another thread's compare-exchange. */
    if (__atomic_compare_exchange_n(&cache->worker, &other, worker, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE))
        return worker;
    free(worker);
    return other;
}

int pc_worker_start(struct pincache *cache)
{
    struct pc_worker *worker = get_worker(cache);

    if (!worker)
        return pc_report_metadata_exhaustion();
    pthread_mutex_lock(&worker->mutex);
    int ret = worker->is_running ? 0 : wake_thread(worker);
    pthread_mutex_unlock(&worker->mutex);
    return ret;
}

int pc_worker_add_publication(struct pincache *cache, struct pincache_publication *publication)
{
    struct pc_worker *worker = get_worker(cache);

    if (!worker)
        return pc_report_metadata_exhaustion();
    pthread_mutex_lock(&worker->mutex);
    int ret = worker->publication_count && worker->is_running ? 0 : wake_thread(worker);
    if (ret == 0) {
        TAILQ_INSERT_TAIL(&worker->publications, publication, worker_link);
        worker->publication_count++;
        publication->is_polled = true;
    }
    pthread_mutex_unlock(&worker->mutex);
    return ret;
}

void pc_worker_remove_publication(struct pincache *cache, struct pincache_publication *publication)
{
    struct pc_worker *worker = find_worker(cache);

    if (!publication->is_polled)
        return;
    pthread_mutex_lock(&worker->mutex);
    TAILQ_REMOVE(&worker->publications, publication, worker_link);
    worker->publication_count--;
    pthread_mutex_unlock(&worker->mutex);
}

/* Copies `source` to `out`, and returns the errors that can be found before the acquire. */
[[nodiscard]] static int import_prefetch(const struct pincache *cache,
                                         const struct pincache_request *source,
                                         struct pincache_request *out)
{
    struct pc_request request = {};
    int ret = pc_import_request(source, &(struct pc_attributes){}, &request);

    if (ret < 0 || (ret = pc_check_request(&request)) < 0)
        return ret;
    *out = request.arguments;
    out->size = sizeof(*out);
    if (out->mode != PINCACHE_MODE_ACQUIRE && out->mode != PINCACHE_MODE_KEPT)
        return pincache_fail(-EINVAL,
                             "request->mode (%u) caches nothing: prefetch with "
                             "PINCACHE_MODE_ACQUIRE or PINCACHE_MODE_KEPT",
                             out->mode);
    if (out->memory_type == PINCACHE_MEMORY_DMABUF)
        return pincache_fail(
            -EOPNOTSUPP,
            "cannot prefetch request->dmabuf_fd (%d), which could be closed before "
            "it is pinned: call pincache_acquire_request() instead",
            out->dmabuf_fd);
    if (!pc_cache_allows_background_unpin(cache))
        return pincache_fail(
            -EOPNOTSUPP,
            "cannot prefetch, because a miss may evict and registrar->flags (0x%x) "
            "has PINCACHE_UNPIN_IN_CALLS: acquire on a thread of your own instead",
            cache->registrar.flags);
    return 0;
}

int pincache_prefetch(struct pincache *cache, const struct pincache_request *request)
{
    struct pincache_request arguments;
    int ret = pc_monitor_enter();

    if (ret < 0 || (ret = import_prefetch(cache, request, &arguments)) < 0)
        return ret;
    struct pc_worker *worker = get_worker(cache);
    struct prefetch *prefetch = worker ? malloc(sizeof(*prefetch)) : nullptr;
    if (!prefetch)
        return pc_report_metadata_exhaustion();
    prefetch->request = arguments;

    pthread_mutex_lock(&worker->mutex);
    if (worker->prefetch_count == MAX_WAITING_REQUESTS)
        ret = pincache_fail(-EAGAIN, "%zu prefetches are waiting already: try again later",
                            MAX_WAITING_REQUESTS);
    else if (!worker->prefetch_count)
        ret = wake_thread(worker);
    if (ret == 0) {
        STAILQ_INSERT_TAIL(&worker->prefetches, prefetch, link);
        worker->prefetch_count++;
        prefetch = nullptr;
    }
    pthread_mutex_unlock(&worker->mutex);
    free(prefetch);
    return ret;
}

void pc_worker_stop(struct pincache *cache)
{
    PC_DISABLE_CANCELLATION();
    struct pc_worker *worker = find_worker(cache);

    if (!worker || !worker->is_running)
        return;
    pthread_mutex_lock(&worker->mutex);
    worker->is_stopping = true;
    (void)wake_thread(worker);
    pthread_mutex_unlock(&worker->mutex);
    pthread_join(worker->thread, nullptr);
    worker->is_running = worker->is_stopping = false;
}

void pc_worker_resume(struct pincache *cache)
{
    if (find_worker(cache) && pc_worker_start(cache) < 0)
        pincache_warn("invalidations of published regions may not be reported: %s",
                      pincache_last_error());
}

void pc_worker_destroy(struct pincache *cache)
{
    free(find_worker(cache));
}
