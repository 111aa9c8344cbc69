/*
 * A channel: the origin's side of the messages to one member of a window. Nothing here waits.
 *
 * A batch is open while operations are added to it. Once closed, it is sent, unless the epoch lock
 * has been requested and not yet granted. The target applies batches and replies in order.
 *
 * A position counts the bytes of all batches closed so far, and of the data that they fetch. The
 * positions show what is complete, and they limit the data in flight.
 */
#ifndef OPENMPI_OSC_PROTOCOL_CHANNEL_H
#define OPENMPI_OSC_PROTOCOL_CHANNEL_H

#include "openmpi/osc/protocol/batch.h"

/* A zero-copy transfer that the target has not finished. */
struct pc_osc_transfer {
    TAILQ_ENTRY(pc_osc_transfer) list_entry;
    uint64_t serial;
    uint64_t position; /* if its batch has no other record, its end also answers up to here */
    struct pincache_btl_registration *registration;
    struct pc_osc_request *request; /* may be nullptr */
    void *device_destination;       /* of a get into device memory; otherwise nullptr */
};

struct pc_osc_channel {
    struct pc_osc_window *window;
    struct pincache_btl_endpoint *endpoint;
    const struct pincache_btl_attributes *attributes;
    int rank;
    int error; /* the target's, until a call returns it */
    LIST_ENTRY(pc_osc_channel) window_entry, active_entry;
    bool is_active;

    struct pc_osc_batch *open_batch;
    STAILQ_HEAD(, pc_osc_batch) unsent_batches, unanswered_batches;

    uint64_t closed_position;
    uint64_t requested_position; /* the end of the last batch that needs a reply */
    uint64_t answered_position;  /* the end of the last batch whose reply has arrived */
    uint64_t local_position;     /* the end of the last batch that uses the origin's buffers */

    /* These are 0 unless the lock was refused: when it first was, and when to request it again. */
    uint64_t refusal_time_ns, retry_time_ns;
    uint64_t retry_delay_ns; /* the last delay between a refusal and the next request */

    TAILQ_HEAD(, pc_osc_transfer) transfers; /* oldest first */
    uint64_t last_transfer_serial;
    unsigned transfer_count;
};

/* Returns how far `closed_position` may exceed `answered_position` before an operation waits. */
static inline uint64_t pc_osc_get_flow_limit(const struct pc_osc_channel *channel)
{
    return 32 * channel->attributes->max_message;
}

[[nodiscard]] int pc_osc_create_channel(struct pc_osc_window *window, int rank,
                                        struct pincache_btl_endpoint *endpoint) PC_OSC_LOCKED;

/* Opens a batch unless one is open. Returns nullptr if the window has failed, or now fails. */
struct pc_osc_batch *pc_osc_open_batch(struct pc_osc_channel *channel) PC_OSC_LOCKED;

/* Closes the open batch, or an empty one, with `flags` added. A failure fails the window. */
void pc_osc_close_batch(struct pc_osc_channel *channel, uint8_t flags) PC_OSC_LOCKED;

/* Closes the open batch, whose last record is that of `transfer`, and tracks the transfer. */
void pc_osc_start_transfer(struct pc_osc_channel *channel,
                           struct pc_osc_transfer *transfer) PC_OSC_LOCKED;

/* Closes the open batches of all windows, and repeats the lock requests that are due. */
void pc_osc_progress_channels(struct pc_osc_engine *engine) PC_OSC_LOCKED;

/* Handles a message from the target. `length` bytes of `data` follow its header. */
void pc_osc_receive_response(struct pc_osc_channel *channel, const struct pc_osc_header *header,
                             const char *data, size_t length) PC_OSC_LOCKED;

/* Fails a window with `error` unless it has failed, and ends its unfinished operations. */
void pc_osc_fail_window(struct pc_osc_window *window, int error) PC_OSC_LOCKED;

#endif
