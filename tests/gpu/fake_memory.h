/* The fake driver's address space and physical memory. The caller serializes all calls. */
#ifndef TESTS_GPU_FAKE_MEMORY_H
#define TESTS_GPU_FAKE_MEMORY_H

#include "tests/gpu/cuda_api.h"

#include <stdint.h>
#include <sys/queue.h>

static constexpr size_t GRANULE_SIZE = 2 << 20;
static constexpr size_t DEVICE_MEMORY_SIZE = (size_t)4 << 30;

/* Physical pages, which are freed with their last reference. */
struct block {
    int fd;
    char *bytes;
    size_t size;
    unsigned reference_count;
    bool is_rdma_capable;
};

enum range_kind : uint8_t { KIND_SMALL, KIND_LARGE, KIND_MANAGED, KIND_POOL, KIND_VIRTUAL };

/*
 * The three levels of the address space. A reservation contains mappings, each of which has a
 * block, and a mapping contains allocations, each of which has an ID.
 */
enum level : uint8_t { RESERVATION, MAPPING, ALLOCATION, LEVEL_COUNT };

struct range {
    pc_cuda_address address;
    size_t size;
    enum range_kind kind;
    struct block *block; /* of a mapping */
    unsigned long long id;
    LIST_ENTRY(range) link;
};

extern size_t allocated_size;

/* Returns nullptr if the device memory is exhausted. */
struct block *create_block(size_t size, bool is_rdma_capable);
void release_block(struct block *block);

/* Returns the first range of `level` that overlaps `size` bytes at `address`, or nullptr. */
struct range *find_range(enum level level, pc_cuda_address address, size_t size);

/* Returns the first range of `level`. LIST_NEXT() gives the others. */
struct range *get_first_range(enum level level);

/* Returns the lowest address in `parent` with no range of `level`, or 0. nullptr is all addresses.
 */
pc_cuda_address find_gap(enum level level, const struct range *parent, size_t size,
                         size_t alignment);

/* A mapping takes a reference to `block`. */
struct range *add_range(enum level level, pc_cuda_address address, size_t size,
                        enum range_kind kind, struct block *block);

/* Removes the ranges of `level` and of the levels within it that overlap the given one. */
void remove_ranges(enum level level, pc_cuda_address address, size_t size);

#endif
