/* Compares pools with malloc: the median time of one take and release, in nanoseconds. */
#include <pincache/pool.h>

#include "tests/support/clock.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static constexpr int SAMPLE_COUNT = 9;
static constexpr size_t PAIR_COUNT = 2000000; /* take and release pairs per sample and thread */
static constexpr size_t MAX_BATCH_SIZE = 10000;
static constexpr size_t BUFFER_SIZE = 2048;

struct workload {
    struct pincache_pool *pool; /* if nullptr, malloc is measured */
    size_t batch_size;          /* the number of buffers that are taken before any is released */
};

static void *run_workload(void *argument)
{
    const struct workload *workload = argument;
    struct pincache_buffer *buffers[MAX_BATCH_SIZE];

    for (size_t pair_count = 0; pair_count < PAIR_COUNT; pair_count += workload->batch_size) {
        for (size_t i = 0; i < workload->batch_size; i++)
            if (workload->pool ? pincache_pool_take(workload->pool, &buffers[i])
                               : !(buffers[i] = malloc(BUFFER_SIZE)))
                exit(1);
        for (size_t i = 0; i < workload->batch_size; i++)
            if (workload->pool)
                pincache_pool_release(workload->pool, buffers[i]);
            else
                free(buffers[i]);
    }
    return nullptr;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double measure_median_ns(struct workload workload, int thread_count)
{
    double times_ns[SAMPLE_COUNT];
    pthread_t second_thread;

    for (int sample = 0; sample < SAMPLE_COUNT; sample++) {
        double start = get_time_seconds();

        if (thread_count == 2)
            pthread_create(&second_thread, nullptr, run_workload, &workload);
        run_workload(&workload);
        if (thread_count == 2)
            pthread_join(second_thread, nullptr);
        times_ns[sample] = (get_time_seconds() - start) * 1e9;
    }
    qsort(times_ns, SAMPLE_COUNT, sizeof(*times_ns), compare_doubles);
    return times_ns[SAMPLE_COUNT / 2] / PAIR_COUNT;
}

static double measure_pool_ns(size_t batch_size, int thread_count, unsigned flags)
{
    struct pincache_pool_config config = {
        .buffer_size = BUFFER_SIZE, .slab_buffers = 1024, .max_buffers = 1 << 20, .flags = flags};
    struct workload workload = {.batch_size = batch_size};
    double median_ns;

    if (pincache_pool_create(&config, &workload.pool) < 0)
        exit(1);
    median_ns = measure_median_ns(workload, thread_count);
    pincache_pool_destroy(workload.pool);
    return median_ns;
}

int main(void)
{
    puts("| Held at once | Threads | Pool | Serial pool | malloc |\n| --- | --- | --- | --- | --- "
         "|");
    printf("| 1 | 2 | %.1f | | %.1f |\n", measure_pool_ns(1, 2, 0),
           measure_median_ns((struct workload){nullptr, 1}, 2));
    for (size_t batch_size = 1; batch_size <= MAX_BATCH_SIZE; batch_size *= 100)
        printf("| %zu | 1 | %.1f | %.1f | %.1f |\n", batch_size, measure_pool_ns(batch_size, 1, 0),
               measure_pool_ns(batch_size, 1, PINCACHE_POOL_SERIAL),
               measure_median_ns((struct workload){nullptr, batch_size}, 1));
    return 0;
}
