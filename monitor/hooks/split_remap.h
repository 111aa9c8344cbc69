/*
 * Makes mremap work on a range that a watch has split into several mappings.
 *
 * The kernel does not merge two mappings that were written while only one of them was watched, and
 * mremap fails with EFAULT on a range that spans both. Without the watch it would have succeeded.
 */
#ifndef MONITOR_HOOKS_SPLIT_REMAP_H
#define MONITOR_HOOKS_SPLIT_REMAP_H

#include "util/range.h"

/*
 * Makes the mremap call that has these `arguments`, one mapping at a time if necessary, and returns
 * its result. `source` and `target` are its page-aligned ranges, of which the caller has begun the
 * changes. `target` is empty without MREMAP_FIXED.
 */
long pc_invoke_mremap(const long arguments[6], struct pc_range source, struct pc_range target);

#endif
