/*
 * Tests the cache on device memory.
 *
 *   test_cache [REMAP_COUNT [TEST_NAME]]
 */
#include "tests/gpu/fixture.h"
#include "util/clock.h"

#include <pincache/device.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma weak cuModuleLoadData
#pragma weak cuModuleGetFunction
#pragma weak cuLaunchKernel

static constexpr size_t SEGMENT_COUNT = 4;
static constexpr size_t MAPPED_SIZE = SEGMENT_COUNT * SEGMENT_SIZE;
static constexpr int SKIP_STATUS = 77;

/* A real context takes a large part of a second to create, so that test stops after this time. */
static constexpr uint64_t MAX_RESET_TIME_NS = 20'000'000'000;

static int remap_count = 10'000;
static unsigned seed = 1;

static int get_attribute(unsigned attribute)
{
    int value = 0;

    cuDeviceGetAttribute(&value, attribute, 0);
    return value;
}

/* Uses memory that was just allocated twice, and returns whether the second use was a hit. */
static bool use_new_memory(pc_cuda_address address, size_t size)
{
    EXPECT(use_range(address, size).generation == current_generation);

    uint64_t hit_count = get_stats().hits;

    EXPECT(use_range(address, size).generation == current_generation);
    return get_stats().hits > hit_count;
}

/* Returns the number of hits. A stale entry is possible only when an address is reused. */
static int run_remaps(size_t size, uint64_t max_time_ns, pc_cuda_address (*allocate)(size_t),
                      void (*release)(pc_cuda_address))
{
    uint64_t start_ns = pc_get_time_ns();
    pc_cuda_address previous_address = 0;
    int count = 0, hit_count = 0, reuse_count = 0;

    for (; count < remap_count && (count < 4 || pc_get_time_ns() - start_ns < max_time_ns);
         count++) {
        pc_cuda_address address = allocate(size);

        reuse_count += address == previous_address;
        hit_count += use_new_memory(address, size);
        release(previous_address = address);
        current_generation++;
    }
    printf("  %d remaps, %d at the same address, %d hits, none stale\n", count, reuse_count,
           hit_count);
    EXPECT(reuse_count > 0);
    EXPECT(hit_count == count || get_stats().uncached_no_rdma == 2 * (uint64_t)count);
    return hit_count;
}

static pc_cuda_address allocate_memory(size_t size)
{
    pc_cuda_address address;

    EXPECT_SUCCESS(cuMemAlloc_v2(&address, size));
    return address;
}

static void free_memory(pc_cuda_address address)
{
    EXPECT_SUCCESS(cuMemFree_v2(address));
}

static pc_cuda_address allocate_from_pool(size_t size)
{
    pc_cuda_address address;

    EXPECT_SUCCESS(cuMemAllocAsync(&address, size, nullptr));
    EXPECT_SUCCESS(cuStreamSynchronize(nullptr));
    return address;
}

static void free_and_trim_pool(pc_cuda_address address)
{
    struct CUmemPoolHandle_st *pool;

    EXPECT_SUCCESS(cuMemFreeAsync(address, nullptr));
    EXPECT_SUCCESS(cuStreamSynchronize(nullptr));
    EXPECT_SUCCESS(cuDeviceGetDefaultMemPool(&pool, 0));
    EXPECT_SUCCESS(cuMemPoolTrimTo(pool, 0));
}

static void reset_context(pc_cuda_address)
{
    EXPECT_SUCCESS(cuDevicePrimaryCtxReset_v2(0));
    EXPECT(open_device());
}

static void test_free_of_large_allocation(void)
{
    EXPECT(run_remaps(2 * SEGMENT_SIZE, UINT64_MAX, allocate_memory, free_memory) > 0);
}

static void test_free_of_small_allocation(void)
{
    EXPECT(run_remaps(1000, UINT64_MAX, allocate_memory, free_memory) > 0);
}

static void test_trim_of_pool(void)
{
    if (get_attribute(PC_CUDA_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
        run_remaps(SEGMENT_SIZE, UINT64_MAX, allocate_from_pool, free_and_trim_pool);
    else
        puts("  left out: the driver has no pools");
}

static void test_end_of_context(void)
{
    EXPECT(run_remaps(SEGMENT_SIZE, MAX_RESET_TIME_NS, allocate_memory, reset_context) > 0);
}

static pc_cuda_address reserve_range(void)
{
    pc_cuda_address address;

    EXPECT_SUCCESS(cuMemAddressReserve(&address, MAPPED_SIZE, 0, 0, 0));
    return address;
}

static pc_cuda_address map_all_segments(void)
{
    pc_cuda_address address = reserve_range();

    for (size_t offset = 0; offset < MAPPED_SIZE; offset += SEGMENT_SIZE)
        map_segment(address + offset, true);
    return address;
}

static void unmap_all_segments(pc_cuda_address address)
{
    EXPECT_SUCCESS(cuMemUnmap(address, MAPPED_SIZE));
    EXPECT_SUCCESS(cuMemAddressFree(address, MAPPED_SIZE));
}

/* The oracle: a second mapping of the pages that were pinned last, as an adapter would see them. */
static pc_cuda_address alias_address;

static void map_pinned_pages(pc_cuda_address base, size_t length)
{
    EXPECT(length == MAPPED_SIZE);
    EXPECT_SUCCESS(cuMemUnmap(alias_address, MAPPED_SIZE));
    for (size_t offset = 0; offset < MAPPED_SIZE; offset += SEGMENT_SIZE)
        map_alias(alias_address + offset, base + offset);
}

static void test_remap_of_any_segment(void)
{
    pc_cuda_address address = map_all_segments();

    alias_address = map_all_segments();
    on_pin = map_pinned_pages;
    use_range(address, MAPPED_SIZE);
    for (int i = 1; i <= remap_count; i++) {
        size_t offset = rand_r(&seed) % SEGMENT_COUNT * SEGMENT_SIZE;

        EXPECT_SUCCESS(cuMemUnmap(address + offset, SEGMENT_SIZE));
        map_segment(address + offset, true);
        write_word(address + offset, ++current_generation);
        EXPECT(read_word(alias_address + offset) != current_generation);
        use_range(address, MAPPED_SIZE);
        EXPECT(read_word(alias_address + offset) == current_generation);
        EXPECT(use_new_memory(address, MAPPED_SIZE));
    }
    printf("  %d remaps of one of %zu segments, none stale\n", remap_count, SEGMENT_COUNT);
    unmap_all_segments(address);
    unmap_all_segments(alias_address);
}

/* The first allocation's region covers the page of both. */
static void test_allocations_that_share_a_page(void)
{
    pc_cuda_address first = allocate_memory(512), second = allocate_memory(512);

    EXPECT(second % (size_t)getpagesize() != 0);
    free_memory(first);
    EXPECT(use_new_memory(second, 512));
    free_memory(second);
    current_generation++;
    first = allocate_memory(512);
    EXPECT(use_new_memory(first, 512));
    free_memory(first);
}

static void test_freed_memory_is_unpinned_without_a_call(void)
{
    pc_cuda_address allocation = allocate_memory(SEGMENT_SIZE), segments = map_all_segments();
    pc_cuda_address retained = allocate_memory(SEGMENT_SIZE);

    use_range(allocation, SEGMENT_SIZE);
    use_range(segments, MAPPED_SIZE);
    use_range(retained, SEGMENT_SIZE);
    EXPECT(live_pin_count == 3);
    free_memory(allocation);
    EXPECT_SUCCESS(cuMemUnmap(segments + MAPPED_SIZE - SEGMENT_SIZE, SEGMENT_SIZE));

    uint64_t start_ns = pc_get_time_ns();

    while (live_pin_count > 1 && pc_get_time_ns() - start_ns < 60'000'000'000)
        usleep(1000);
    printf("  unpinned after %" PRIu64 " ms\n", (pc_get_time_ns() - start_ns) / 1'000'000);
    EXPECT(live_pin_count == 1 && get_stats().invalidations == 2);
    map_segment(segments + MAPPED_SIZE - SEGMENT_SIZE, true);
    unmap_all_segments(segments);
    free_memory(retained);
}

/* The polling thread finds the free only after the address has been reused and cached again. */
static void test_old_region_does_not_invalidate_a_new_one(void)
{
    pc_cuda_address address = allocate_memory(SEGMENT_SIZE);
    struct pincache_region *old_region = nullptr;

    EXPECT(pincache_acquire(cache, (void *)address, SEGMENT_SIZE, 0, &old_region) == 0);
    EXPECT_SUCCESS(pincache_invalidate(cache, (void *)address, SEGMENT_SIZE));
    free_memory(address);
    address = allocate_memory(SEGMENT_SIZE);
    use_range(address, SEGMENT_SIZE);
    usleep(200'000); /* several polling intervals */
    use_range(address, SEGMENT_SIZE);
    EXPECT(get_stats().hits == 1);
    pincache_release(cache, old_region);
    free_memory(address);
}

static void test_host_and_device_memory_share_a_cache(void)
{
    pc_cuda_address device = allocate_memory(SEGMENT_SIZE);
    char *host = calloc(1, SEGMENT_SIZE);

    for (int i = 0; i < 3; i++) {
        EXPECT(use_range(device, SEGMENT_SIZE).memory_type == PINCACHE_MEMORY_DEVICE);
        EXPECT(use_range((uintptr_t)host, SEGMENT_SIZE).memory_type != PINCACHE_MEMORY_DEVICE);
    }
    EXPECT(get_stats().misses == 2 && get_stats().hits == 4);
    free(host);
    free_memory(device);
}

static void test_uncacheable_memory_is_counted_by_reason(void)
{
    pc_cuda_address managed, segment = reserve_range();
    unsigned is_rdma_capable = true;

    EXPECT_SUCCESS(cuMemAllocManaged(&managed, SEGMENT_SIZE, PC_CUDA_MEM_ATTACH_GLOBAL));
    EXPECT(!use_new_memory(managed, SEGMENT_SIZE));
    EXPECT(get_stats().uncached_managed == 2);

    EXPECT(!use_new_memory(segment, SEGMENT_SIZE));
    EXPECT(get_stats().uncached_device == 2); /* reserved, but not mapped */
    map_segment(segment, false);
    cuPointerGetAttribute(&is_rdma_capable, PC_CUDA_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
                          segment);
    EXPECT(use_new_memory(segment, SEGMENT_SIZE) == is_rdma_capable);
    EXPECT(get_stats().uncached_no_rdma == (is_rdma_capable ? 0 : 2));
    EXPECT_SUCCESS(cuMemUnmap(segment, SEGMENT_SIZE));
    EXPECT_SUCCESS(cuMemAddressFree(segment, MAPPED_SIZE));
    free_memory(managed);
}

static void *use_and_copy(void *address)
{
    uint64_t value = 7;
    pc_cuda_context context;

    EXPECT(use_new_memory((uintptr_t)address, SEGMENT_SIZE));
    EXPECT_SUCCESS(pincache_device_copy(address, &value, sizeof(value)));
    EXPECT_SUCCESS(pincache_device_flush(address));
    EXPECT(cuCtxGetCurrent(&context) == 0 && !context);
    return nullptr;
}

static void test_thread_without_a_context(void)
{
    pc_cuda_address addresses[] = {allocate_memory(SEGMENT_SIZE), map_all_segments()};
    uint64_t host_words[2];

    for (size_t i = 0; i < countof(addresses); i++) {
        pthread_t thread;

        EXPECT_SUCCESS(pthread_create(&thread, nullptr, use_and_copy, (void *)addresses[i]));
        EXPECT_SUCCESS(pthread_join(thread, nullptr));
        EXPECT(read_word(addresses[i]) == 7);
    }
    EXPECT(pincache_device_copy(&host_words[0], &host_words[1], sizeof(*host_words)) < 0);
    free_memory(addresses[0]);
    unmap_all_segments(addresses[1]);
}

static void test_export_of_dmabuf(void)
{
    pc_cuda_address address = allocate_memory(SEGMENT_SIZE);
    int methods = pincache_device_probe(0);
    int fd = pincache_device_export((void *)address, (void *)address, SEGMENT_SIZE);

    printf("  registration methods: %d\n", methods);
    EXPECT(methods >= 0 && (fd >= 0) == !!(methods & PINCACHE_DEVICE_DMABUF));
    EXPECT(fd < 0 || close(fd) == 0);
    free_memory(address);
}

static void test_kernel_on_cached_host_memory(void)
{
    static const char kernel_source[] = ".version 6.0\n.target sm_50\n.address_size 64\n"
                                        ".visible .entry store_word(.param .u64 address) {\n"
                                        "  .reg .u64 %a;\n  ld.param.u64 %a, [address];\n"
                                        "  st.global.u32 [%a], 42;\n  ret;\n}\n";
    bool needs_registration = !get_attribute(PC_CUDA_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
    struct CUmod_st *module;
    struct CUfunc_st *function;

    if (is_fake_driver()) {
        puts("  left out: the fake driver cannot run a kernel");
        return;
    }

    int *words = calloc(1, SEGMENT_SIZE);

    EXPECT(use_new_memory((uintptr_t)words, SEGMENT_SIZE));
    if (needs_registration)
        EXPECT_SUCCESS(
            cuMemHostRegister_v2(words, SEGMENT_SIZE, PC_CUDA_MEMHOSTREGISTER_DEVICEMAP));
    EXPECT_SUCCESS(cuModuleLoadData(&module, kernel_source));
    EXPECT_SUCCESS(cuModuleGetFunction(&function, module, "store_word"));
    EXPECT_SUCCESS(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr,
                                  (void *[]){(void *)&words}, nullptr));
    EXPECT_SUCCESS(cuCtxSynchronize());
    EXPECT(words[0] == 42);
    printf("  the kernel wrote to %s memory\n", needs_registration ? "registered" : "pageable");
    if (needs_registration)
        EXPECT_SUCCESS(cuMemHostUnregister(words));
    free(words);
}

static void test_cost_of_hit(void)
{
    constexpr int HIT_COUNT = 100'000;
    pc_cuda_address address = allocate_memory(SEGMENT_SIZE);
    unsigned long long id;

    EXPECT(use_new_memory(address, SEGMENT_SIZE));

    uint64_t call_count = is_fake_driver() ? fake_cuda_get_counts().thread_calls : 0;
    uint64_t start_ns = pc_get_time_ns();

    for (int i = 0; i < HIT_COUNT; i++)
        use_range(address, SEGMENT_SIZE);

    uint64_t middle_ns = pc_get_time_ns();

    EXPECT(!is_fake_driver() || fake_cuda_get_counts().thread_calls == call_count + HIT_COUNT);
    for (int i = 0; i < HIT_COUNT; i++)
        cuPointerGetAttribute(&id, PC_CUDA_POINTER_ATTRIBUTE_BUFFER_ID, address);
    printf("  a hit and its release take %" PRIu64 " ns, and the driver's query %" PRIu64 " ns\n",
           (middle_ns - start_ns) / HIT_COUNT, (pc_get_time_ns() - middle_ns) / HIT_COUNT);
    EXPECT(get_stats().checked_hits > HIT_COUNT);
    free_memory(address);
}

#define TEST_CASE(name) {#name, test_##name}
static const struct {
    const char *name;
    void (*run)(void);
} test_cases[] = {
    TEST_CASE(host_and_device_memory_share_a_cache),
    TEST_CASE(uncacheable_memory_is_counted_by_reason),
    TEST_CASE(allocations_that_share_a_page),
    TEST_CASE(freed_memory_is_unpinned_without_a_call),
    TEST_CASE(old_region_does_not_invalidate_a_new_one),
    TEST_CASE(thread_without_a_context),
    TEST_CASE(export_of_dmabuf),
    TEST_CASE(kernel_on_cached_host_memory),
    TEST_CASE(cost_of_hit),
    TEST_CASE(free_of_large_allocation),
    TEST_CASE(free_of_small_allocation),
    TEST_CASE(trim_of_pool),
    TEST_CASE(remap_of_any_segment),
    TEST_CASE(end_of_context),
};

int main(int argc, char **argv)
{
    int run_count = 0;

    setlinebuf(stdout);
    if (argc > 1)
        remap_count = (int)strtol(argv[1], nullptr, 10);
    if (!open_device()) {
        puts("skipped: the CUDA driver found no device");
        return SKIP_STATUS;
    }
    for (size_t i = 0; i < countof(test_cases); i++) {
        if (argc > 2 && strcmp(argv[2], test_cases[i].name) != 0)
            continue;
        puts(test_cases[i].name);
        open_cache();
        test_cases[i].run();
        close_cache();
        run_count++;
    }
    EXPECT(run_count > 0);
    printf("%d passed on the %s driver\n", run_count, is_fake_driver() ? "fake" : "real");
}
