#include "openmpi/osc/protocol/submit.h"

#include "openmpi/osc/protocol/device_memory.h"
#include "openmpi/osc/protocol/engine.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A batch is full unless it has space for the largest record header and the largest element. */
constexpr size_t RECORD_OVERHEAD = sizeof(struct pc_osc_zero_copy_record);
constexpr size_t MAX_ELEMENT_SIZE = 32;

constexpr size_t MIN_ZERO_COPY_BYTES = 32 << 10;
constexpr unsigned MAX_TRANSFERS = 64;

/* Returns how many bytes of operand or fetched data the next record may have. */
static size_t get_free_space(const struct pc_osc_channel *channel, const struct pc_osc_batch *batch)
{
    size_t limit = channel->attributes->max_message - sizeof(struct pc_osc_header);
    size_t used = MAX(batch->length, batch->fetched_length) + RECORD_OVERHEAD;

    return batch->payload_length || used > limit ? 0 : limit - used;
}

/* Returns the open batch once it has space for a record, or nullptr if the window has failed. */
static struct pc_osc_batch *reserve_batch(struct pc_osc_channel *channel) PC_OSC_LOCKED
{
    for (unsigned poll_count = 0;;) {
        if (channel->open_batch && get_free_space(channel, channel->open_batch) >= MAX_ELEMENT_SIZE)
            return channel->open_batch;
        if (channel->open_batch)
            pc_osc_close_batch(channel, 0);
        if (channel->closed_position - channel->answered_position <
                pc_osc_get_flow_limit(channel) &&
            channel->transfer_count < MAX_TRANSFERS)
            return pc_osc_open_batch(channel);
        if (pc_osc_poll_window(channel->window, &poll_count) < 0)
            return nullptr;
    }
}

/*
 * Returns the length of the zero-copy transfer that could come next, or 0 if a copy is faster. A
 * zero-copy put takes a second round trip, so its minimum length is higher than that of a get.
 */
static uint64_t get_zero_copy_length(const struct pc_osc_channel *channel,
                                     struct pc_osc_operation *operation,
                                     struct pc_osc_cursor *local, uint64_t length)
{
    size_t max_message = channel->attributes->max_message;
    size_t min_length =
        operation->action.flags & PC_OSC_FETCHES ? max_message / 2 : 2 * max_message;

    length = MIN(length, pc_osc_get_contiguous_length(local));
    length = MIN(length, pc_osc_get_contiguous_length(&operation->target));
    return length < MAX(min_length, MIN_ZERO_COPY_BYTES) ? 0 : length;
}

/* Returns false, with the cursors unchanged, if the origin's buffer cannot be registered. */
static bool try_zero_copy(struct pc_osc_channel *channel, struct pc_osc_operation *operation,
                          struct pc_osc_cursor *local, uint64_t length,
                          struct pc_osc_request *request) PC_OSC_LOCKED
{
    struct pc_osc_cursor next_local = *local;
    char *address = pc_osc_take_contiguous(&next_local, length);
    unsigned access = operation->action.flags & PC_OSC_FETCHES
                          ? PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_WRITE
                          : PINCACHE_REMOTE_READ;
    struct pincache_btl_registration *registration;
    struct pc_osc_zero_copy_record *encoded;

    if (pc_osc_register_memory(channel->endpoint, address, length, access, operation->is_on_device,
                               &registration) < 0)
        return false;

    struct pc_osc_transfer *transfer = malloc(sizeof(*transfer));

    if (!transfer ||
        !(encoded = (void *)pc_osc_extend_batch(channel->open_batch, sizeof(*encoded)))) {
        free(transfer);
        pincache_btl_deregister(registration);
        return false;
    }
    *transfer = (struct pc_osc_transfer){.serial = ++channel->last_transfer_serial,
                                         .registration = registration,
                                         .request = request};
    if (operation->is_on_device && operation->action.flags & PC_OSC_FETCHES)
        transfer->device_destination = address;
    *local = next_local;
    *encoded = (struct pc_osc_zero_copy_record){
        {operation->action, PC_OSC_ZERO_COPY,
         .address = (uintptr_t)pc_osc_take_contiguous(&operation->target, length)},
        {transfer->serial, (uintptr_t)address, .length = length}};
    memcpy(encoded->extension.key, registration->key, sizeof(registration->key));
    pc_osc_start_transfer(channel, transfer);
    return true;
}

static int add_record(const struct pc_osc_channel *channel, struct pc_osc_batch *batch,
                      struct pc_osc_operation *operation, const struct pc_osc_run *run)
{
    struct pc_osc_action action = operation->action;
    size_t length = run->length * run->count;
    size_t operand_size = pc_osc_get_operand_size(action, length);
    size_t extension_size = run->count > 1 ? sizeof(struct pc_osc_strided_extension) : 0;

    if (operand_size > channel->attributes->copy_limit &&
        (batch->payload = pc_osc_take_contiguous(&operation->origin, operand_size))) {
        batch->payload_length = operand_size;
        operand_size = 0;
    }

    size_t padded_size = roundup(operand_size, PC_OSC_RECORD_ALIGNMENT);
    struct pc_osc_record *record =
        (void *)pc_osc_extend_batch(batch, sizeof(*record) + extension_size + padded_size);

    if (!record)
        return -ENOMEM;

    char *operand = (char *)(record + 1) + extension_size;

    *record = (struct pc_osc_record){action, extension_size ? PC_OSC_STRIDED : PC_OSC_CONTIGUOUS,
                                     (uint32_t)run->length, (uint64_t)run->offset};
    if (extension_size)
        *(struct pc_osc_strided_extension *)(record + 1) =
            (struct pc_osc_strided_extension){run->count, run->stride};
    if (operand_size) {
        memset(operand + padded_size - PC_OSC_RECORD_ALIGNMENT, 0, PC_OSC_RECORD_ALIGNMENT);
        pc_osc_pack(&operation->origin, operand, operand_size);
    }
    return action.flags & PC_OSC_FETCHES ? pc_osc_add_results(batch, &operation->result, length)
                                         : 0;
}

int pc_osc_submit_operation(struct pc_osc_channel *channel, struct pc_osc_operation *operation,
                            uint64_t length, struct pc_osc_request *request)
{
    bool fetches = operation->action.flags & PC_OSC_FETCHES;
    bool allows_zero_copy =
        length >= MIN_ZERO_COPY_BYTES && !(operation->action.flags & PC_OSC_ATOMIC);
    struct pc_osc_cursor *local = fetches ? &operation->result : &operation->origin;

    for (struct pc_osc_batch *batch; length && (batch = reserve_batch(channel));) {
        uint64_t zero_copy_length =
            allows_zero_copy ? get_zero_copy_length(channel, operation, local, length) : 0;

        if (operation->is_on_device)
            return zero_copy_length == length &&
                           try_zero_copy(channel, operation, local, length, request)
                       ? 0
                       : -EMEDIUMTYPE;
        if (zero_copy_length && (allows_zero_copy = try_zero_copy(channel, operation, local,
                                                                  zero_copy_length, request))) {
            length -= zero_copy_length;
            continue;
        }

        struct pc_osc_run run =
            pc_osc_take_elements(operation, MIN(length, get_free_space(channel, batch)));

        if (add_record(channel, batch, operation, &run) < 0)
            pc_osc_fail_window(channel->window, -ENOMEM);
        else
            operation->awaits_reply |= fetches || batch->payload_length;
        length -= run.length * run.count;
    }
    return pc_osc_check_window(channel->window);
}

bool pc_osc_try_append_block(struct pc_osc_channel *channel, struct pc_osc_action action,
                             uint64_t address, const void *operand, size_t length)
{
    struct pc_osc_batch *batch = channel->open_batch;
    size_t size = sizeof(struct pc_osc_record) + roundup(length, PC_OSC_RECORD_ALIGNMENT);

    if (!batch || length >= MIN_ZERO_COPY_BYTES || length > get_free_space(channel, batch) ||
        size > batch->capacity - batch->length)
        return false;

    struct pc_osc_record *record = (void *)(batch->records + batch->length);

    batch->length += size;
    *record = (struct pc_osc_record){action, PC_OSC_CONTIGUOUS, (uint32_t)length, address};
    memset((char *)record + size - PC_OSC_RECORD_ALIGNMENT, 0, PC_OSC_RECORD_ALIGNMENT);
    pc_osc_copy_block(record + 1, operand, length);
    return true;
}

/* While a reply is outstanding, requests accumulate in the batch that its arrival will close. */
void pc_osc_attach_request(struct pc_osc_channel *channel, struct pc_osc_request *request)
{
    struct pc_osc_batch *batch = pc_osc_open_batch(channel);

    if (!batch)
        return;
    request->reference_count++;
    STAILQ_INSERT_TAIL(&batch->requests, request, queue_entry);
    if (channel->answered_position == channel->requested_position)
        pc_osc_close_batch(channel, 0);
}
