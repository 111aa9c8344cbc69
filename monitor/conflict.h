/*
 * The files that a process cannot use together with watches. NVIDIA's driver fails a GPU's access
 * to a watched mapping, and the kernel lets only one userfaultfd register a mapping.
 */
#ifndef MONITOR_CONFLICT_H
#define MONITOR_CONFLICT_H

/* Returns whether `fd` refers to such a file. Makes only raw system calls. */
bool pc_conflict_matches_descriptor(int fd);

/*
 * Returns 0, or -EBUSY with an error message if a descriptor other than `own_fd` refers to such a
 * file. Allocates.
 */
[[nodiscard]] int pc_conflict_check_descriptors(int own_fd);

#endif
