/* Declarations that the cache benchmark's driver, workloads and timing code share. */
#ifndef TESTS_BENCH_CACHE_H
#define TESTS_BENCH_CACHE_H

#include "tests/cache_adapters/caches.h"
#include "tests/support/clock.h"
#include "tests/support/memory.h"

#include <stdatomic.h>

static constexpr size_t PAGE_BYTES = 4096;

/* One measurement of one row on one cache. Each runs in its own process. */
struct trial {
    const char *cache_name;
    struct cache cache;
    size_t size;    /* row->size */
    double seconds; /* how long to measure */
};

struct row {
    const char *name;
    const char *description;
    const char *unit;
    double (*measure)(struct trial *trial); /* lower is better */
    size_t size;
    double target_ratio;    /* minimum of the other cache's result / pincache's; 0 for none */
    double target_maximum;  /* maximum of pincache's result; 0 for none */
    bool compares_with_ucx; /* target_ratio refers to UCX, not to the best other cache */
    bool has_mca_target;    /* the MCA component must beat UCX, and grdma by a factor of 5 */
};

/* The last row has a name of nullptr. */
extern const struct row rows[];

/* Counts the registrar's calls. The counts are exact only while a single thread misses. */
extern struct registrar_counters {
    _Atomic size_t pins, unpins, bytes;
} registrar_counters;

/* If `condition` is false, prints "expected `description`" and exits the process. */
void assert_true(bool condition, const char *description);

/* Opens trial->cache with a registrar that only counts. A `max_entries` of 0 means no limit. */
void open_trial_cache(struct trial *trial, size_t max_entries, bool is_multithreaded);

void *allocate_array(size_t count, size_t size);

/*
 * Returns `count` ranges of one new mapping, in address order. Gaps of 1 to 8 pages keep their
 * regions from merging.
 */
struct request *map_spaced_ranges(size_t count, size_t length);

/* These use a fixed seed, so every run and every cache gets the same sequence. */
size_t get_random_below(size_t bound);
void shuffle_requests(struct request *requests, size_t count);

void acquire_and_release(struct trial *trial, const struct request *requests, size_t count,
                         size_t round_count);

/* What to time. One call of run_step() performs `repeat_count` * `operation_count` operations. */
struct workload {
    struct trial *trial;
    void (*run_step)(const struct workload *workload, size_t repeat_count);
    const struct request *requests;
    size_t operation_count;
};

/* Returns the nanoseconds per operation, after one warm-up step. */
double time_workload(const struct workload *workload);

/*
 * Runs each workload in its own thread. Returns the nanoseconds per operation, as elapsed time
 * multiplied by the number of processors that the threads can occupy.
 */
double time_threads(const struct workload *workloads, size_t count);

/* Binds this thread to its allowed processor number `index`, modulo their count. */
void bind_to_processor(size_t index);

#endif
