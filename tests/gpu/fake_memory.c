#include "tests/gpu/fake_memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

size_t allocated_size;

static LIST_HEAD(, range) ranges[LEVEL_COUNT];
static struct range address_space;

struct block *create_block(size_t size, bool is_rdma_capable)
{
    if (size > DEVICE_MEMORY_SIZE - allocated_size)
        return nullptr;

    struct block *block = malloc(sizeof(*block));
    int fd = memfd_create("fake device memory", MFD_CLOEXEC);

    if (!block || ftruncate(fd, (off_t)size) != 0)
        abort();
    *block = (struct block){fd, mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
                            size, .reference_count = 1, is_rdma_capable};
    allocated_size += size;
    return block;
}

void release_block(struct block *block)
{
    if (--block->reference_count)
        return;
    allocated_size -= block->size;
    munmap(block->bytes, block->size);
    close(block->fd);
    free(block);
}

struct range *get_first_range(enum level level)
{
    return LIST_FIRST(&ranges[level]);
}

struct range *find_range(enum level level, pc_cuda_address address, size_t size)
{
    struct range *range;

    LIST_FOREACH (range, &ranges[level], link) {
        if (address < range->address + range->size && range->address < address + size)
            break;
    }
    return range;
}

pc_cuda_address find_gap(enum level level, const struct range *parent, size_t size,
                         size_t alignment)
{
    if (!address_space.size) {
        address_space.size = 2 * DEVICE_MEMORY_SIZE;
        address_space.address = (uintptr_t)mmap(nullptr, address_space.size, PROT_NONE,
                                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    parent = parent ?: &address_space;

    pc_cuda_address address = roundup(parent->address, alignment);

    for (const struct range *range; (range = find_range(level, address, size));)
        address = roundup(range->address + range->size, alignment);
    return address + size <= parent->address + parent->size ? address : 0;
}

struct range *add_range(enum level level, pc_cuda_address address, size_t size,
                        enum range_kind kind, struct block *block)
{
    static unsigned long long last_id;
    struct range *range = malloc(sizeof(*range));

    if (!range)
        abort();
    *range = (struct range){address, size, kind, block, .id = ++last_id};
    if (block)
        block->reference_count++;
    LIST_INSERT_HEAD(&ranges[level], range, link);
    return range;
}

void remove_ranges(enum level level, pc_cuda_address address, size_t size)
{
    for (; level < LEVEL_COUNT; level++) {
        for (struct range *range = get_first_range(level), *next; range; range = next) {
            next = LIST_NEXT(range, link);
            if (address >= range->address + range->size || range->address >= address + size)
                continue;
            LIST_REMOVE(range, link);
            if (range->block)
                release_block(range->block);
            free(range);
        }
    }
}
