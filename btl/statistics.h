/* A module's traffic counters, which appear in the statistics of its cache. */
#ifndef BTL_STATISTICS_H
#define BTL_STATISTICS_H

#include "btl/op.h"
#include "util/atomic.h"

/* The thread that writes snapshots reads these without the module lock, so accesses are atomic. */
struct pc_module_statistics {
    struct pc_traffic_counter {
        uint64_t count, bytes;
    } operations[PC_OP_INTERNAL], /* indexed by enum pc_op_kind */
        copy_fallbacks;
    uint64_t peer_count;
};

static inline void pc_count_operation(struct pc_module_statistics *statistics, enum pc_op_kind kind,
                                      size_t length) PC_REQUIRES(pc_module_lock)
{
    struct pc_traffic_counter *counter = &statistics->operations[kind];

    PC_STORE_RELAXED(counter->count, counter->count + 1);
    PC_STORE_RELAXED(counter->bytes, counter->bytes + length);
}

static inline void pc_count_peer(struct pc_module_statistics *statistics)
    PC_REQUIRES(pc_module_lock)
{
    PC_STORE_RELAXED(statistics->peer_count, statistics->peer_count + 1);
}

/* Counts a buffer that could not be pinned. It needs no lock. */
static inline void pc_count_copy_fallback(struct pc_module_statistics *statistics, size_t length)
{
    __atomic_fetch_add(&statistics->copy_fallbacks.count, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&statistics->copy_fallbacks.bytes, length, __ATOMIC_RELAXED);
}

/* The `extend_record` function of a module's cache. `context` is the module. */
bool pc_module_extend_record(void *context, struct pincache_record *record);

#endif
