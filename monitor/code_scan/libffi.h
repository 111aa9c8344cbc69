/*
 * Recognizes the executable memory in which libffi keeps closures, such as Python's ctypes
 * callbacks. libffi writes only trampolines there, which make no system call.
 *
 * libffi has no interface for this, so these functions read the state of its allocator (dlmalloc).
 * If they do not recognize that state, the memory counts as generated code. They take no lock, do
 * not allocate, and are async-signal-safe.
 */
#ifndef MONITOR_CODE_SCAN_LIBFFI_H
#define MONITOR_CODE_SCAN_LIBFFI_H

#include "util/range.h"

/* Records the .bss section of a copy of libffi. */
void pc_libffi_add_data(struct pc_range data);

/* Forgets the sections that overlap `range`, which has been unmapped. */
void pc_libffi_remove_data(struct pc_range range);

/* Returns whether this thread holds one of libffi's mutexes, and so is inside its allocator. */
bool pc_libffi_is_allocating(void);

/* Returns whether the allocator's list of segments covers all of `range`. */
bool pc_libffi_owns_range(struct pc_range range);

#endif
