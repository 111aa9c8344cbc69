/* The libraries' background threads. <pincache/thread.h> has the call that starts one. */
#ifndef UTIL_THREAD_H
#define UTIL_THREAD_H

#include "util/address_space.h"

#include <pincache/thread.h>

/* Used if a stack of the default size, usually 8 MiB, exceeds `ulimit -v` or `ulimit -l`. */
static constexpr size_t PC_SMALL_STACK_SIZE = 512 * 1024;

/* After a thread has failed to start, returns a sentence that names the limit to raise. */
static inline const char *pc_get_thread_failure_advice(void)
{
    const char *advice = pc_get_mapping_failure_advice(2 * PC_SMALL_STACK_SIZE);

    return advice ? advice : "Check `ulimit -u` and the cgroup's pids.max";
}

#endif
