#ifndef RCACHE_RELEASE_H
#define RCACHE_RELEASE_H

#include "util/process.h"

#include <pincache/rcache.h>

/* Drops a reference that this thread has just added, without changing the time of last use. */
void pc_undo_reference(struct pincache_region *region) PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
