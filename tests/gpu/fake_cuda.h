/*
 * A fake libcuda.so.1 with one device. The processor cannot access its addresses, it reuses them,
 * and each new mapping has new pages. The variable FAKE_CUDA lists modes, and is read at each call:
 *
 *   no-dmabuf   the device cannot export a dma-buf
 *   no-rdma     no memory can be used for RDMA
 *   unordered   the device sees an adapter's writes only after cuFlushGPUDirectRDMAWrites()
 *   no-flush    it does not support that call either
 *
 * Compiled with OLD_DRIVER, it lacks the calls and attributes of CUDA 11 and later.
 */
#ifndef TESTS_GPU_FAKE_CUDA_H
#define TESTS_GPU_FAKE_CUDA_H

#include "tests/gpu/cuda_api.h"

#include <stdint.h>

/* The calls that this thread has made, and the calls of some kinds that the process has made. */
struct fake_cuda_counts {
    uint64_t thread_calls, copied_bytes, exports, flushes;
};

/* An adapter's view of device memory, which keeps the pages allocated until it is unpinned. */
struct fake_cuda_pin;

/* The tests find these by dlsym(), or declare them weak, since a real driver lacks them. */
struct fake_cuda_counts fake_cuda_get_counts(void);

/* Returns nullptr unless the whole page-aligned range is mapped and can be used for RDMA. */
struct fake_cuda_pin *fake_cuda_pin(pc_cuda_address address, size_t size, void **host_address);

/* The same for a part of a dma-buf that this driver exported. */
struct fake_cuda_pin *fake_cuda_pin_dmabuf(int fd, size_t offset, size_t size, void **host_address);

void fake_cuda_unpin(struct fake_cuda_pin *pin);

#endif
