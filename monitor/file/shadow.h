/*
 * A *shadow* is a second, inaccessible mapping of shared memory, populated once. When any process
 * removes a page from the underlying file, the kernel clears the page's entry in every mapping. The
 * application's next access fills its own entry again, but nothing fills the shadow's.
 */
#ifndef MONITOR_FILE_SHADOW_H
#define MONITOR_FILE_SHADOW_H

#include "monitor/proc_maps.h"

struct pc_shadow {
    struct pc_range range; /* the application's addresses; empty if there is no shadow */
    uintptr_t address;     /* of the shadow of range.start */
};

/* Returns whether shadows detect a removed page on this kernel. The first call tests that. */
bool pc_shadow_is_supported(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Creates the shadow of `range`, which is part of `mapping`. If `fd` is not negative, it maps that
 * file, because the kernel cannot duplicate a hugetlb mapping. Returns 0, -EOPNOTSUPP if this
 * mapping cannot have a shadow, or another negative errno.
 */
[[nodiscard]] int pc_shadow_create(const struct pc_mapping *mapping, struct pc_range range, int fd,
                                   struct pc_shadow *out) PC_EXCLUDES(PC_PROCESS_LOCK);
void pc_shadow_destroy(const struct pc_shadow *shadow);

/* Ends the shadow's reference to the pages of `range`, which then count as removed. */
void pc_shadow_drop_range(const struct pc_shadow *shadow, struct pc_range range);

/*
 * Finds the first run of removed pages in `range`. Returns 1 and stores it in `hole`, 0 if there is
 * none, or a negative errno. `pagemap_fd` is from pagemap.h. Makes only raw system calls.
 */
[[nodiscard]] int pc_shadow_find_hole(const struct pc_shadow *shadow, int pagemap_fd,
                                      struct pc_range range, struct pc_range *hole);

/* Returns 0 if no page of `range` has been removed, and otherwise -ESTALE or -EAGAIN. */
[[nodiscard]] int pc_shadow_check_range(const struct pc_shadow *shadow, struct pc_range range)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/* A forked child inherits no shadow. */
void pc_shadow_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
