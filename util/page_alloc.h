/*
 * Zeroed allocations for tables. A large one uses physical memory only where it is written. These
 * functions call libc, so the caller must not hold the process lock.
 */
#ifndef UTIL_PAGE_ALLOC_H
#define UTIL_PAGE_ALLOC_H

#include <stddef.h>

static constexpr size_t PC_HUGE_PAGE_SIZE = 2 << 20;

/* Returns nullptr if there is no memory. */
void *pc_alloc_pages(size_t bytes);

/* The same for a table that will be written throughout, and so benefits from huge pages. */
void *pc_alloc_dense_pages(size_t bytes);

/* `bytes` is the size of the allocation. `table` may be nullptr. */
void pc_free_pages(void *table, size_t bytes);

/* Frees the physical memory of a table that other threads may still read. They may see zeros. */
void pc_discard_pages(void *table, size_t bytes);

#endif
