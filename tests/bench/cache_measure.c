/* Timing, test ranges and the counting registrar for the cache benchmark. */
#include "tests/bench/cache.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct registrar_counters registrar_counters;

void assert_true(bool condition, const char *description)
{
    if (condition)
        return;
    fprintf(stderr, "cache-bench: expected %s\n", description);
    _exit(EXIT_FAILURE);
}

/* A plain load and store: an atomic addition would add its cost to every miss. */
static void add_to_counter(_Atomic size_t *counter, size_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static int count_pin(void *, void *base, size_t length, unsigned, void *handle)
{
    *(void **)handle = base;
    add_to_counter(&registrar_counters.pins, 1);
    add_to_counter(&registrar_counters.bytes, length);
    return 0;
}

static void count_unpin(void *, void *)
{
    add_to_counter(&registrar_counters.unpins, 1);
}

void open_trial_cache(struct trial *trial, size_t max_entries, bool is_multithreaded)
{
    struct cache_setup setup = {
        .registrar = {.handle_size = sizeof(void *), .pin = count_pin, .unpin = count_unpin},
        .max_entries = max_entries,
        .is_multithreaded = is_multithreaded,
    };

    assert_true(load_cache(&trial->cache, trial->cache_name, &setup), "the cache to open");
}

void *allocate_array(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    assert_true(memory, "calloc to succeed");
    return memory;
}

struct request *map_spaced_ranges(size_t count, size_t length)
{
    struct request *requests = allocate_array(count, sizeof(*requests));
    /* Random gaps, because even spacing would be the best case for a hash table. */
    const size_t max_gap_pages = 8;
    char *next = map_pages(count * (length + max_gap_pages * PAGE_BYTES));

    for (size_t i = 0; i < count; i++) {
        requests[i] = (struct request){next, length};
        next += length + (1 + get_random_below(max_gap_pages)) * PAGE_BYTES;
    }
    return requests;
}

size_t get_random_below(size_t bound)
{
    static unsigned short state[3] = {1, 2, 3};

    return (size_t)(erand48(state) * (double)bound);
}

void shuffle_requests(struct request *requests, size_t count)
{
    for (; count > 1; count--) {
        size_t random_index = get_random_below(count);
        struct request last = requests[count - 1];

        requests[count - 1] = requests[random_index];
        requests[random_index] = last;
    }
}

void acquire_and_release(struct trial *trial, const struct request *requests, size_t count,
                         size_t round_count)
{
    assert_true(trial->cache.ops->acquire_and_release_each(trial->cache.instance, requests, count,
                                                           round_count),
                "every acquire to succeed");
}

/*
 * Runs steps until `deadline`, and returns the number of operations. It doubles the step's length
 * until a step takes 100 us, so that reading the clock is negligible.
 */
static double run_until_deadline(const struct workload *workload, double deadline)
{
    double completed_count = 0, before, after = get_time_seconds();
    size_t repeat_count = 1;

    do {
        before = after;
        workload->run_step(workload, repeat_count);
        completed_count += (double)(repeat_count * workload->operation_count);
        after = get_time_seconds();
        if (after - before < 100e-6)
            repeat_count *= 2;
    } while (after < deadline);
    return completed_count;
}

double time_workload(const struct workload *workload)
{
    workload->run_step(workload, 1);
    double start = get_time_seconds();
    double completed_count = run_until_deadline(workload, start + workload->trial->seconds);
    return (get_time_seconds() - start) * 1e9 / completed_count;
}

static cpu_set_t processors;

[[gnu::constructor]] static void find_processors(void)
{
    sched_getaffinity(0, sizeof(processors), &processors);
}

void bind_to_processor(size_t index)
{
    cpu_set_t cpu_set;

    index %= (size_t)CPU_COUNT(&processors);
    CPU_ZERO(&cpu_set);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &processors) && index-- == 0)
            CPU_SET(cpu, &cpu_set);
    sched_setaffinity(0, sizeof(cpu_set), &cpu_set);
}

struct start_barrier {
    pthread_barrier_t barrier;
    double start;
};

struct worker {
    pthread_t thread;
    struct start_barrier *start_barrier;
    const struct workload *workload;
    size_t index;
    double completed_count, end;
};

static void *run_worker(void *arg)
{
    struct worker *worker = arg;
    struct start_barrier *start_barrier = worker->start_barrier;

    bind_to_processor(worker->index);
    worker->workload->run_step(worker->workload, 1);
    /* NOLINTNEXTLINE(bugprone-posix-return): this function does return a negative value. */
    if (pthread_barrier_wait(&start_barrier->barrier) == PTHREAD_BARRIER_SERIAL_THREAD)
        start_barrier->start = get_time_seconds();
    pthread_barrier_wait(&start_barrier->barrier);
    worker->completed_count = run_until_deadline(
        worker->workload, start_barrier->start + worker->workload->trial->seconds);
    worker->end = get_time_seconds();
    pthread_barrier_wait(&start_barrier->barrier);
    return nullptr;
}

double time_threads(const struct workload *workloads, size_t count)
{
    struct worker *workers = allocate_array(count, sizeof(*workers));
    size_t processor_count = (size_t)CPU_COUNT(&processors);
    double completed_count = 0, end = 0;
    struct start_barrier start_barrier;

    pthread_barrier_init(&start_barrier.barrier, nullptr, (unsigned)count);
    for (size_t i = 0; i < count; i++) {
        workers[i] =
            (struct worker){.start_barrier = &start_barrier, .workload = &workloads[i], .index = i};
        assert_true(pthread_create(&workers[i].thread, nullptr, run_worker, &workers[i]) == 0,
                    "pthread_create to succeed");
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(workers[i].thread, nullptr);
        completed_count += workers[i].completed_count;
        end = workers[i].end > end ? workers[i].end : end;
    }
    free(workers);
    return (end - start_barrier.start) * 1e9 *
           (double)(count < processor_count ? count : processor_count) / completed_count;
}
