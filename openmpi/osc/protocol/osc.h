/*
 * The one-sided protocol: MPI windows over shared memory and the BTL, independent of Open MPI.
 *
 * All calls are thread-safe, except that none may overlap the destruction of its window or engine.
 * They return 0 or a negative errno, and pincache_last_error() then describes the cause:
 *
 * -ERANGE: an access is outside the target's window, or the pages there do not permit it.
 * -EPERM: the call is not allowed in the window's current epoch.
 * -EINVAL: a rank is invalid, or the buffers' sizes do not match.
 * -EOPNOTSUPP: the reduction is not defined for the element type.
 * -EBADF: the call needs a dynamic window.
 * -ENOENT: no attachment starts at the address.
 * -ENOMEM: out of memory.
 * Any other error means that a peer is lost or unreachable.
 *
 * An error that only the target can detect is returned by the next call that completes operations
 * at that target.
 */
#ifndef OPENMPI_OSC_PROTOCOL_OSC_H
#define OPENMPI_OSC_PROTOCOL_OSC_H

#include "openmpi/osc/protocol/types.h"

#include <pincache/btl.h>

#include <sys/queue.h>

struct pc_osc_engine; /* the state that all windows of one BTL share */
struct pc_osc_window;

struct pc_osc_engine_config {
    struct pincache_btl *btl;
    uint8_t tag; /* a BTL tag that nothing else uses, the same in all processes */

    /*
     * Optional. Runs the application's other progress functions while a call waits, with no lock
     * held. It may call pc_osc_progress().
     */
    void (*make_progress)(void);
};

/* Installs the handler of `tag`. It must precede the creation of a window in any peer. */
[[nodiscard]] int pc_osc_open_engine(const struct pc_osc_engine_config *config,
                                     struct pc_osc_engine **out);

/* Removes the handler. Every window must have been destroyed, and the BTL must still be open. */
void pc_osc_close_engine(struct pc_osc_engine *engine);

/*
 * Sends buffered operations, and runs the callbacks of completed requests. Returns how many it ran.
 * It does not call pincache_btl_progress(), and costs one load if there is no work.
 */
int pc_osc_progress(struct pc_osc_engine *engine);

/*
 * Reports that the process with the BTL name `name` is lost. In each window that it is a member of,
 * every unfinished and later call that communicates then fails with `error`.
 */
void pc_osc_fail_peer(struct pc_osc_engine *engine, uint64_t name, int error);

enum pc_osc_flavor : uint8_t { PC_OSC_CREATE, PC_OSC_ALLOCATE, PC_OSC_DYNAMIC };

/* The callbacks run only on the thread that makes a call on the window, with no lock held. */
struct pc_osc_window_config {
    enum pc_osc_flavor flavor;
    void *base;                 /* only for PC_OSC_CREATE */
    size_t size;                /* ignored for PC_OSC_DYNAMIC */
    uint32_t displacement_unit; /* ignored for PC_OSC_DYNAMIC */
    /*
     * The memory may be on a device, so that other members must send messages to access it. For
     * PC_OSC_CREATE it is.
     */
    bool allows_device_memory;
    size_t alignment; /* of allocated memory: a power of two, or 0 for the default */

    int rank, rank_count;
    uint64_t name;    /* this process's BTL name */
    uint64_t host_id; /* members with equal values try to share memory */

    /* Runs only during pc_osc_create_window(). Returns 0 or a negative errno. */
    int (*allgather)(void *context, const void *local, void *all, size_t size_per_rank);

    /* Finds the endpoint of a member, at the first operation that needs a message to it. */
    int (*get_endpoint)(void *context, int rank, uint64_t name, struct pincache_btl_endpoint **out);
    void *context;
};

/* Collective; calls `allgather` twice. If it fails in one member, it fails in all. */
[[nodiscard]] int pc_osc_create_window(struct pc_osc_engine *engine,
                                       const struct pc_osc_window_config *config,
                                       struct pc_osc_window **out);

/*
 * Collective. Completes this process's operations and waits for all members, after which none
 * accesses the window. It precedes pc_osc_destroy_window(), except for a window that the program
 * leaked.
 */
[[nodiscard]] int pc_osc_quiesce_window(struct pc_osc_window *window);

/* Frees a window without waiting for any peer. Its unfinished requests end with -ECANCELED. */
void pc_osc_destroy_window(struct pc_osc_window *window);

/* Returns the address of this process's window memory; nullptr for a dynamic window. */
void *pc_osc_get_base(const struct pc_osc_window *window);

/* Attachments may overlap, and may be empty. */
[[nodiscard]] int pc_osc_attach(struct pc_osc_window *window, void *base, size_t size);
[[nodiscard]] int pc_osc_detach(struct pc_osc_window *window, const void *base);

/* `count` items of `layout`. The layout is read only during the call. */
struct pc_osc_buffer {
    void *address; /* may be nullptr if the layout's offsets are absolute addresses */
    uint64_t count;
    const struct pc_osc_layout *layout;
};

/* As a buffer, in the window of `rank`. `displacement` is in that rank's displacement units. */
struct pc_osc_target {
    int rank;
    int64_t displacement;
    uint64_t count;
    const struct pc_osc_layout *layout;
};

/* The caller owns a request, and sets only `on_complete`. */
struct pc_osc_request {
    /* Runs once, inside pc_osc_progress() or a call that waits, with no lock held. */
    void (*on_complete)(struct pc_osc_request *request, int status);

    STAILQ_ENTRY(pc_osc_request) queue_entry;
    unsigned reference_count;
    int status;
};

/* The result of a call whose request is complete already. Its `on_complete` does not run. */
constexpr int PC_OSC_COMPLETE = 1;

/*
 * `request` may be nullptr. With a request, the result is PC_OSC_COMPLETE, or 0 if `on_complete`
 * will run, possibly on another thread and before the call returns. It does not run after an error.
 * The buffer that receives data may be larger than the one that supplies it.
 */
[[nodiscard]] int pc_osc_put(struct pc_osc_window *window, const struct pc_osc_buffer *origin,
                             const struct pc_osc_target *target, struct pc_osc_request *request);
[[nodiscard]] int pc_osc_get(struct pc_osc_window *window, const struct pc_osc_buffer *result,
                             const struct pc_osc_target *target, struct pc_osc_request *request);

/*
 * A put or a get whose `buffer` is device memory. Returns -EMEDIUMTYPE, with no effect, unless one
 * zero-copy transfer can move all the data.
 */
[[nodiscard]] int pc_osc_transfer_device_memory(struct pc_osc_window *window, bool is_get,
                                                const struct pc_osc_buffer *buffer,
                                                const struct pc_osc_target *target,
                                                struct pc_osc_request *request);

/* `result` is nullptr unless the old values are needed. PC_OSC_NO_OP ignores `origin`. */
[[nodiscard]] int pc_osc_accumulate(struct pc_osc_window *window,
                                    const struct pc_osc_buffer *origin,
                                    const struct pc_osc_buffer *result,
                                    const struct pc_osc_target *target, enum pc_osc_type type,
                                    enum pc_osc_reduction reduction,
                                    struct pc_osc_request *request);

/* Compares and swaps the bytes of one value. `size` is at most 16. */
[[nodiscard]] int pc_osc_compare_and_swap(struct pc_osc_window *window, const void *origin,
                                          const void *compare, void *result, size_t size, int rank,
                                          int64_t displacement);

/* Collective. `opens_epoch` is false for MPI_MODE_NOSUCCEED. */
[[nodiscard]] int pc_osc_fence(struct pc_osc_window *window, bool opens_epoch);

/* `skips_check` is MPI_MODE_NOCHECK. `ranks` is read only during the call. */
[[nodiscard]] int pc_osc_post(struct pc_osc_window *window, const int *ranks, int rank_count,
                              bool skips_check);
[[nodiscard]] int pc_osc_start(struct pc_osc_window *window, const int *ranks, int rank_count,
                               bool skips_check);
[[nodiscard]] int pc_osc_complete(struct pc_osc_window *window);
[[nodiscard]] int pc_osc_wait(struct pc_osc_window *window);
[[nodiscard]] int pc_osc_test(struct pc_osc_window *window, bool *is_complete);

/* Selects every member in the calls below. With it, a lock must be shared. */
constexpr int PC_OSC_ALL_RANKS = -1;

[[nodiscard]] int pc_osc_lock(struct pc_osc_window *window, int rank, bool is_exclusive,
                              bool skips_check);
[[nodiscard]] int pc_osc_unlock(struct pc_osc_window *window, int rank);
[[nodiscard]] int pc_osc_flush(struct pc_osc_window *window, int rank);
[[nodiscard]] int pc_osc_flush_local(struct pc_osc_window *window, int rank);

/* Orders this thread's loads and stores against the operations that were applied to its window. */
void pc_osc_sync(struct pc_osc_window *window);

#endif
