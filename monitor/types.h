/* The types that the monitor shares with its subscribers. */
#ifndef MONITOR_TYPES_H
#define MONITOR_TYPES_H

#include "util/range.h"

#include <sys/queue.h>

/* The conditions under which a cached region stays valid. 0 means that it is trusted. */
enum pc_validation_flags : uint8_t {
    PC_VALIDATE_ON_HIT = 1,   /* its unmap may bypass the hooks, so each hit is validated */
    PC_REQUIRES_HOOKS = 2,    /* only the hooks monitor it: it is invalid once they stop working */
    PC_OWNER_INVALIDATES = 4, /* set by the subscriber: the application reports each change */

    /* The others are for memory that a backend has claimed; see claim.h. */
    PC_HAS_CLAIM = 8,
    PC_VALIDATE_CLAIM = 16,      /* each hit calls pc_monitor_validate_claim() */
    PC_CLAIM_DETECTS_UNMAP = 32, /* that call also fails after an unmap that no hook saw */
    PC_INEXACT_CLAIM = 64,       /* it may be invalidated although its pages are unchanged */
    PC_UNPIN_WHEN_IDLE = 128     /* it must not stay pinned after its last release */
};

/* A region with one of these flags has no inline hits. */
static constexpr unsigned PC_VALIDATED_ON_HIT_MASK = PC_VALIDATE_ON_HIT | PC_VALIDATE_CLAIM;

/* The bit of a subscriber's pending word that shows an event; see struct pc_subscriber. */
static constexpr uint32_t PC_PENDING_MASK = 4;

/* Why a range cannot be cached. Each reason has an uncached_* counter. */
enum pc_uncached_reason : uint8_t {
    PC_CACHEABLE,
    PC_UNCACHED_SHARED,      /* a shared mapping */
    PC_UNCACHED_FILE,        /* a private mapping of a file */
    PC_UNCACHED_DEVICE,      /* device memory, or an inaccessible reservation */
    PC_UNCACHED_DROPPED,     /* a madvise that bypassed libc may still be discarding its pages */
    PC_UNCACHED_UNMONITORED, /* no active backend reports its changes */
    PC_UNCACHED_MANAGED,     /* its pages migrate between the host and a device */
    PC_UNCACHED_NO_RDMA,     /* device memory that an adapter cannot access */
    PC_UNCACHED_RACED /* a memory call that overlaps it is in progress; a retry may succeed */
};

/* What an acquire needs of a claim. */
struct pc_claim_options {
    struct pc_range bytes; /* the acquire's own range, not rounded to pages */
    bool is_writable;      /* the region will have a write right */
    bool needs_exact;      /* the region will be non-evictable */
};

struct pc_range_info {
    enum pc_uncached_reason uncached_reason;
    bool is_device_memory; /* a backend has identified it as that of the device `device_index` */
    int device_index;
    /* The other members are meaningful only for PC_CACHEABLE. */
    uint8_t validation_flags;
    struct pc_range extent; /* contains the range; a region may be widened only within it */
    struct pc_claim *claim; /* with PC_HAS_CLAIM; valid until the process lock is released */
    enum pc_uncached_reason idle_reason; /* with PC_UNPIN_WHEN_IDLE, the counter for the miss */
};

struct pc_claim;
struct pc_subscriber;

/* Returns whether a region in `range` stays valid, and if so updates its `validation_flags`. */
typedef bool pc_range_reviewer(const struct pc_subscriber *subscriber, struct pc_range range,
                               uint8_t *validation_flags);

/*
 * A receiver of changes, which its owner embeds and zeroes. The callbacks run with the process lock
 * held, on any thread, possibly inside malloc or a signal handler. They must not allocate, block or
 * call the monitor.
 */
struct pc_subscriber {
    /*
     * Invalidates the regions that overlap `range` and have all of `required_flags`. Returns
     * whether one of them had no validation flags. `range` need not be page-aligned.
     */
    bool (*invalidate_range)(struct pc_subscriber *self, struct pc_range range,
                             unsigned required_flags);
    /*
     * Invalidates the regions that have PC_REQUIRES_HOOKS, except the non-evictable ones that
     * `review_range` accepts.
     */
    void (*review_regions)(struct pc_subscriber *self, pc_range_reviewer *review_range);
    /* Invalidates the regions that overlap `range` and have `claim`. Needed only with claims. */
    void (*invalidate_claim)(struct pc_subscriber *self, const struct pc_claim *claim,
                             struct pc_range range);
    /* Returns whether a non-evictable region overlaps `range`. */
    bool (*has_non_evictable_region)(struct pc_subscriber *self, struct pc_range range);
    /* If set, only pc_monitor_report_change() invalidates this subscriber's regions. */
    bool ignores_backends;
    /*
     * Optional. The monitor points this variable to a word in which the kernel sets PC_PENDING_MASK
     * at an event. A hit must then be validated, as if the status word were not PC_STATUS_READY.
     */
    const uint32_t **pending_word;

    /* The remaining members belong to the monitor. */
    bool has_overflowed;   /* an event for this subscriber alone did not fit in the queue */
    unsigned backend_mask; /* the backends that were started for it */
    LIST_ENTRY(pc_subscriber) link;
};

/* Callbacks for state that all subscribers share, and that outlives each of them. */
struct pc_process_callbacks {
    /*
     * Discards what a forked child has inherited. Runs once in each child, with the process lock
     * held, before PC_STATUS_READY is set. It may also run once in the original process.
     */
    void (*reset_after_fork)(void);
    /*
     * Asks a thread that may block to call pc_monitor_acquire_lock() soon, because an event has
     * been queued. Runs in any context, with or without the process lock.
     */
    void (*schedule_dispatch)(void);
};

#endif
