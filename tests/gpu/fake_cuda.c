#include "tests/gpu/fake_cuda.h"

#include "tests/gpu/fake_memory.h"

#include <pthread.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#ifdef OLD_DRIVER
static constexpr bool IS_OLD = true;
#else
static constexpr bool IS_OLD = false;
#endif

/* Smaller allocations share a granule, and so may share a page. */
static constexpr size_t MIN_LARGE_SIZE = 1 << 20;
static constexpr size_t SMALL_ALIGNMENT = 512;

struct CUctx_st {
    int reference_count;
};

struct fake_cuda_pin {
    char *pages;
    size_t size, block_count;
    struct block *blocks[];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct fake_cuda_counts counts;
static struct CUctx_st primary_context;
static thread_local uint64_t thread_calls;
static thread_local pc_cuda_context context_stack[8];
static thread_local size_t context_index;

static void unlock_mutex(int *)
{
    pthread_mutex_unlock(&mutex);
}

/* Counts the call, and holds the mutex until the function returns. */
#define ENTER_DRIVER()                                                                             \
    [[gnu::cleanup(unlock_mutex)]] [[maybe_unused]] int guard =                                    \
        (thread_calls++, pthread_mutex_lock(&mutex))

/* The same for a function that needs a current context. */
#define ENTER_CONTEXT()                                                                            \
    ENTER_DRIVER();                                                                                \
    if (!context_stack[context_index])                                                             \
    return PC_CUDA_ERROR_INVALID_CONTEXT

static bool has_mode(const char *mode)
{
    const char *modes = getenv("FAKE_CUDA");

    return modes && strstr(modes, mode);
}

struct fake_cuda_counts fake_cuda_get_counts(void)
{
    pthread_mutex_lock(&mutex);
    struct fake_cuda_counts result = counts;
    pthread_mutex_unlock(&mutex);

    result.thread_calls = thread_calls;
    return result;
}

/* Devices and contexts */

unsigned cuDeviceGetCount(int *count)
{
    ENTER_DRIVER();
    *count = 1;
    return 0;
}

unsigned cuDeviceGet(int *device, int ordinal)
{
    ENTER_DRIVER();
    *device = ordinal;
    return ordinal ? PC_CUDA_ERROR_INVALID_VALUE : 0;
}

unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int)
{
    ENTER_DRIVER();
    if (IS_OLD && attribute >= PC_CUDA_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
        return PC_CUDA_ERROR_INVALID_VALUE;
    if (attribute == PC_CUDA_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)
        *value = !has_mode("no-rdma");
    else if (attribute == PC_CUDA_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
        *value = !has_mode("no-dmabuf");
    else if (attribute == PC_CUDA_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)
        *value = has_mode("no-flush") ? 0 : PC_CUDA_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
    else if (attribute == PC_CUDA_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
        *value = has_mode("unordered") ? 0 : PC_CUDA_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
    else
        *value = attribute != PC_CUDA_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS;
    return 0;
}

unsigned cuDeviceGetPCIBusId(char *text, int size, int)
{
    ENTER_DRIVER();
    snprintf(text, size, "0000:01:00.0");
    return 0;
}

unsigned cuDevicePrimaryCtxGetState(int, unsigned *flags, int *is_active)
{
    ENTER_DRIVER();
    *flags = 0;
    *is_active = primary_context.reference_count > 0;
    return 0;
}

unsigned cuDevicePrimaryCtxRetain(pc_cuda_context *context, int)
{
    ENTER_DRIVER();
    primary_context.reference_count++;
    *context = &primary_context;
    return 0;
}

/* Pools and virtual mappings belong to no context. */
static bool belongs_to_context(const struct range *range)
{
    return range->kind != KIND_POOL && range->kind != KIND_VIRTUAL;
}

static void free_context_memory(void)
{
    for (struct range *range = get_first_range(RESERVATION), *next; range; range = next) {
        next = LIST_NEXT(range, link);
        if (belongs_to_context(range))
            remove_ranges(RESERVATION, range->address, range->size);
    }
}

unsigned cuDevicePrimaryCtxRelease_v2(int)
{
    ENTER_DRIVER();
    if (--primary_context.reference_count == 0)
        free_context_memory();
    return 0;
}

unsigned cuDevicePrimaryCtxReset_v2(int)
{
    ENTER_DRIVER();
    free_context_memory();
    return 0;
}

unsigned cuCtxGetCurrent(pc_cuda_context *context)
{
    ENTER_DRIVER();
    *context = context_stack[context_index];
    return 0;
}

unsigned cuCtxSetCurrent(pc_cuda_context context)
{
    ENTER_DRIVER();
    context_stack[context_index] = context;
    return 0;
}

unsigned cuCtxPushCurrent_v2(pc_cuda_context context)
{
    ENTER_DRIVER();
    if (!context || context_index + 1 == countof(context_stack))
        return PC_CUDA_ERROR_INVALID_VALUE;
    context_stack[++context_index] = context;
    return 0;
}

unsigned cuCtxPopCurrent_v2(pc_cuda_context *context)
{
    ENTER_CONTEXT();
    if (context)
        *context = context_stack[context_index];
    context_stack[context_index] = nullptr;
    context_index -= context_index > 0;
    return 0;
}

unsigned cuCtxGetDevice(int *device)
{
    ENTER_CONTEXT();
    *device = 0;
    return 0;
}

/* Allocation */

static bool can_share_mapping(enum range_kind kind)
{
    return kind == KIND_SMALL || kind == KIND_POOL;
}

static unsigned allocate_memory(pc_cuda_address *out, size_t size, enum range_kind kind)
{
    pc_cuda_address address = 0;

    for (const struct range *mapping = get_first_range(MAPPING); mapping && !address;
         mapping = LIST_NEXT(mapping, link))
        if (mapping->kind == kind && can_share_mapping(kind))
            address = find_gap(ALLOCATION, mapping, size, SMALL_ALIGNMENT);
    if (!address) {
        size_t mapped_size = roundup(size, GRANULE_SIZE);

        address = find_gap(RESERVATION, nullptr, mapped_size, GRANULE_SIZE);

        struct block *block = address ? create_block(mapped_size, kind != KIND_MANAGED) : nullptr;
        if (!block)
            return PC_CUDA_ERROR_OUT_OF_MEMORY;
        add_range(RESERVATION, address, mapped_size, kind, nullptr);
        add_range(MAPPING, address, mapped_size, kind, block);
        release_block(block);
    }
    *out = add_range(ALLOCATION, address, size, kind, nullptr)->address;
    return 0;
}

static void unmap_if_unused(const struct range *mapping)
{
    if (!find_range(ALLOCATION, mapping->address, mapping->size))
        remove_ranges(RESERVATION, mapping->address, mapping->size);
}

unsigned cuMemAlloc_v2(pc_cuda_address *address, size_t size)
{
    ENTER_CONTEXT();
    return allocate_memory(address, size, size < MIN_LARGE_SIZE ? KIND_SMALL : KIND_LARGE);
}

unsigned cuMemAllocManaged(pc_cuda_address *address, size_t size, unsigned)
{
    ENTER_CONTEXT();
    return allocate_memory(address, size, KIND_MANAGED);
}

/* A pool keeps its mappings until it is trimmed. */
static unsigned free_memory(pc_cuda_address address)
{
    const struct range *allocation = find_range(ALLOCATION, address, 1);

    if (!allocation || allocation->address != address || allocation->kind == KIND_VIRTUAL)
        return PC_CUDA_ERROR_INVALID_VALUE;

    const struct range *mapping = find_range(MAPPING, address, 1);

    remove_ranges(ALLOCATION, address, 1);
    if (mapping->kind != KIND_POOL)
        unmap_if_unused(mapping);
    return 0;
}

unsigned cuMemFree_v2(pc_cuda_address address)
{
    ENTER_DRIVER();
    return free_memory(address);
}

unsigned cuMemGetInfo_v2(size_t *free_size, size_t *total_size)
{
    ENTER_CONTEXT();
    *total_size = DEVICE_MEMORY_SIZE;
    *free_size = DEVICE_MEMORY_SIZE - allocated_size;
    return 0;
}

unsigned cuMemAllocAsync(pc_cuda_address *address, size_t size, struct CUstream_st *)
{
    ENTER_CONTEXT();
    return IS_OLD ? PC_CUDA_ERROR_NOT_SUPPORTED : allocate_memory(address, size, KIND_POOL);
}

unsigned cuMemFreeAsync(pc_cuda_address address, struct CUstream_st *)
{
    ENTER_CONTEXT();
    return free_memory(address);
}

unsigned cuDeviceGetDefaultMemPool(struct CUmemPoolHandle_st **pool, int)
{
    ENTER_DRIVER();
    *pool = (struct CUmemPoolHandle_st *)&primary_context;
    return 0;
}

unsigned cuMemPoolTrimTo(struct CUmemPoolHandle_st *, size_t)
{
    ENTER_DRIVER();
    for (const struct range *mapping = get_first_range(MAPPING), *next; mapping; mapping = next) {
        next = LIST_NEXT(mapping, link);
        if (mapping->kind == KIND_POOL)
            unmap_if_unused(mapping);
    }
    return 0;
}

/* Virtual memory. A handle is the address of a block. */

unsigned cuMemAddressReserve(pc_cuda_address *address, size_t size, size_t, pc_cuda_address,
                             unsigned long long)
{
    ENTER_DRIVER();
    *address = find_gap(RESERVATION, nullptr, size, GRANULE_SIZE);
    if (!*address)
        return PC_CUDA_ERROR_OUT_OF_MEMORY;
    add_range(RESERVATION, *address, size, KIND_VIRTUAL, nullptr);
    return 0;
}

unsigned cuMemAddressFree(pc_cuda_address address, size_t size)
{
    ENTER_DRIVER();
    if (find_range(MAPPING, address, size))
        return PC_CUDA_ERROR_INVALID_VALUE;
    remove_ranges(RESERVATION, address, size);
    return 0;
}

unsigned cuMemCreate(unsigned long long *handle, size_t size,
                     const struct CUmemAllocationProp_st *properties, unsigned long long)
{
    ENTER_DRIVER();
    *handle = (uintptr_t)create_block(
        size, ((const struct allocation_properties *)properties)->is_rdma_capable);
    return *handle ? 0 : PC_CUDA_ERROR_OUT_OF_MEMORY;
}

unsigned cuMemRelease(unsigned long long handle)
{
    ENTER_DRIVER();
    release_block((struct block *)handle);
    return 0;
}

unsigned cuMemMap(pc_cuda_address address, size_t size, size_t offset, unsigned long long handle,
                  unsigned long long)
{
    ENTER_DRIVER();
    struct block *block = (struct block *)handle;

    if (offset || size != block->size || !find_range(RESERVATION, address, size) ||
        find_range(MAPPING, address, size))
        return PC_CUDA_ERROR_INVALID_VALUE;
    add_range(MAPPING, address, size, KIND_VIRTUAL, block);
    add_range(ALLOCATION, address, size, KIND_VIRTUAL, nullptr);
    return 0;
}

unsigned cuMemUnmap(pc_cuda_address address, size_t size)
{
    ENTER_DRIVER();
    remove_ranges(MAPPING, address, size);
    return 0;
}

unsigned cuMemRetainAllocationHandle(unsigned long long *handle, void *address)
{
    ENTER_DRIVER();
    const struct range *mapping = find_range(MAPPING, (uintptr_t)address, 1);

    if (!mapping || mapping->kind != KIND_VIRTUAL)
        return PC_CUDA_ERROR_INVALID_VALUE;
    mapping->block->reference_count++;
    *handle = (uintptr_t)mapping->block;
    return 0;
}

unsigned cuMemGetAllocationPropertiesFromHandle(struct CUmemAllocationProp_st *properties,
                                                unsigned long long handle)
{
    ENTER_DRIVER();
    *(struct allocation_properties *)properties = (struct allocation_properties){
        .type = PC_CUDA_MEM_ALLOCATION_TYPE_PINNED,
        .location_type = PC_CUDA_MEM_LOCATION_TYPE_DEVICE,
        .is_rdma_capable = ((struct block *)handle)->is_rdma_capable};
    return 0;
}

unsigned cuMemGetAccess(unsigned long long *flags, const struct CUmemLocation_st *, pc_cuda_address)
{
    ENTER_DRIVER();
    *flags = PC_CUDA_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return 0;
}

/* Queries */

static bool is_rdma_capable(const struct range *mapping)
{
    return mapping && mapping->block->is_rdma_capable && !has_mode("no-rdma");
}

/* An address outside every allocation has the attribute 0. */
static unsigned get_attribute(void *value, unsigned attribute, const struct range *allocation)
{
    if (attribute == PC_CUDA_POINTER_ATTRIBUTE_CONTEXT)
        *(pc_cuda_context *)value =
            allocation && belongs_to_context(allocation) ? &primary_context : nullptr;
    else if (attribute == PC_CUDA_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = allocation ? PC_CUDA_MEMORYTYPE_DEVICE : 0;
    else if (attribute == PC_CUDA_POINTER_ATTRIBUTE_BUFFER_ID)
        *(unsigned long long *)value = allocation ? allocation->id : 0;
    else if (attribute == PC_CUDA_POINTER_ATTRIBUTE_IS_MANAGED)
        *(unsigned *)value = allocation && allocation->kind == KIND_MANAGED;
    else if (attribute == PC_CUDA_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = 0;
    else if (attribute == PC_CUDA_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE && !IS_OLD)
        *(unsigned *)value =
            allocation && is_rdma_capable(find_range(MAPPING, allocation->address, 1));
    else if (attribute == PC_CUDA_POINTER_ATTRIBUTE_MEMPOOL_HANDLE && !IS_OLD)
        *(void **)value = allocation && allocation->kind == KIND_POOL ? &primary_context : nullptr;
    else
        return PC_CUDA_ERROR_INVALID_VALUE;
    return 0;
}

unsigned cuPointerGetAttribute(void *value, unsigned attribute, pc_cuda_address address)
{
    ENTER_DRIVER();
    const struct range *allocation = find_range(ALLOCATION, address, 1);

    return allocation ? get_attribute(value, attribute, allocation) : PC_CUDA_ERROR_INVALID_VALUE;
}

unsigned cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                pc_cuda_address address)
{
    ENTER_DRIVER();
    const struct range *allocation = find_range(ALLOCATION, address, 1);
    unsigned error = 0;

    for (unsigned i = 0; i < count && !error; i++)
        error = get_attribute(values[i], attributes[i], allocation);
    return error;
}

unsigned cuPointerSetAttribute(const void *, unsigned, pc_cuda_address address)
{
    ENTER_DRIVER();
    const struct range *allocation = find_range(ALLOCATION, address, 1);

    if (!allocation)
        return PC_CUDA_ERROR_INVALID_VALUE;
    return allocation->kind == KIND_VIRTUAL ? PC_CUDA_ERROR_NOT_SUPPORTED : 0;
}

unsigned cuMemGetAddressRange_v2(pc_cuda_address *base, size_t *size, pc_cuda_address address)
{
    ENTER_CONTEXT();
    const struct range *allocation = find_range(ALLOCATION, address, 1);

    if (!allocation)
        return PC_CUDA_ERROR_NOT_FOUND;
    *base = allocation->address;
    *size = allocation->size;
    return 0;
}

/* Copies, which all complete at once */

/* Returns the host address of the bytes, and reduces *size to what is contiguous there. */
static char *translate_address(pc_cuda_address address, size_t *size)
{
    const struct range *mapping = find_range(MAPPING, address, 1);

    if (!mapping)
        return (char *)address;
    *size = MIN(*size, mapping->address + mapping->size - address);
    return mapping->block->bytes + (address - mapping->address);
}

unsigned cuMemcpyAsync(pc_cuda_address destination, pc_cuda_address source, size_t size,
                       struct CUstream_st *)
{
    ENTER_CONTEXT();
    counts.copied_bytes += size;
    for (size_t offset = 0, part_size; offset < size; offset += part_size) {
        part_size = size - offset;

        char *to = translate_address(destination + offset, &part_size);
        const char *from = translate_address(source + offset, &part_size);

        memmove(to, from, part_size);
    }
    return 0;
}

unsigned cuStreamCreate(struct CUstream_st **stream, unsigned)
{
    ENTER_CONTEXT();
    *stream = (struct CUstream_st *)&primary_context;
    return 0;
}

unsigned cuEventCreate(struct CUevent_st **event, unsigned)
{
    ENTER_CONTEXT();
    *event = (struct CUevent_st *)&primary_context;
    return 0;
}

#define DEFINE_CONSTANT_CALL(result, name, ...)                                                    \
    unsigned name(__VA_ARGS__)                                                                     \
    {                                                                                              \
        ENTER_DRIVER();                                                                            \
        return result;                                                                             \
    }

DEFINE_CONSTANT_CALL(0, cuInit, unsigned)
DEFINE_CONSTANT_CALL(0, cuCtxSynchronize, void)
DEFINE_CONSTANT_CALL(0, cuStreamSynchronize, struct CUstream_st *)
DEFINE_CONSTANT_CALL(0, cuStreamDestroy_v2, struct CUstream_st *)
DEFINE_CONSTANT_CALL(0, cuEventDestroy_v2, struct CUevent_st *)
DEFINE_CONSTANT_CALL(0, cuEventQuery, struct CUevent_st *)
DEFINE_CONSTANT_CALL(0, cuEventRecord, struct CUevent_st *, struct CUstream_st *)
DEFINE_CONSTANT_CALL(0, cuMemHostRegister_v2, void *, size_t, unsigned)
DEFINE_CONSTANT_CALL(0, cuMemHostUnregister, void *)
DEFINE_CONSTANT_CALL(0, cuMemSetAccess, pc_cuda_address, size_t, const struct CUmemAccessDesc_st *,
                     size_t)
DEFINE_CONSTANT_CALL(PC_CUDA_ERROR_INVALID_VALUE, cuDeviceCanAccessPeer, int *, int, int)
DEFINE_CONSTANT_CALL(PC_CUDA_ERROR_INVALID_VALUE, cuMemPoolGetAccess, unsigned *,
                     struct CUmemPoolHandle_st *, struct CUmemLocation_st *)

/* Access by an adapter */

static bool can_pin(pc_cuda_address address, size_t size)
{
    if ((address | size) % (size_t)getpagesize() || !size)
        return false;
    for (pc_cuda_address end = address + size; address < end;) {
        const struct range *mapping = find_range(MAPPING, address, 1);

        if (!is_rdma_capable(mapping))
            return false;
        address = mapping->address + mapping->size;
    }
    return true;
}

struct fake_cuda_pin *fake_cuda_pin(pc_cuda_address address, size_t size, void **host_address)
{
    pthread_mutex_lock(&mutex);
    [[gnu::cleanup(unlock_mutex)]] [[maybe_unused]] int guard;

    if (!can_pin(address, size))
        return nullptr;

    struct fake_cuda_pin *pin =
        calloc(1, sizeof(*pin) + (size / GRANULE_SIZE + 2) * sizeof(struct block *));
    if (!pin)
        abort();
    pin->size = size;
    *host_address = pin->pages = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t offset = 0, part_size; offset < size; offset += part_size) {
        const struct range *mapping = find_range(MAPPING, address + offset, 1);
        size_t block_offset = address + offset - mapping->address;

        part_size = MIN(size - offset, mapping->size - block_offset);
        if (mmap(pin->pages + offset, part_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 mapping->block->fd, (off_t)block_offset) == MAP_FAILED)
            abort();
        mapping->block->reference_count++;
        pin->blocks[pin->block_count++] = mapping->block;
    }
    return pin;
}

void fake_cuda_unpin(struct fake_cuda_pin *pin)
{
    pthread_mutex_lock(&mutex);
    munmap(pin->pages, pin->size);
    for (size_t i = 0; i < pin->block_count; i++)
        release_block(pin->blocks[i]);
    pthread_mutex_unlock(&mutex);
    free(pin);
}

/* The contents of the memfd that stands for a dma-buf. */
struct export {
    pc_cuda_address address;
    size_t size;
};

struct fake_cuda_pin *fake_cuda_pin_dmabuf(int fd, size_t offset, size_t size, void **host_address)
{
    struct export export;

    if (pread(fd, &export, sizeof(export), 0) != sizeof(export) || offset + size > export.size)
        return nullptr;
    return fake_cuda_pin(export.address + offset, size, host_address);
}

#ifndef OLD_DRIVER
unsigned cuMemGetHandleForAddressRange(void *handle, pc_cuda_address address, size_t size,
                                       unsigned handle_type, unsigned long long)
{
    ENTER_CONTEXT();
    if (has_mode("no-dmabuf"))
        return PC_CUDA_ERROR_NOT_SUPPORTED;
    if (handle_type != PC_CUDA_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || !can_pin(address, size))
        return PC_CUDA_ERROR_INVALID_VALUE;

    int fd = *(int *)handle = memfd_create("fake dma-buf", MFD_CLOEXEC);

    counts.exports++;
    return write(fd, &(struct export){address, size}, sizeof(struct export)) > 0
               ? 0
               : PC_CUDA_ERROR_OUT_OF_MEMORY;
}

unsigned cuFlushGPUDirectRDMAWrites(unsigned, unsigned)
{
    ENTER_CONTEXT();
    if (has_mode("no-flush"))
        return PC_CUDA_ERROR_NOT_SUPPORTED;
    counts.flushes++;
    return 0;
}
#endif
