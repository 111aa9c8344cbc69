/* The callbacks through which the monitor reports changes of memory to a cache. */
#ifndef RCACHE_INVALIDATE_H
#define RCACHE_INVALIDATE_H

#include "rcache/cache.h"

/* Fills cache->subscriber. The cache's registrar must be set. */
void pc_init_subscriber(struct pincache *cache);

#endif
