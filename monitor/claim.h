/*
 * The interface of a backend for memory whose pages can change while its mapping stays, such as a
 * file's or a device's. The backend *claims* a range at the first miss in it. Each region in that
 * range then has a reference to the claim, which says how the region is kept from going stale:
 *
 * - The backend reports each change with pc_subscribers_invalidate_claim(), before the
 *   call that made it returns, or makes hits wait with pc_subscribers_set_pending_word().
 * - Or each hit calls validate_claim().
 *
 * This header also declares the table of claims. claim_query.c names the backends.
 */
#ifndef MONITOR_CLAIM_H
#define MONITOR_CLAIM_H

#include "monitor/proc_maps.h"
#include "monitor/types.h"
#include "util/tree.h"

enum pc_claim_policy : uint8_t {
    PC_CLAIM_CACHE,
    PC_CLAIM_CACHE_READ_ONLY, /* a region with a write right is treated as for PC_CLAIM_SHARE */
    PC_CLAIM_SHARE,           /* a region serves other acquires only until its last release */
    PC_CLAIM_REFUSE           /* each acquire pins; the claim only saves asking the backend again */
};

/* A backend embeds this in its own struct, and zeroes it. */
struct pc_claim {
    /* create_claim() sets these. The monitor may then shrink `range` to the request's, once. */
    struct pc_range range; /* contains the request's `range`, and lies within its `mapping` */
    enum pc_claim_policy policy;
    enum pc_uncached_reason uncached_reason; /* counts what `policy` does not cache; 0: default */
    bool validates_on_hit;                   /* each hit must call validate_claim() */
    bool detects_unmap;    /* validate_claim() also fails after an unmap that no hook saw */
    bool is_inexact;       /* it may report unchanged pages, and `needs_exact` would avoid that */
    bool outlives_regions; /* it is cheap to keep, so it stays until its memory is unmapped */
    bool serves_one_miss;  /* no other miss gets it, since a page may hold unrelated objects */
    bool is_device_memory; /* `pin` then sees PINCACHE_MEMORY_DEVICE and `device_index` */
    int device_index;

    /* No new region gets the claim. A backend may set it. Needs the process lock. */
    bool is_retired;

    /* The remaining members belong to the monitor. */
    const struct pc_claim_backend *backend; /* nullptr for a placeholder or a default refusal */
    struct pc_mapping mapping;
    struct pc_range bytes;   /* of its request */
    bool is_for_mixed_range; /* a refusal that says nothing about any part of `range` */
    struct pc_tree_node node;
    TAILQ_ENTRY(pc_claim) link; /* while `reference_count` is 0 */
    size_t reference_count;
};

struct pc_claim_request {
    struct pc_range range; /* the pages that a miss is about to pin */
    struct pc_range bytes; /* the bytes that the acquire has asked for */
    /* The kernel's mapping at range.start, extended over each later one that `range` overlaps. */
    struct pc_mapping mapping;
    uintptr_t first_mapping_end; /* the end of `mapping` before it was extended */
    bool is_uniform;             /* those mappings are consecutive parts of one object */
    bool may_miss_unmap;         /* a call that bypasses the hooks could replace the mapping */
    bool must_detect_bypass;     /* the cache's guarantee covers calls that bypass the hooks */
    bool is_mapped_here;         /* `range` has PC_VMA_MAPPED_HERE, so it was not inherited */
    bool needs_exact;            /* the region is non-evictable, so `is_inexact` must not be set */
};

/* The callbacks run with no lock held, and may allocate, block or call a driver, unless noted. */
struct pc_claim_backend {
    unsigned mapping_kinds; /* bit N is set if it is asked about enum pc_mapping_kind N */

    /* Optional. If it returns false, the backend is not asked. The process lock is held. */
    bool (*is_available)(void);

    /*
     * Starts to detect changes, before the range is pinned. Several calls may run at once. Returns
     * 0, -EOPNOTSUPP if this is not the backend's memory, or another negative errno to leave this
     * acquire uncached. The monitor remembers -EOPNOTSUPP for any mapping but a PC_MAPPING_DEVICE.
     */
    int (*create_claim)(const struct pc_claim_request *request, struct pc_claim **out);
    void (*destroy_claim)(struct pc_claim *claim);

    /*
     * Checks that the pages of `bytes` have not changed since create_claim(). Returns 0 if so, 1 if
     * it made a system or driver call to find that out, -ESTALE if not, and -EAGAIN if it cannot
     * tell. It is called for each hit if `validates_on_hit` is set, and otherwise while the status
     * word or the pending word shows an event. `may_miss_unmap` is as in the request, but current.
     */
    int (*validate_claim)(struct pc_claim *claim, struct pc_range bytes, bool may_miss_unmap);

    /*
     * Optional. Gives up what would keep the memory of `range` allocated, because it is about to be
     * unmapped or has changed. Runs with the process lock held, possibly inside a hook.
     */
    void (*drop_range)(struct pc_claim *claim, struct pc_range range);

    /* Optional. Runs when no subscriber and no claim is left, with the startup mutex held. */
    void (*stop_backend)(void);

    /* Optional. Runs before the first subscriber is added, and again in each forked child, whose
     * claims are all abandoned. The process lock is held. */
    void (*reset_after_fork)(void);
};

TAILQ_HEAD(pc_claim_list, pc_claim);

/* Adds a claim whose `range` and `reference_count` are set. */
void pc_claims_insert(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK);

/* Removes a claim that has references. */
void pc_claims_remove(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the first claim after `previous` (or nullptr) that overlaps `range`, or nullptr. */
struct pc_claim *pc_claims_find_next(const struct pc_claim *previous, struct pc_range range)
    PC_REQUIRES(PC_PROCESS_LOCK);

void pc_claim_add_reference(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK);
void pc_claim_drop_reference(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK);

/* Keeps new regions from getting a claim that is in the table. */
void pc_claim_retire(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Retires the claims that overlap `range`. Their regions outside it stay valid. `has_changed` means
 * that all regions in `range` are being invalidated.
 */
void pc_claims_retire_range(struct pc_range range, bool has_changed) PC_REQUIRES(PC_PROCESS_LOCK);

/* Removes the claims that are no longer needed, and appends them to `garbage`. */
void pc_claims_take_garbage(struct pc_claim_list *garbage) PC_REQUIRES(PC_PROCESS_LOCK);

void pc_claims_reset_table(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
