#include "util/page_alloc.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Smaller tables come from calloc, which may write every page but needs no mapping of its own. */
static constexpr size_t MIN_MMAP_BYTES = 128 * 1024;

void *pc_alloc_pages(size_t bytes)
{
    if (bytes < MIN_MMAP_BYTES)
        return calloc(1, bytes);
    void *table = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return table == MAP_FAILED ? nullptr : table;
}

void *pc_alloc_dense_pages(size_t bytes)
{
    void *table = pc_alloc_pages(bytes);

    /* Without huge pages, TLB misses dominate the time of a lookup in a large table. */
    if (table && bytes >= PC_HUGE_PAGE_SIZE)
        madvise(table, bytes, MADV_HUGEPAGE);
    return table;
}

void pc_free_pages(void *table, size_t bytes)
{
    if (bytes < MIN_MMAP_BYTES)
        free(table);
    else if (table)
        munmap(table, bytes);
}

void pc_discard_pages(void *table, size_t bytes)
{
    if (bytes >= MIN_MMAP_BYTES)
        madvise(table, bytes, MADV_DONTNEED);
}
