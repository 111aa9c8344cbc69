/* The cache benchmark's workloads. Each runs in its own process, so none frees its memory. */
#include "tests/bench/cache.h"

#include "tests/bench/memory_kinds.h"
#include "tests/support/resource_usage.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

static constexpr size_t MIB = 1 << 20;

/* The length of a request sequence. A branch predictor cannot learn an order this long. */
static constexpr int SEQUENCE_LENGTH = 65536;

static void acquire_and_release_all(const struct workload *workload, size_t repeat_count)
{
    acquire_and_release(workload->trial, workload->requests, workload->operation_count,
                        repeat_count);
}

/* Maps `count` ranges, inserts them into the cache in random order, and returns them. */
static struct request *create_cached_ranges(struct trial *trial, size_t count, size_t length)
{
    struct request *ranges = map_spaced_ranges(count, length);

    shuffle_requests(ranges, count);
    acquire_and_release(trial, ranges, count, 1);
    return ranges;
}

/* Times `count` workloads, and asserts that they cause no miss. */
static double time_hits(const struct workload *workloads, size_t count)
{
    size_t pins = registrar_counters.pins;
    double ns = count == 1 ? time_workload(workloads) : time_threads(workloads, count);

    assert_true(registrar_counters.pins == pins, "only hits");
    return ns;
}

static double time_random_hits(struct trial *trial, const struct request *ranges, size_t count)
{
    size_t length = count == 1 ? 64 : count > SEQUENCE_LENGTH ? count : SEQUENCE_LENGTH;
    struct request *order = allocate_array(length, sizeof(*order));

    for (size_t i = 0; i < length; i++)
        order[i] = ranges[i % count];
    shuffle_requests(order, length);
    return time_hits(&(struct workload){trial, acquire_and_release_all, order, length}, 1);
}

static double measure_hit(struct trial *trial)
{
    open_trial_cache(trial, 0, false);
    return time_random_hits(trial, create_cached_ranges(trial, trial->size, PAGE_BYTES),
                            trial->size);
}

/*
 * Measures a hit that needs a system call, as it does without hooks. The setting affects only
 * pincache.
 */
static double measure_checked_hit(struct trial *trial)
{
    setenv("PINCACHE_USE_HOOKS", "off", 1);
    return measure_hit(trial);
}

/* `trial->size` is an enum memory_kind. The first miss starts the cache's hooks. */
static double measure_shared_hit(struct trial *trial)
{
    open_trial_cache(trial, 0, false);
    create_cached_ranges(trial, 1, PAGE_BYTES);
    struct request range = {map_memory_kind((enum memory_kind)trial->size, MIB), MIB};

    acquire_and_release(trial, &range, 1, 1);
    return time_random_hits(trial, &range, 1);
}

/* Times hits on subranges of 16 regions, which have `size_count` sizes, each half the previous. */
static double time_hits_inside(struct trial *trial, size_t size_count)
{
    const size_t count = 16, max_length = 64 << 10;
    struct request *subranges = allocate_array(SEQUENCE_LENGTH, sizeof(*subranges));
    struct request *ranges = map_spaced_ranges(count, trial->size);

    for (size_t i = 0; i < count; i++)
        ranges[i].length >>= i % size_count;
    open_trial_cache(trial, 0, false);
    acquire_and_release(trial, ranges, count, 1);
    for (size_t i = 0; i < SEQUENCE_LENGTH; i++) {
        const struct request *range = &ranges[get_random_below(count)];

        subranges[i].address = range->address + get_random_below(range->length - max_length);
        subranges[i].length = 1 + get_random_below(max_length);
    }
    return time_random_hits(trial, subranges, SEQUENCE_LENGTH);
}

static double measure_subrange_hit(struct trial *trial)
{
    return time_hits_inside(trial, 1);
}

static double measure_mixed_subrange_hit(struct trial *trial)
{
    return time_hits_inside(trial, 8);
}

/* Blocks from malloc of one size, which are therefore evenly spaced. */
static double measure_same_size_hit(struct trial *trial)
{
    struct request *blocks = allocate_array(trial->size, sizeof(*blocks));

    open_trial_cache(trial, 0, false);
    for (size_t i = 0; i < trial->size; i++)
        blocks[i] = (struct request){allocate_array(1, 128 << 10), 128 << 10};
    acquire_and_release(trial, blocks, trial->size, 4);
    return time_random_hits(trial, blocks, trial->size);
}

/* Blocks from malloc of 64 bytes to 512 KiB, alternating with blocks that are never acquired. */
static double measure_malloc_hit(struct trial *trial)
{
    struct request *blocks = allocate_array(trial->size, sizeof(*blocks));

    open_trial_cache(trial, 0, false);
    for (size_t i = 0; i < 2 * trial->size; i++) {
        size_t length = (size_t)64 << get_random_below(13);

        length += get_random_below(length);
        blocks[i / 2] = (struct request){allocate_array(1, length), length};
    }
    acquire_and_release(trial, blocks, trial->size, 4);
    return time_random_hits(trial, blocks, trial->size);
}

static void acquire_all_then_release(const struct workload *workload, size_t repeat_count)
{
    const struct cache *cache = &workload->trial->cache;
    void *regions[workload->operation_count];

    while (repeat_count--) {
        assert_true(cache->ops->acquire_each(cache->instance, workload->requests,
                                             workload->operation_count, regions),
                    "every acquire to succeed");
        cache->ops->release_each(cache->instance, regions, workload->operation_count);
    }
}

static double measure_outstanding_hit(struct trial *trial)
{
    open_trial_cache(trial, 0, false);
    return time_hits(&(struct workload){trial, acquire_all_then_release,
                                        create_cached_ranges(trial, trial->size, PAGE_BYTES),
                                        trial->size},
                     1);
}

static double time_threaded_hits(struct trial *trial, size_t region_count)
{
    struct workload *workloads = allocate_array(trial->size, sizeof(*workloads));
    const size_t length = 64;

    open_trial_cache(trial, 0, true);
    const struct request *ranges = create_cached_ranges(trial, region_count, PAGE_BYTES);
    for (size_t i = 0; i < trial->size; i++) {
        struct request *order = allocate_array(length, sizeof(*order));

        for (size_t j = 0; j < length; j++)
            order[j] = ranges[i % region_count];
        workloads[i] = (struct workload){trial, acquire_and_release_all, order, length};
    }
    return time_hits(workloads, trial->size);
}

static double measure_private_thread_hits(struct trial *trial)
{
    return time_threaded_hits(trial, trial->size);
}

static double measure_shared_thread_hits(struct trial *trial)
{
    return time_threaded_hits(trial, 1);
}

/* A ring that passes batches of regions from the acquiring thread to the releasing thread. */
static constexpr int BATCH_SIZE = 256;
static constexpr int BATCH_COUNT = 8;
static struct {
    alignas(128) _Atomic size_t produced_count;
    alignas(128) _Atomic size_t consumed_count;
    alignas(128) void *regions[BATCH_COUNT][BATCH_SIZE];
} batch_ring;

static void *release_batches(void *arg)
{
    const struct cache *cache = arg;

    bind_to_processor(1);
    for (size_t next = 0;; batch_ring.consumed_count = ++next) {
        while (batch_ring.produced_count == next)
            continue;
        cache->ops->release_each(cache->instance, batch_ring.regions[next % BATCH_COUNT],
                                 BATCH_SIZE);
    }
    return nullptr;
}

static void acquire_batches(const struct workload *workload, size_t repeat_count)
{
    const struct cache *cache = &workload->trial->cache;

    for (size_t next = batch_ring.produced_count; repeat_count--;
         batch_ring.produced_count = ++next) {
        while (next - batch_ring.consumed_count == BATCH_COUNT)
            continue;
        assert_true(cache->ops->acquire_each(cache->instance, workload->requests, BATCH_SIZE,
                                             batch_ring.regions[next % BATCH_COUNT]),
                    "every acquire to succeed");
    }
}

static double measure_cross_thread_release(struct trial *trial)
{
    struct workload workload = {trial, acquire_batches, nullptr, BATCH_SIZE};
    pthread_t thread;

    open_trial_cache(trial, 0, true);
    workload.requests = create_cached_ranges(trial, BATCH_SIZE, PAGE_BYTES);
    assert_true(pthread_create(&thread, nullptr, release_batches, &trial->cache) == 0,
                "pthread_create to succeed");
    bind_to_processor(0);
    return time_hits(&workload, 1);
}

static void *acquire_first_request(void *arg)
{
    const struct workload *workload = arg;

    acquire_and_release(workload->trial, workload->requests, 1, 1);
    return nullptr;
}

static void acquire_in_new_threads(const struct workload *workload, size_t repeat_count)
{
    pthread_t thread;

    while (repeat_count--) {
        assert_true(pthread_create(&thread, nullptr, acquire_first_request, (void *)workload) == 0,
                    "pthread_create to succeed");
        pthread_join(thread, nullptr);
    }
}

static double measure_thread_churn(struct trial *trial)
{
    open_trial_cache(trial, 0, true);
    bind_to_processor(0);
    return time_hits(&(struct workload){trial, acquire_in_new_threads,
                                        create_cached_ranges(trial, trial->size, PAGE_BYTES), 1},
                     1);
}

static void acquire_each_twice(const struct workload *workload, size_t repeat_count)
{
    while (repeat_count--)
        for (size_t i = 0; i < workload->operation_count; i++)
            acquire_and_release(workload->trial, &workload->requests[i], 1, 2);
}

/* Cycles through four times as many ranges as the cache's entry limit, so each acquire evicts. */
static double time_evictions(struct trial *trial, void (*run_step)(const struct workload *, size_t))
{
    size_t count = 4 * trial->size, pins;
    struct workload workload = {trial, run_step, create_cached_ranges(trial, count, PAGE_BYTES),
                                count};
    double ns = time_workload(&workload);

    pins = registrar_counters.pins;
    acquire_and_release_all(&workload, 1);
    assert_true(registrar_counters.pins - pins == count, "only misses");
    assert_true(registrar_counters.pins - registrar_counters.unpins < 2 * trial->size, "evictions");
    return ns;
}

static double measure_eviction(struct trial *trial)
{
    open_trial_cache(trial, trial->size, false);
    return time_evictions(trial, acquire_and_release_all);
}

static double measure_eviction_with_hit(struct trial *trial)
{
    open_trial_cache(trial, trial->size, false);
    return time_evictions(trial, acquire_each_twice);
}

static void *acquire_then_spin(void *arg)
{
    bind_to_processor(1);
    acquire_first_request(arg);
    acquire_first_request(arg);
    batch_ring.produced_count = 1;
    for (;;)
        continue;
    return nullptr;
}

static double measure_eviction_with_busy_thread(struct trial *trial)
{
    static struct workload workload;
    pthread_t thread;

    open_trial_cache(trial, trial->size, true);
    workload = (struct workload){.trial = trial, .requests = map_spaced_ranges(1, PAGE_BYTES)};
    assert_true(pthread_create(&thread, nullptr, acquire_then_spin, &workload) == 0,
                "pthread_create to succeed");
    bind_to_processor(0);
    while (!batch_ring.produced_count)
        continue;
    return time_evictions(trial, acquire_and_release_all);
}

/* Both threads cycle through the same ranges, so each evicts regions that the other has used. */
static double measure_shared_eviction(struct trial *trial)
{
    size_t count = 4 * trial->size;
    struct workload workloads[2];

    open_trial_cache(trial, trial->size, true);
    workloads[0] = (struct workload){trial, acquire_and_release_all,
                                     create_cached_ranges(trial, count, PAGE_BYTES), count};
    workloads[1] = workloads[0];
    return time_threads(workloads, 2);
}

static double time_single_pass(struct trial *trial, const struct request *requests, size_t count)
{
    double start = get_time_seconds();

    acquire_and_release(trial, requests, count, 1);
    return (get_time_seconds() - start) * 1e9 / (double)count;
}

static double measure_fill(struct trial *trial)
{
    struct request *ranges = map_spaced_ranges(trial->size, PAGE_BYTES);

    open_trial_cache(trial, 0, false);
    shuffle_requests(ranges, trial->size);
    return time_single_pass(trial, ranges, trial->size);
}

static void map_and_unmap(struct trial *trial, size_t repeat_count, bool should_acquire)
{
    while (repeat_count--) {
        struct request buffer = {map_pages(trial->size), trial->size};

        buffer.address[0] = 1;
        if (should_acquire)
            acquire_and_release(trial, &buffer, 1, 1);
        munmap(buffer.address, buffer.length);
    }
}

static void map_acquire_and_unmap(const struct workload *workload, size_t repeat_count)
{
    map_and_unmap(workload->trial, repeat_count, true);
}

static void map_and_unmap_only(const struct workload *workload, size_t repeat_count)
{
    map_and_unmap(workload->trial, repeat_count, false);
}

static double time_mappings(struct trial *trial, void (*run_step)(const struct workload *, size_t))
{
    open_trial_cache(trial, 0, false);
    create_cached_ranges(trial, 100, PAGE_BYTES);
    return time_workload(&(struct workload){trial, run_step, nullptr, 1});
}

static double measure_map_acquire_unmap(struct trial *trial)
{
    return time_mappings(trial, map_acquire_and_unmap);
}

static double measure_map_unmap(struct trial *trial)
{
    return time_mappings(trial, map_and_unmap_only);
}

static double measure_map_unmap_with_many_mappings(struct trial *trial)
{
    open_trial_cache(trial, 0, false);
    for (size_t i = 0; i < 1000; i++) {
        struct request buffer = {map_pages(trial->size), trial->size};

        buffer.address[0] = 1;
        acquire_and_release(trial, &buffer, 1, 1);
    }
    return time_workload(&(struct workload){trial, map_and_unmap_only, nullptr, 1});
}

/* Some caches unpin only at their next miss, so the loop causes misses until all are unpinned. */
static double measure_invalidation(struct trial *trial)
{
    struct request *ranges = map_spaced_ranges(trial->size, PAGE_BYTES),
                   *others = map_spaced_ranges(4096, PAGE_BYTES);

    open_trial_cache(trial, 0, false);
    acquire_and_release(trial, ranges, trial->size, 2);
    double start = get_time_seconds();
    munmap(ranges[0].address,
           (size_t)(ranges[trial->size - 1].address - ranges[0].address) + PAGE_BYTES);
    for (size_t i = 0; registrar_counters.unpins < trial->size; i++)
        acquire_and_release(trial, &others[i % 4096], 1, 1);
    return (get_time_seconds() - start) * 1e9 / (double)trial->size;
}

/* Times a window whose end advances by one page at each step, and whose start by `stride` bytes. */
static double time_window(struct trial *trial, size_t stride)
{
    struct request *steps = allocate_array(trial->size, sizeof(*steps));
    const size_t initial_length = 16 * PAGE_BYTES;

    open_trial_cache(trial, 0, false);
    char *memory = map_pages(initial_length + trial->size * PAGE_BYTES);
    for (size_t i = 0; i < trial->size; i++)
        steps[i] =
            (struct request){memory + i * stride, initial_length + i * (PAGE_BYTES - stride)};
    return time_single_pass(trial, steps, trial->size);
}

static double get_pages_per_step(const struct trial *trial)
{
    return (double)registrar_counters.bytes / (double)(PAGE_BYTES * trial->size);
}

static double measure_sliding_window(struct trial *trial)
{
    return time_window(trial, PAGE_BYTES);
}

static double measure_sliding_window_pages(struct trial *trial)
{
    measure_sliding_window(trial);
    return get_pages_per_step(trial);
}

static double measure_growing_window(struct trial *trial)
{
    return time_window(trial, 0);
}

static double measure_growing_window_pages(struct trial *trial)
{
    measure_growing_window(trial);
    return get_pages_per_step(trial);
}

/*
 * Returns the resident bytes that each region adds after one miss and one hit. The cache is used
 * once beforehand, to exclude its fixed allocations.
 */
static double get_bytes_per_region(struct trial *trial, size_t count, size_t length)
{
    const struct request *ranges = map_spaced_ranges(count, length);

    create_cached_ranges(trial, 1, PAGE_BYTES);
    double before = (double)get_resident_bytes();
    acquire_and_release(trial, ranges, count, 2);
    assert_true(registrar_counters.pins == count + 1, "the regions to stay cached");
    return ((double)get_resident_bytes() - before) / (double)count;
}

static double measure_memory(struct trial *trial)
{
    open_trial_cache(trial, 0, false);
    return get_bytes_per_region(trial, trial->size, PAGE_BYTES);
}

static void open_without_byte_limit(struct trial *trial)
{
    setenv("PINCACHE_MAX_BYTES", "unlimited", 1);
    open_trial_cache(trial, 0, false);
}

static double measure_huge_region_memory(struct trial *trial)
{
    open_without_byte_limit(trial);
    return get_bytes_per_region(trial, 64, trial->size);
}

static double measure_huge_region_miss(struct trial *trial)
{
    open_without_byte_limit(trial);
    create_cached_ranges(trial, 1, PAGE_BYTES);
    return time_single_pass(trial, map_spaced_ranges(64, trial->size), 64);
}

#define ROW(name_, description_, unit_, measure_, ...)                                             \
    {.name = (name_),                                                                              \
     .description = (description_),                                                                \
     .unit = (unit_),                                                                              \
     .measure = (measure_),                                                                        \
     .size = __VA_ARGS__}

const struct row rows[] = {
    ROW("hit-1", "Hit on one region", "ns", measure_hit, 1, .target_ratio = 3,
        .has_mca_target = true),
    ROW("hit-1k", "Hit, random among 1,000 regions", "ns", measure_hit, 1000, .target_ratio = 2,
        .has_mca_target = true),
    ROW("hit-10k", "Hit, random among 10,000 regions", "ns", measure_hit, 10000, .target_ratio = 2,
        .has_mca_target = true),
    ROW("hit-100k", "Hit, random among 100,000 regions", "ns", measure_hit, 100000,
        .target_ratio = 2, .has_mca_target = true),
    ROW("inside", "Hit inside 16 regions of 16 MiB", "ns", measure_subrange_hit, 16 * MIB,
        .target_ratio = 2, .has_mca_target = true),
    ROW("inside-mixed", "Hit inside 16 regions of 256 KiB to 32 MiB", "ns",
        measure_mixed_subrange_hit, 32 * MIB, .target_ratio = 2, .has_mca_target = true),
    ROW("hit-malloc", "Hit, 2,000 malloc blocks of mixed sizes", "ns", measure_malloc_hit, 2000,
        .target_ratio = 2, .has_mca_target = true),
    ROW("hit-same-size", "Hit, 1,000 malloc blocks of 128 KiB", "ns", measure_same_size_hit, 1000,
        .target_ratio = 2, .has_mca_target = true),
    ROW("outstanding-64", "Hit, 64 references outstanding", "ns", measure_outstanding_hit, 64,
        .target_ratio = 2, .has_mca_target = true),
    ROW("threads-private", "Hit, two threads, private regions", "ns", measure_private_thread_hits,
        2, .target_ratio = 15),
    ROW("threads-shared", "Hit, two threads, one region", "ns", measure_shared_thread_hits, 2,
        .target_ratio = 15),
    ROW("evict", "Miss that evicts, 1,000 entries", "ns", measure_eviction, 1000,
        .target_ratio = 2),
    ROW("map-acquire-unmap", "Map, acquire, release, unmap 64 KiB", "ns", measure_map_acquire_unmap,
        64 << 10, .target_ratio = 1 / 1.25, .compares_with_ucx = true),
    ROW("map-unmap", "Map and unmap 64 KiB, never acquired", "ns", measure_map_unmap, 64 << 10,
        .target_ratio = 1 / 1.05, .compares_with_ucx = true),
    ROW("map-unmap-many", "Map and unmap 64 KiB, 1,000 other mappings cached", "ns",
        measure_map_unmap_with_many_mappings, 64 << 10, .target_ratio = 1 / 1.05,
        .compares_with_ucx = true),
    ROW("memory", "Memory per one-page region, 100,000", "bytes", measure_memory, 100000,
        .target_maximum = 256),
    ROW("huge-time", "Miss on a region of 64 GiB", "ns", measure_huge_region_miss, 65536 * MIB),
    ROW("huge-memory", "Memory per region of 64 GiB", "bytes", measure_huge_region_memory,
        65536 * MIB),

    ROW("shared-tmpfs", "Hit on 1 MiB of a tmpfs file", "ns", measure_shared_hit, TMPFS_FILE,
        .target_ratio = 3, .compares_with_ucx = true),
    ROW("shared-sealed", "Hit on 1 MiB of a sealed memfd", "ns", measure_shared_hit, SEALED_MEMFD,
        .target_ratio = 3, .compares_with_ucx = true),
    ROW("shared-anonymous", "Hit on 1 MiB of shared anonymous memory", "ns", measure_shared_hit,
        SHARED_ANONYMOUS, .target_ratio = 3, .compares_with_ucx = true),
    ROW("shared-disk", "Hit on 1 MiB of a private mapping of a disk file", "ns", measure_shared_hit,
        DISK_FILE),
    ROW("shared-memfd", "Hit on 1 MiB of a memfd", "ns", measure_shared_hit, MEMFD),
    ROW("shared-closed", "Hit on 1 MiB of a memfd whose descriptor is closed", "ns",
        measure_shared_hit, CLOSED_MEMFD),
    ROW("shared-sysv", "Hit on 1 MiB of a System V segment", "ns", measure_shared_hit,
        SYSTEM_V_SEGMENT),

    ROW("hit-1m", "Hit, random among 1,000,000 regions", "ns", measure_hit, 1000000),
    ROW("inside-large", "Hit inside 16 regions of 160 MiB", "ns", measure_subrange_hit, 160 * MIB),
    ROW("outstanding-640", "Hit, 640 references outstanding", "ns", measure_outstanding_hit, 640),
    ROW("hit-checked", "Hit with a system call, hooks off", "ns", measure_checked_hit, 1),
    ROW("threads-256", "Hit, 256 threads, private regions", "ns", measure_private_thread_hits, 256),
    ROW("release-other-thread", "Hit, released by another thread", "ns",
        measure_cross_thread_release, BATCH_SIZE),
    ROW("thread-churn", "Start a thread, hit once, join it", "ns", measure_thread_churn, 10000),
    ROW("evict-small", "Miss that evicts, 16 entries", "ns", measure_eviction, 16),
    ROW("evict-10k", "Miss that evicts, 10,000 entries", "ns", measure_eviction, 10000),
    ROW("evict-hit", "Miss that evicts, and one hit", "ns", measure_eviction_with_hit, 1000),
    ROW("evict-shared", "Two threads that evict each other's regions", "ns",
        measure_shared_eviction, 1000),
    ROW("evict-threaded", "Miss that evicts, with a busy thread", "ns",
        measure_eviction_with_busy_thread, 1000),
    ROW("fill-10k", "Miss, filling to 10,000 regions", "ns", measure_fill, 10000),
    ROW("fill-100k", "Miss, filling to 100,000 regions", "ns", measure_fill, 100000),
    ROW("map-acquire-unmap-large", "Map, acquire, release, unmap 64 MiB", "ns",
        measure_map_acquire_unmap, 64 * MIB),
    ROW("invalidate-10k", "Unmap 10,000 regions at once, each", "ns", measure_invalidation, 10000),
    ROW("invalidate-100k", "Unmap 100,000 regions at once, each", "ns", measure_invalidation,
        100000),
    ROW("slide-10k", "Sliding window, 10,000 steps", "ns", measure_sliding_window, 10000),
    ROW("slide-100k", "Sliding window, 100,000 steps", "ns", measure_sliding_window, 100000),
    ROW("slide-pages", "Sliding window, pinned per step", "pages", measure_sliding_window_pages,
        10000),
    ROW("grow-10k", "Growing window, 10,000 steps", "ns", measure_growing_window, 10000),
    ROW("grow-100k", "Growing window, 100,000 steps", "ns", measure_growing_window, 100000),
    ROW("grow-pages", "Growing window, pinned per step", "pages", measure_growing_window_pages,
        10000),
    {},
};
