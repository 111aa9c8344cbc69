/*
 * Finds an anonymous mapping without PROCMAP_QUERY (Linux 6.11), in a time that does not depend on
 * the number of mappings. No function here changes the address space or calls the allocator.
 */
#ifndef MONITOR_MAPPING_PROBE_H
#define MONITOR_MAPPING_PROBE_H

#include "util/range.h"

/*
 * Stores the bounds of the mapping at `address` in `*out`, if it is private, has no file and is not
 * the main thread's stack. Returns false otherwise, and whenever the kernel's answers are unclear.
 */
[[nodiscard]] bool pc_probe_anonymous_mapping(uintptr_t address, struct pc_range *out);

/* Returns whether the page at `address` can be read. The read may cause a page fault. */
bool pc_probe_is_readable(uintptr_t address);

#endif
