/* Reads the state of this process's page table entries from /proc/self/pagemap. */
#ifndef MONITOR_FILE_PAGEMAP_H
#define MONITOR_FILE_PAGEMAP_H

#include "util/process.h"
#include "util/range.h"

/* The bits of an entry. */
static constexpr uint64_t PC_PAGEMAP_PRESENT = UINT64_C(1) << 63;
static constexpr uint64_t PC_PAGEMAP_FILE = UINT64_C(1) << 61;
static constexpr uint64_t PC_PAGEMAP_EXCLUSIVE = UINT64_C(1) << 56;

/* Returns a new descriptor for the caller to close, or a negative errno. */
[[nodiscard]] int pc_pagemap_open(void);

/* Returns the descriptor that all threads share. It may be negative, or closed by the program. */
int pc_pagemap_get_descriptor(void);

/* Opens the shared descriptor unless it is open, and returns it. */
int pc_pagemap_reopen(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Closes the shared descriptor. An inherited one describes the parent. */
void pc_pagemap_close(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Reads the entries of `count` pages from `address`. Returns 0 or a negative errno. */
[[nodiscard]] int pc_pagemap_read_entries(int fd, uintptr_t address, size_t count,
                                          uint64_t *entries);

/*
 * Finds the first run of pages in the mapped `range` that are not present. Returns 1 and stores the
 * run or a prefix of it in `out`, 0 if there is none, or a negative errno.
 */
[[nodiscard]] int pc_pagemap_find_absent(int fd, struct pc_range range, struct pc_range *out);

#endif
