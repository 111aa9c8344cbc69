#include "tests/gpu/fixture.h"

#include <stdio.h>
#include <stdlib.h>

struct pincache *cache;
atomic_long live_pin_count;
uint64_t current_generation;
void (*on_pin)(pc_cuda_address base, size_t length);

void fail_test(const char *file, int line, const char *expression, long result)
{
    printf("FAILED at %s:%d: %s gave %ld (last error: %s)\n", file, line, expression, result,
           pincache_last_error());
    exit(EXIT_FAILURE);
}

void expect_success(const char *file, int line, const char *expression, long result)
{
    if (result != 0)
        fail_test(file, line, expression, result);
}

bool open_device(void)
{
    pc_cuda_context context;

    return cuInit(0) == 0 && cuDevicePrimaryCtxRetain(&context, 0) == 0 &&
           cuCtxSetCurrent(context) == 0;
}

static int pin_memory(void *, void *base, size_t length, unsigned, void *handle)
{
    *(struct handle *)handle = (struct handle){
        current_generation, pincache_region_get_request(pincache_region_of(handle))->memory_type};
    if (on_pin)
        on_pin((uintptr_t)base, length);
    live_pin_count++;
    return 0;
}

static void unpin_memory(void *, void *)
{
    live_pin_count--;
}

void open_cache(void)
{
    const struct pincache_registrar registrar = {
        .handle_size = sizeof(struct handle), .pin = pin_memory, .unpin = unpin_memory};

    on_pin = nullptr;
    EXPECT_SUCCESS(pincache_open(&registrar, nullptr, &cache));
}

void close_cache(void)
{
    pincache_close(cache);
    EXPECT(live_pin_count == 0);
}

struct pincache_stats get_stats(void)
{
    struct pincache_stats stats;

    pincache_get_stats(cache, &stats);
    return stats;
}

struct handle use_range(pc_cuda_address address, size_t size)
{
    struct pincache_region *region = nullptr;

    EXPECT_SUCCESS(pincache_acquire(cache, (void *)address, size, PINCACHE_LOCAL_WRITE, &region));

    struct handle handle = *(struct handle *)pincache_handle(region);

    pincache_release(cache, region);
    return handle;
}

static void map_and_release(pc_cuda_address address, unsigned long long physical_handle)
{
    const struct access_description access = {.location_type = PC_CUDA_MEM_LOCATION_TYPE_DEVICE,
                                              .flags = PC_CUDA_MEM_ACCESS_FLAGS_PROT_READWRITE};

    EXPECT_SUCCESS(cuMemMap(address, SEGMENT_SIZE, 0, physical_handle, 0));
    EXPECT_SUCCESS(cuMemSetAccess(address, SEGMENT_SIZE, (const void *)&access, 1));
    EXPECT_SUCCESS(cuMemRelease(physical_handle));
}

void map_segment(pc_cuda_address address, bool is_rdma_capable)
{
    const struct allocation_properties properties = {.type = PC_CUDA_MEM_ALLOCATION_TYPE_PINNED,
                                                     .location_type =
                                                         PC_CUDA_MEM_LOCATION_TYPE_DEVICE,
                                                     .is_rdma_capable = is_rdma_capable};
    unsigned long long physical_handle;

    EXPECT_SUCCESS(cuMemCreate(&physical_handle, SEGMENT_SIZE, (const void *)&properties, 0));
    map_and_release(address, physical_handle);
}

void map_alias(pc_cuda_address address, pc_cuda_address source)
{
    unsigned long long physical_handle;

    EXPECT_SUCCESS(cuMemRetainAllocationHandle(&physical_handle, (void *)source));
    map_and_release(address, physical_handle);
}

static void copy_word(pc_cuda_address destination, pc_cuda_address source)
{
    EXPECT_SUCCESS(cuMemcpyAsync(destination, source, sizeof(uint64_t), nullptr));
    EXPECT_SUCCESS(cuStreamSynchronize(nullptr));
}

void write_word(pc_cuda_address address, uint64_t value)
{
    copy_word(address, (uintptr_t)&value);
}

uint64_t read_word(pc_cuda_address address)
{
    uint64_t value = 0;

    copy_word((uintptr_t)&value, address);
    return value;
}
