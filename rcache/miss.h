/* Pins a new region for a request that no cached region serves. */
#ifndef RCACHE_MISS_H
#define RCACHE_MISS_H

#include "rcache/cache.h"

/* The results of the slow path, apart from 0 and a negative errno. */
enum pc_retry_reason : int {
    PC_RETRY_LOOKUP = 1, /* the lock was released, so the lookup must be repeated */
    PC_RETRY_LATER       /* PINCACHE_MODE_KEPT only: a memory call on the range is in progress */
};

/*
 * Continues a failed lookup under the same hold of the lock, so that the index cannot change in
 * between. `first_overlap` is the first indexed entry that overlaps the request, or nullptr.
 * Returns 0, a negative errno or an enum pc_retry_reason.
 */
[[nodiscard]] int pc_handle_miss_and_unlock(struct pincache *cache, struct pc_request *request,
                                            struct pc_entry *first_overlap,
                                            struct pincache_region **out)
    PC_RELEASES(PC_PROCESS_LOCK);

/* Waits, for a limited time, until the REGISTERING `entry` has left that state. */
void pc_wait_for_pin_and_unlock(struct pincache *cache, const struct pc_entry *entry)
    PC_RELEASES(PC_PROCESS_LOCK);

/* Sets the error message for a failed allocation of metadata, and returns -ENOMEM. */
int pc_report_metadata_exhaustion(void);

#endif
