/*
 * The per-thread tables of counters, which <pincache/hit.h> describes. When a thread exits, its
 * counts remain in an idle table of its group, which passes to the next new thread in that group.
 */
#ifndef RCACHE_THREAD_COUNTERS_H
#define RCACHE_THREAD_COUNTERS_H

#include "rcache/region_state.h"
#include "util/process.h"

#include <pincache/rcache.h>

struct pc_counter_totals {
    int64_t count;
    /* As bit-fields, these let the struct be returned in two registers. */
    uint64_t last_use_time : 63; /* the latest of any thread */
    bool has_nonzero_count : 1;  /* some thread's count is not 0, even if `count` is */
};

/* Must precede the first pc_counters_grow_table(). Later calls do nothing. */
void pc_counters_init(void);

/* Makes this thread's table large enough for the counter at `offset`. Returns 0 or -ENOMEM. */
[[nodiscard]] int pc_counters_grow_table(size_t offset) PC_EXCLUDES(PC_PROCESS_LOCK);

static inline bool pc_thread_has_counter(size_t offset)
{
    return offset < pincache_hit_thread_state.table_size;
}

static inline struct pincache_hit_counter *pc_thread_get_counter(size_t offset)
{
    return pincache_hit_get_counter(pincache_hit_thread_state.table, offset);
}

static inline void pc_thread_add_count(size_t offset, int64_t delta)
{
    pincache_hit_add_count(pc_thread_get_counter(offset), delta);
}

/* Returns this thread's bit of a region's thread mask, or 0 if the thread has no table. */
static inline uint32_t pc_thread_get_group_bit(void)
{
    return pincache_hit_thread_state.acquire_mask & PC_STATE_THREAD_MASK;
}

/* Goes between this thread's write to a counter and its next load of the region's state word. */
static inline void pc_thread_fence_counter(void)
{
    /* Pairs with the fence that pc_counters_fence_all() executes in place of membarrier(). */
    if (pincache_hit_thread_state.acquire_mask & PC_STATE_NEEDS_FENCE)
        __sync_synchronize();
}

/* Registers the process for membarrier(). With several threads, the first call takes some ms. */
void pc_counters_register_membarrier(void);

/* Whether `thread_mask` includes a running thread other than the caller. */
bool pc_counters_has_other_threads(uint32_t thread_mask) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * The evictor's step 2 in <pincache/hit.h>. Afterwards, each hit or release by a thread in
 * `thread_mask` either reads the current state words, or is included in pc_counters_sum().
 */
void pc_counters_fence_all(uint32_t thread_mask) PC_REQUIRES(PC_PROCESS_LOCK);

/* Sums the counter at `offset` over the threads in `thread_mask`. */
struct pc_counter_totals pc_counters_sum(size_t offset, uint32_t thread_mask)
    PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Returns the latest of `now` and the threads' LRU clocks, which are in the counter at `offset`.
 * Advances the other threads' clocks to that time.
 */
uint64_t pc_counters_sync_clocks(size_t offset, uint64_t now) PC_REQUIRES(PC_PROCESS_LOCK);

/* Zeroes `count` counters from `offset` in every table. No thread may be using them. */
void pc_counters_clear(size_t offset, size_t count) PC_REQUIRES(PC_PROCESS_LOCK);

void pc_counters_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
