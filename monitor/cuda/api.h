/*
 * The part of CUDA's driver API that pincache uses, declared here so that the build needs no CUDA.
 * tests/gpu/declarations.c compares it with cuda.h. Each of CUDA's enums is an `unsigned`.
 */
#ifndef MONITOR_CUDA_API_H
#define MONITOR_CUDA_API_H

#include <stddef.h>

typedef unsigned long long pc_cuda_address;
typedef struct CUctx_st *pc_cuda_context;

/* Each is X(name, value), where CUDA's name has the prefix CU_, and ours has PC_CUDA_. */
#define PC_CUDA_CONSTANTS(X)                                                                       \
    X(POINTER_ATTRIBUTE_CONTEXT, 1)                                                                \
    X(POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                            \
    X(POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                                                            \
    X(POINTER_ATTRIBUTE_BUFFER_ID, 7)                                                              \
    X(POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                             \
    X(POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                         \
    X(POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, 15)                                            \
    X(MEMORYTYPE_DEVICE, 2)                                                                        \
    X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)                                             \
    X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117)                                  \
    X(DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)                                       \
    X(DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                                                     \
    X(GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                                                  \
    X(FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                                                 \
    X(FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)                                          \
    X(FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                                                  \
    X(MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                                                         \
    X(STREAM_NON_BLOCKING, 1)

#define PC_CUDA_DEFINE_CONSTANT(name, value) static constexpr unsigned PC_CUDA_##name = value;
PC_CUDA_CONSTANTS(PC_CUDA_DEFINE_CONSTANT)

struct CUstream_st;

/* Each returns 0 or an error code. The library never links them, and uses only their types. */
unsigned cuInit(unsigned flags);
unsigned cuDeviceGetCount(int *count);
unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int device);
unsigned cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active);
unsigned cuDevicePrimaryCtxRetain(pc_cuda_context *context, int device);
unsigned cuDevicePrimaryCtxRelease_v2(int device);
unsigned cuCtxGetCurrent(pc_cuda_context *context);
unsigned cuCtxPushCurrent_v2(pc_cuda_context context);
unsigned cuCtxPopCurrent_v2(pc_cuda_context *context);
unsigned cuPointerGetAttribute(void *value, unsigned attribute, pc_cuda_address address);
unsigned cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                pc_cuda_address address);
unsigned cuPointerSetAttribute(const void *value, unsigned attribute, pc_cuda_address address);
unsigned cuMemGetAddressRange_v2(pc_cuda_address *base, size_t *size, pc_cuda_address address);
unsigned cuStreamCreate(struct CUstream_st **stream, unsigned flags);
unsigned cuStreamDestroy_v2(struct CUstream_st *stream);
unsigned cuStreamSynchronize(struct CUstream_st *stream);
unsigned cuMemcpyAsync(pc_cuda_address destination, pc_cuda_address source, size_t size,
                       struct CUstream_st *stream);

/* Drivers before CUDA 11.7 and 11.3 lack these, respectively. */
unsigned cuMemGetHandleForAddressRange(void *handle, pc_cuda_address address, size_t size,
                                       unsigned handle_type, unsigned long long flags);
unsigned cuFlushGPUDirectRDMAWrites(unsigned target, unsigned scope);

#endif
