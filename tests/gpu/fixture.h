/*
 * A cache on the first CUDA device, for tests that run on a real driver or on the fake one. They do
 * not use Check, so that they need nothing else on the machine that has the GPU.
 */
#ifndef TESTS_GPU_FIXTURE_H
#define TESTS_GPU_FIXTURE_H

#include "tests/gpu/fake_cuda.h"

#include <pincache/rcache.h>

#include <stdatomic.h>

#pragma weak fake_cuda_get_counts

static constexpr size_t SEGMENT_SIZE = 2 << 20;

#define EXPECT(condition) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, #condition, 0))
#define EXPECT_SUCCESS(call) expect_success(__FILE__, __LINE__, #call, (long)(call))

struct handle {
    uint64_t generation; /* the value of `current_generation` when it was pinned */
    unsigned memory_type;
};

extern struct pincache *cache;
extern atomic_long live_pin_count;

/* A test increments it when it frees memory, so an older registration of that memory is stale. */
extern uint64_t current_generation;

/* If set, the registrar calls it at each pin. */
extern void (*on_pin)(pc_cuda_address base, size_t length);

[[noreturn]] void fail_test(const char *file, int line, const char *expression, long result);
void expect_success(const char *file, int line, const char *expression, long result);

static inline bool is_fake_driver(void)
{
    return fake_cuda_get_counts != nullptr;
}

/* Returns false if there is no device. */
bool open_device(void);

void open_cache(void);
void close_cache(void);
struct pincache_stats get_stats(void);

/* Acquires and releases the range, and returns the handle that it had. */
struct handle use_range(pc_cuda_address address, size_t size);

/* Maps new pages at `address`, which is reserved. */
void map_segment(pc_cuda_address address, bool is_rdma_capable);

/* Maps the pages that are at `source` at `address` too. */
void map_alias(pc_cuda_address address, pc_cuda_address source);

void write_word(pc_cuda_address address, uint64_t value);
uint64_t read_word(pc_cuda_address address);

#endif
