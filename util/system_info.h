/* Properties of the machine, and of the parallel job as its launcher's variables describe it. */
#ifndef UTIL_SYSTEM_INFO_H
#define UTIL_SYSTEM_INFO_H

#include <stddef.h>

size_t pc_get_page_size(void);

/*
 * Returns the smaller of the RAM size and the cgroup memory limit, in bytes. `root` is the
 * directory that contains /proc and /sys; it is "" except in tests.
 */
size_t pc_get_memory_limit(const char *root);

/* Returns the number of the job's ranks on this node, or 1 outside a job. */
size_t pc_get_local_rank_count(void);

/* Returns this process's index among the ranks on this node, or -1 outside a job. */
long pc_get_local_rank(void);

/* Returns this process's rank in the whole job, or -1 outside a job. */
long pc_get_job_rank(void);

/* Returns the number of ranks that were launched together with this process, or -1. */
long pc_get_job_size(void);

/* Returns the batch scheduler's job ID, or else the launcher's. Returns nullptr outside a job. */
const char *pc_get_job_id(void);

/* Returns the ID of this launch, of which a batch job may have several, or nullptr. */
const char *pc_get_job_step(void);

/* Returns the user's name from the environment, or nullptr. */
const char *pc_get_user_name(void);

#endif
