/* A batch: the operations that go to one target in one message, and where their results belong. */
#ifndef OPENMPI_OSC_PROTOCOL_BATCH_H
#define OPENMPI_OSC_PROTOCOL_BATCH_H

#include "openmpi/osc/protocol/state.h"
#include "openmpi/osc/protocol/wire.h"

struct pc_osc_batch {
    STAILQ_ENTRY(pc_osc_batch) queue_entry;
    uint8_t flags;         /* enum pc_osc_batch_flag */
    uint64_t end_position; /* the channel's `closed_position` just after this batch was closed */

    char *records;
    size_t length, capacity;

    /* The last record's operand, if it is sent from the origin's buffer. No record may follow. */
    const void *payload;
    size_t payload_length;

    /* The origin's memory that receives the `fetched_length` bytes of the reply. */
    struct pc_osc_run *results;
    size_t result_count, result_capacity, fetched_length;

    STAILQ_HEAD(, pc_osc_request) requests; /* the reply releases them */
};

/* Returns an empty batch, or nullptr if memory is exhausted. */
struct pc_osc_batch *pc_osc_create_batch(struct pc_osc_engine *engine) PC_OSC_LOCKED;

/* Releases a batch's requests with `status`, and frees it or keeps it for reuse. */
void pc_osc_finish_batch(struct pc_osc_engine *engine, struct pc_osc_batch *batch,
                         int status) PC_OSC_LOCKED;

/* Frees the batches that were kept for reuse. */
void pc_osc_free_batches(struct pc_osc_engine *engine);

/* Appends `length` uninitialized bytes to the records. Returns nullptr if memory is exhausted. */
char *pc_osc_extend_batch(struct pc_osc_batch *batch, size_t length);

/* Directs the next `length` bytes of the reply to the memory at `cursor`, and advances it. */
[[nodiscard]] int pc_osc_add_results(struct pc_osc_batch *batch, struct pc_osc_cursor *cursor,
                                     size_t length);

/* Copies the data of a batch's reply to the origin's memory. */
void pc_osc_store_results(const struct pc_osc_batch *batch, const char *data);

#endif
