/* The calls of <pincache/device.h>, for CUDA devices. */
#include "monitor/cuda/driver.h"

#include <pincache/device.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static constexpr char PEER_MEMORY_MODULE_PATH[] = "/sys/module/nvidia_peermem";

/* The driver and the context for the calls on one allocation. */
struct access {
    const struct pc_cuda_driver *driver;
    struct pc_cuda_allocation allocation;
    enum pc_cuda_context_entry entry;
};

[[nodiscard]] static int find_allocation(const void *address, struct access *out)
{
    out->driver = pc_cuda_find_driver();
    if (out->driver && pc_cuda_find_allocation(out->driver, (uintptr_t)address, &out->allocation))
        return 0;
    pincache_fail(-EFAULT, "the address %p is not in the memory of a CUDA device", address);
    return -EFAULT;
}

static void enter_context(struct access *access)
{
    access->entry = pc_cuda_enter_context(access->driver, &access->allocation);
}

/* Converts `error`, the result of the driver's `call_name`, to 0 or `errno_value`. */
static int leave_context(const struct access *access, const char *call_name, unsigned error,
                         int errno_value)
{
    pc_cuda_leave_context(access->driver, &access->allocation, access->entry);
    return error ? pincache_fail(errno_value, "%s failed on device %d with CUDA error %u",
                                 call_name, access->allocation.device, error)
                 : 0;
}

static int get_attribute(const struct access *access, unsigned attribute)
{
    return pc_cuda_get_device_attribute(access->driver, attribute, access->allocation.device);
}

int pincache_device_contains(const void *address)
{
    const struct pc_cuda_driver *driver = pc_cuda_find_driver();

    return driver
               ? pc_cuda_find_allocation(driver, (uintptr_t)address, &(struct pc_cuda_allocation){})
               : -ENODEV;
}

int pincache_device_export(const void *address, void *base, size_t length)
{
    struct access access;
    int fd = -1, ret = find_allocation(address, &access);

    if (ret < 0)
        return ret;
    if (access.allocation.is_managed)
        return pincache_fail(-EMEDIUMTYPE, "the memory at %p is managed, and cannot be registered",
                             address);
    if (!access.driver->cuMemGetHandleForAddressRange ||
        !get_attribute(&access, PC_CUDA_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return pincache_fail(-EOPNOTSUPP, "the driver cannot export a dma-buf of device %d",
                             access.allocation.device);
    enter_context(&access);
    unsigned error = access.driver->cuMemGetHandleForAddressRange(
        &fd, (uintptr_t)base, length, PC_CUDA_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    ret = leave_context(&access, "cuMemGetHandleForAddressRange", error, -EINVAL);
    if (ret < 0)
        return ret;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

/*
 * A device that has no such call sees the data in all work that is submitted after the transfer's
 * completion, though not in a kernel that is already running.
 */
int pincache_device_flush(const void *address)
{
    struct access access;
    int ret = find_allocation(address, &access);

    if (ret < 0 || !access.driver->cuFlushGPUDirectRDMAWrites ||
        get_attribute(&access, PC_CUDA_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
            (int)PC_CUDA_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER ||
        !(get_attribute(&access, PC_CUDA_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
          PC_CUDA_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        return ret;
    enter_context(&access);
    unsigned error = access.driver->cuFlushGPUDirectRDMAWrites(
        PC_CUDA_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
        PC_CUDA_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
    return leave_context(&access, "cuFlushGPUDirectRDMAWrites", error, -EIO);
}

/* The default stream would wait for the program's kernels, so the copy has a stream of its own. */
int pincache_device_copy(void *destination, const void *source, size_t length)
{
    struct access access;
    struct CUstream_st *stream;

    if (!length)
        return 0;
    if (find_allocation(destination, &access) < 0 && find_allocation(source, &access) < 0)
        return pincache_fail(-EFAULT, "neither destination (%p) nor source (%p) is device memory",
                             destination, source);

    const struct pc_cuda_driver *driver = access.driver;

    enter_context(&access);
    unsigned error = driver->cuStreamCreate(&stream, PC_CUDA_STREAM_NON_BLOCKING);
    if (!error) {
        error = driver->cuMemcpyAsync((uintptr_t)destination, (uintptr_t)source, length, stream)
                    ?: driver->cuStreamSynchronize(stream);
        driver->cuStreamDestroy_v2(stream);
    }
    return leave_context(&access, "cuMemcpyAsync", error, -EIO);
}

int pincache_device_probe(int index)
{
    const struct pc_cuda_driver *driver =
        dlopen(PC_CUDA_LIBRARY_NAME, RTLD_LAZY) ? pc_cuda_find_driver() : nullptr;
    int device_count = 0, methods = 0;

    if (!driver)
        return pincache_fail(-ENODEV, "NVIDIA's driver library %s is not installed",
                             PC_CUDA_LIBRARY_NAME);

    unsigned error = driver->cuInit(0) ?: driver->cuDeviceGetCount(&device_count);

    if (error)
        return pincache_fail(-ENODEV, "the CUDA driver did not start (CUDA error %u)", error);
    if (index < 0 || index >= device_count)
        return pincache_fail(-ENODEV, "there is no CUDA device with the index %d", index);

    /* A driver that does not know the attribute may still support nvidia-peermem. */
    int supports_rdma = true;

    driver->cuDeviceGetAttribute(&supports_rdma, PC_CUDA_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
                                 index);
    if (!supports_rdma) {
        pincache_fail(-EOPNOTSUPP, "the device does not support GPUDirect RDMA");
        return 0;
    }
    if (driver->cuMemGetHandleForAddressRange &&
        pc_cuda_get_device_attribute(driver, PC_CUDA_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, index))
        methods |= PINCACHE_DEVICE_DMABUF;
    if (access(PEER_MEMORY_MODULE_PATH, F_OK) == 0)
        methods |= PINCACHE_DEVICE_PEER_MEMORY;
    if (!methods)
        pincache_fail(-EOPNOTSUPP,
                      "the driver cannot export a dma-buf, and nvidia-peermem is not loaded. Use "
                      "NVIDIA's open kernel modules with CUDA 11.7 or later, or run "
                      "`modprobe nvidia-peermem`");
    return methods;
}
