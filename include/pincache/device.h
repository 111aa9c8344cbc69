/*
 * Memory of a GPU, which the processor cannot access. These calls use the device's driver only if
 * the program has loaded it. All may be called from any thread, with or without a device context.
 */
#ifndef PINCACHE_DEVICE_H
#define PINCACHE_DEVICE_H

#include <pincache/error.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Returns 1 if `address` is in device or managed memory, 0 if not, and -ENODEV if the program has
 * loaded no driver. It takes tens of microseconds to find that out.
 */
int pincache_device_contains(const void *address);

/*
 * Returns a dma-buf descriptor for the page-aligned range, which the caller closes, or a negative
 * errno. `address` is any allocated byte within the range. -EMEDIUMTYPE means managed memory, whose
 * pages migrate, so that it must not be registered in any other way either.
 */
int pincache_device_export(const void *address, void *base, size_t length);

/*
 * Makes the data that an adapter has written to the memory at `address` visible to its device.
 * Returns 0 or a negative errno.
 */
int pincache_device_flush(const void *address);

/*
 * Copies `length` bytes through the driver, and waits for the copy. At least one of the two buffers
 * is device memory. Returns 0 or a negative errno.
 */
int pincache_device_copy(void *destination, const void *source, size_t length);

/* The ways in which an adapter can register the memory of a device. */
enum { PINCACHE_DEVICE_DMABUF = 1, PINCACHE_DEVICE_PEER_MEMORY = 2 };

/*
 * For diagnostic tools: loads and initializes the driver. Returns the PINCACHE_DEVICE_ bits that
 * work for the device with that `index`, or a negative errno, which is -ENODEV if there is no such
 * device. Unless a bit is set, pincache_last_error() gives the reason.
 */
int pincache_device_probe(int index);

#ifdef __cplusplus
}
#endif

#endif
