#ifndef RCACHE_VALIDATE_H
#define RCACHE_VALIDATE_H

#include "rcache/cache.h"

/*
 * Applies every change that has returned to the state word of `region`, as far as it concerns
 * `bytes`. The caller has a reference to the region, and reads the word afterwards. Returns 1 if it
 * made a system call, 0 if not, and -EAGAIN if a change may still be missing.
 */
[[nodiscard]] int pc_validate_region(struct pincache *cache, struct pincache_region *region,
                                     struct pc_range bytes) PC_EXCLUDES(PC_PROCESS_LOCK);

/* The same for all of the region. Does nothing if its state word is current already. */
[[nodiscard]] int pc_validate_whole_region(struct pincache *cache, struct pincache_region *region)
    PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
