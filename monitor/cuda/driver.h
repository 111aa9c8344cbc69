/* Access to the CUDA driver that the program has loaded. */
#ifndef MONITOR_CUDA_DRIVER_H
#define MONITOR_CUDA_DRIVER_H

#include "monitor/cuda/api.h"

#include <stdint.h>

#define PC_CUDA_REQUIRED_CALLS(X)                                                                  \
    X(cuInit)                                                                                      \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease_v2)                                                                \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxPushCurrent_v2)                                                                         \
    X(cuCtxPopCurrent_v2)                                                                          \
    X(cuPointerGetAttribute)                                                                       \
    X(cuPointerGetAttributes)                                                                      \
    X(cuPointerSetAttribute)                                                                       \
    X(cuMemGetAddressRange_v2)                                                                     \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy_v2)                                                                          \
    X(cuStreamSynchronize)                                                                         \
    X(cuMemcpyAsync)

/* These are nullptr if the driver lacks them. */
#define PC_CUDA_OPTIONAL_CALLS(X) X(cuMemGetHandleForAddressRange) X(cuFlushGPUDirectRDMAWrites)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a member's name. */
#define PC_CUDA_DECLARE_CALL(name) typeof(name) *name;
struct pc_cuda_driver {
    PC_CUDA_REQUIRED_CALLS(PC_CUDA_DECLARE_CALL)
    PC_CUDA_OPTIONAL_CALLS(PC_CUDA_DECLARE_CALL)
};

static constexpr char PC_CUDA_LIBRARY_NAME[] = "libcuda.so.1";

/*
 * Returns nullptr unless the program has loaded the driver. Until then, each call searches the
 * loaded objects with dlopen(), so no lock of this library may be held.
 */
const struct pc_cuda_driver *pc_cuda_find_driver(void);

struct pc_cuda_allocation {
    unsigned long long id;   /* never reused within the process */
    pc_cuda_context context; /* nullptr for memory of a pool or of cuMemMap() */
    int device;
    unsigned is_managed;
};

/* Returns whether `address` is in device or managed memory. Makes one driver call. */
[[nodiscard]] bool pc_cuda_find_allocation(const struct pc_cuda_driver *driver, uintptr_t address,
                                           struct pc_cuda_allocation *out);

/* What pc_cuda_enter_context() did, and so what pc_cuda_leave_context() must undo. */
enum pc_cuda_context_entry : uint8_t {
    PC_CUDA_CONTEXT_UNCHANGED,
    PC_CUDA_CONTEXT_PUSHED,
    PC_CUDA_CONTEXT_RETAINED
};

/*
 * Makes a context current that can use `allocation`, since the calling thread may have none. If
 * there is no such context, the following driver calls fail.
 */
[[nodiscard]] enum pc_cuda_context_entry
pc_cuda_enter_context(const struct pc_cuda_driver *driver,
                      const struct pc_cuda_allocation *allocation);

void pc_cuda_leave_context(const struct pc_cuda_driver *driver,
                           const struct pc_cuda_allocation *allocation,
                           enum pc_cuda_context_entry entry);

/* Returns 0 if the driver does not know the attribute. */
int pc_cuda_get_device_attribute(const struct pc_cuda_driver *driver, unsigned attribute,
                                 int device);

#endif
