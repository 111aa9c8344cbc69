/* Enlarges a cache's tables. Allocating can run a memory hook, so the lock must not be held. */
#ifndef RCACHE_GROWTH_H
#define RCACHE_GROWTH_H

#include "rcache/cache.h"

/* Adds a slab of free entries, and enlarges the index to match. Returns 0 or -ENOMEM. */
[[nodiscard]] int pc_grow_entries(struct pincache *cache) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Enlarges the lookup table to 2^bits slots. If that fails, hits are only slower. */
void pc_grow_lookup_table(struct pincache *cache, unsigned bits) PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
