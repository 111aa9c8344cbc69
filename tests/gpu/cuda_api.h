/* The further parts of CUDA's driver API that the tests and Open MPI use; see monitor/cuda/api.h.
 */
#ifndef TESTS_GPU_CUDA_API_H
#define TESTS_GPU_CUDA_API_H

#include "monitor/cuda/api.h"

#define TEST_CUDA_CONSTANTS(X)                                                                     \
    X(POINTER_ATTRIBUTE_MEMPOOL_HANDLE, 17)                                                        \
    X(DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 88)                                                 \
    X(DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 115)                                                \
    X(MEM_ALLOCATION_TYPE_PINNED, 1)                                                               \
    X(MEM_LOCATION_TYPE_DEVICE, 1)                                                                 \
    X(MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                                          \
    X(MEM_ATTACH_GLOBAL, 1)                                                                        \
    X(MEMHOSTREGISTER_DEVICEMAP, 2)
TEST_CUDA_CONSTANTS(PC_CUDA_DEFINE_CONSTANT)

/* Each is X(name, value), where CUDA's name has the prefix CUDA_ERROR_. */
#define TEST_CUDA_ERRORS(X)                                                                        \
    X(INVALID_VALUE, 1)                                                                            \
    X(OUT_OF_MEMORY, 2)                                                                            \
    X(INVALID_CONTEXT, 201)                                                                        \
    X(NOT_FOUND, 500)                                                                              \
    X(NOT_SUPPORTED, 801)
#define TEST_CUDA_DEFINE_ERROR(name, value) static constexpr unsigned PC_CUDA_ERROR_##name = value;
TEST_CUDA_ERRORS(TEST_CUDA_DEFINE_ERROR)

/* These have the layouts of CUmemAllocationProp and CUmemAccessDesc. */
struct allocation_properties {
    unsigned type, handle_types, location_type;
    int device;
    void *win32_metadata;
    unsigned char compression_type, is_rdma_capable, other_flags[6];
};

struct access_description {
    unsigned location_type;
    int device;
    unsigned flags;
};

struct CUmemAllocationProp_st;
struct CUmemAccessDesc_st;
struct CUmemLocation_st;
struct CUmemPoolHandle_st;
struct CUevent_st;
struct CUmod_st;
struct CUfunc_st;

unsigned cuDeviceGet(int *device, int ordinal);
unsigned cuDeviceGetPCIBusId(char *text, int size, int device);
unsigned cuDeviceCanAccessPeer(int *can_access, int device, int peer_device);
unsigned cuDeviceGetDefaultMemPool(struct CUmemPoolHandle_st **pool, int device);
unsigned cuDevicePrimaryCtxReset_v2(int device);
unsigned cuCtxSetCurrent(pc_cuda_context context);
unsigned cuCtxGetDevice(int *device);
unsigned cuCtxSynchronize(void);
unsigned cuEventCreate(struct CUevent_st **event, unsigned flags);
unsigned cuEventDestroy_v2(struct CUevent_st *event);
unsigned cuEventQuery(struct CUevent_st *event);
unsigned cuEventRecord(struct CUevent_st *event, struct CUstream_st *stream);
unsigned cuMemGetInfo_v2(size_t *free_size, size_t *total_size);
unsigned cuMemAlloc_v2(pc_cuda_address *address, size_t size);
unsigned cuMemAllocManaged(pc_cuda_address *address, size_t size, unsigned flags);
unsigned cuMemFree_v2(pc_cuda_address address);
unsigned cuMemAllocAsync(pc_cuda_address *address, size_t size, struct CUstream_st *stream);
unsigned cuMemFreeAsync(pc_cuda_address address, struct CUstream_st *stream);
unsigned cuMemPoolTrimTo(struct CUmemPoolHandle_st *pool, size_t min_size);
unsigned cuMemPoolGetAccess(unsigned *flags, struct CUmemPoolHandle_st *pool,
                            struct CUmemLocation_st *location);
unsigned cuMemHostRegister_v2(void *address, size_t size, unsigned flags);
unsigned cuMemHostUnregister(void *address);
unsigned cuMemAddressReserve(pc_cuda_address *address, size_t size, size_t alignment,
                             pc_cuda_address hint, unsigned long long flags);
unsigned cuMemAddressFree(pc_cuda_address address, size_t size);
unsigned cuMemCreate(unsigned long long *handle, size_t size,
                     const struct CUmemAllocationProp_st *properties, unsigned long long flags);
unsigned cuMemRelease(unsigned long long handle);
unsigned cuMemMap(pc_cuda_address address, size_t size, size_t offset, unsigned long long handle,
                  unsigned long long flags);
unsigned cuMemUnmap(pc_cuda_address address, size_t size);
unsigned cuMemSetAccess(pc_cuda_address address, size_t size,
                        const struct CUmemAccessDesc_st *descriptions, size_t count);
unsigned cuMemGetAccess(unsigned long long *flags, const struct CUmemLocation_st *location,
                        pc_cuda_address address);
unsigned cuMemRetainAllocationHandle(unsigned long long *handle, void *address);
unsigned cuMemGetAllocationPropertiesFromHandle(struct CUmemAllocationProp_st *properties,
                                                unsigned long long handle);

/* The fake driver lacks these, since it cannot run a kernel. */
unsigned cuModuleLoadData(struct CUmod_st **module, const void *image);
unsigned cuModuleGetFunction(struct CUfunc_st **function, struct CUmod_st *module,
                             const char *name);
unsigned cuLaunchKernel(struct CUfunc_st *function, unsigned grid_x, unsigned grid_y,
                        unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned shared_size, struct CUstream_st *stream, void **parameters,
                        void **options);

#endif
