/*
 * The structs of an engine and its windows.
 *
 * The engine's mutex guards all of them, except for the fields that are constant once a window has
 * been created. Lock order: that mutex, a control block's mutex, then the BTL's locks.
 */
#ifndef OPENMPI_OSC_PROTOCOL_STATE_H
#define OPENMPI_OSC_PROTOCOL_STATE_H

#include "openmpi/osc/protocol/control.h"
#include "openmpi/osc/protocol/osc.h"
#include "util/compiler.h"

#include <errno.h>
#include <sys/types.h>

/* The last member that a thread has locked individually. Only that lock may still be deferred. */
struct pc_osc_last_lock {
    pthread_t thread;
    struct pc_osc_window *window;
    int rank;
};

struct pc_osc_engine {
    pthread_mutex_t mutex;
    struct pc_osc_engine_config config;
    atomic_bool has_work;                        /* one of the two lists below may have an item */
    atomic_uint call_count;                      /* of the calls that had no reason to poll */
    LIST_HEAD(, pc_osc_channel) active_channels; /* those with a batch that has not been sent */
    STAILQ_HEAD(, pc_osc_request) completed_requests;

    STAILQ_HEAD(, pc_osc_batch) free_batches;
    unsigned free_batch_count;

    /* The low half of a window's ID is its index here, and the high half is its serial number. */
    struct pc_osc_window **windows;
    uint32_t window_capacity, last_window_serial;

    struct pc_osc_last_lock *last_locks; /* at most one for each thread, and for each member */
    size_t last_lock_count, last_lock_capacity;
};

/* This process's passive-target lock on a member. */
enum pc_osc_lock_state : uint8_t {
    PC_OSC_UNLOCKED,
    PC_OSC_UNCHECKED, /* the epoch is open, and the program has promised that no lock conflicts */
    PC_OSC_DEFERRED,  /* the epoch is open, and the next batch will request the lock */
    PC_OSC_REQUESTED, /* that batch is in flight, and later ones must wait for its reply */
    PC_OSC_HELD,
};

/* A member of a window, as this process sees it. */
struct pc_osc_peer {
    uint64_t name, window_id;
    uint64_t base, size; /* `base` is an address in this process if the memory is mapped here */
    struct pc_osc_control *control; /* nullptr unless it is mapped here */
    struct pc_osc_channel *channel; /* created for the first message to this member */

    /* For a dynamic window with a `pid`: a copy, guarded by the mutex of `control`. */
    struct pc_osc_attachments *attachments;

    uint32_t displacement_unit;
    pid_t pid;      /* 0 unless it is another process, and `control` is set */
    bool is_mapped; /* this process can load and store its window memory */
    bool is_direct; /* it is mapped, or accessible through `pid`; operations need no message */
    enum pc_osc_lock_state lock_state;
    bool is_lock_exclusive;
    bool is_started; /* it is a target of the access epoch that pc_osc_start() opened */
};

/* What is known about the page permissions of this member's attachments; see protection.h. */
struct pc_osc_protection {
    uint64_t probe_count;
    bool is_scanned;
    bool is_readable, is_writable; /* true only if that holds for all of them */
};

struct pc_osc_window {
    struct pc_osc_engine *engine;
    struct pc_osc_window_config config;
    uint64_t id;
    uint64_t cookie; /* a peer reads it to test its access to this process's memory */
    void *segment;   /* the mapping with the control blocks, and any allocated memory */
    size_t segment_size;
    struct pc_osc_control *control; /* this member's */
    struct pc_osc_protection protection;
    bool
        has_device_memory; /* some has been attached. Written under the control block's mutex too */

    int error; /* once it is set, every call that communicates returns it */
    LIST_HEAD(, pc_osc_channel) channels;
    unsigned served_transfer_count; /* unfinished zero-copy transfers for other members */
    unsigned lock_waiter_count;     /* the threads in pc_osc_acquire_previous_lock() that use it */

    bool is_fence_epoch, is_access_epoch, is_exposure_epoch;
    enum pc_osc_lock_state lock_all_state; /* the state that a member gets when it is first used */
    int locked_count;                      /* the members that were locked individually */
    int *started_ranks;
    int started_count, posted_count;
    unsigned test_poll_count; /* calls of pc_osc_test() count as the steps of one wait */

    struct pc_osc_peer peers[];
};

/* Represents every engine's mutex in clang's lock analysis. It has no definition. */
extern struct PC_LOCK_TYPE pc_osc_lock_token {
    char unused;
} pc_osc_engine_lock;

#define PC_OSC_LOCKED PC_REQUIRES(pc_osc_engine_lock)

static inline void pc_osc_lock_engine(struct pc_osc_engine *engine) PC_ACQUIRES(pc_osc_engine_lock)
    PC_NO_LOCK_ANALYSIS
{
    pthread_mutex_lock(&engine->mutex);
}

static inline void pc_osc_unlock_engine(struct pc_osc_engine *engine)
    PC_RELEASES(pc_osc_engine_lock) PC_NO_LOCK_ANALYSIS
{
    pthread_mutex_unlock(&engine->mutex);
}

[[nodiscard]] static inline int pc_osc_check_rank(const struct pc_osc_window *window, int rank)
{
    if (rank >= 0 && rank < window->config.rank_count)
        return 0;
    return pincache_fail(-EINVAL, "rank (%d) is not in the window's group of %d processes", rank,
                         window->config.rank_count);
}

/* Drops a reference to a request. The last one queues the request for its callback. */
static inline void pc_osc_release_request(struct pc_osc_engine *engine,
                                          struct pc_osc_request *request, int status) PC_OSC_LOCKED
{
    if (status < 0)
        request->status = status;
    if (--request->reference_count)
        return;
    STAILQ_INSERT_TAIL(&engine->completed_requests, request, queue_entry);
    atomic_store_explicit(&engine->has_work, true, memory_order_relaxed);
}

#endif
