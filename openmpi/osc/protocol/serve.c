#include "openmpi/osc/protocol/serve.h"

#include "openmpi/osc/protocol/channel.h"
#include "openmpi/osc/protocol/device_memory.h"
#include "openmpi/osc/protocol/message.h"
#include "openmpi/osc/protocol/protection.h"

#include <errno.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct batch_reader {
    struct pc_osc_window *window;
    struct pincache_btl_endpoint *origin;
    int origin_rank;
    const char *records;
    size_t remaining_length;
    char *results; /* the unfilled part of the reply */
    size_t remaining_result_length;
    int status;
    bool holds_control_mutex;
};

/* Returns the next `length` bytes and skips their padding, or nullptr if the batch is shorter. */
static const void *read_bytes(struct batch_reader *reader, size_t length)
{
    const char *bytes = reader->records;

    if (length > reader->remaining_length)
        return nullptr;
    length = MIN(roundup(length, PC_OSC_RECORD_ALIGNMENT), reader->remaining_length);
    reader->records += length;
    reader->remaining_length -= length;
    return bytes;
}

static int report_transfer(struct pc_osc_window *window, struct pincache_btl_endpoint *origin,
                           int origin_rank, uint64_t serial, int status)
{
    struct pc_osc_header header = pc_osc_make_header(
        window, origin_rank, serial ? PC_OSC_MESSAGE_TRANSFERRED : PC_OSC_MESSAGE_ERROR);

    header.argument = (uint32_t)serial;
    header.status = (int16_t)(status == -EFAULT ? -ERANGE : status);
    return pc_osc_send_header(window->engine, origin, &header);
}

/*
 * The context is the window, the origin's rank, the serial number or 0 if it was reported, and the
 * device address if `local` is a copy on the host.
 */
static void on_transfer_done(struct pincache_btl_endpoint *origin,
                             const struct pincache_btl_transfer *transfer, int status)
{
    struct pc_osc_window *window = transfer->context[0];
    struct pc_osc_engine *engine = window->engine;
    uint64_t serial = (uintptr_t)transfer->context[2];
    int ret = 0;

    if (transfer->registration)
        pincache_btl_deregister(transfer->registration);
    if (transfer->context[3]) {
        if (serial && status == 0)
            status = pincache_device_copy(transfer->context[3], transfer->local, transfer->length);
        free(transfer->local);
    }
    pc_osc_lock_engine(engine);
    if (serial || status < 0)
        ret = report_transfer(window, origin, (int)(intptr_t)transfer->context[1], serial, status);
    if (ret < 0)
        pc_osc_fail_window(window, ret);
    window->served_transfer_count--;
    pc_osc_unlock_engine(engine);
}

/*
 * If the window's memory cannot be registered, the BTL copies it through its own buffers. It cannot
 * do that for device memory, which is then replaced by a copy on the host.
 */
static int prepare_local_buffer(const struct batch_reader *reader,
                                struct pincache_btl_transfer *transfer, bool is_get) PC_OSC_LOCKED
{
    bool is_on_device =
        pc_osc_get_local_pid(reader->window->has_device_memory, (uintptr_t)transfer->local);

    if (pc_osc_register_memory(reader->origin, transfer->local, transfer->length,
                               is_get ? 0 : PINCACHE_LOCAL_WRITE, is_on_device,
                               &transfer->registration) == 0 ||
        !is_on_device)
        return 0;
    transfer->context[3] = transfer->local;
    if (!(transfer->local = malloc(transfer->length)))
        return -ENOMEM;
    return is_get ? pincache_device_copy(transfer->local, transfer->context[3], transfer->length)
                  : 0;
}

/*
 * The end of a get is reported at once, because a handler's message arrives after an earlier put's
 * data.
 */
static int serve_transfer(struct batch_reader *reader,
                          const struct pc_osc_record *record) PC_OSC_LOCKED
{
    const struct pc_osc_zero_copy_extension *extension = read_bytes(reader, sizeof(*extension));
    struct pc_osc_window *window = reader->window;
    bool is_get = record->action.flags & PC_OSC_FETCHES;
    int ret = -ERANGE;

    if (!extension)
        return -EPROTO;

    struct pc_osc_run run = {(int64_t)record->address, extension->length, .count = 1};
    struct pincache_btl_transfer transfer = {
        .local = (void *)record->address,
        .remote = extension->address,
        .key = extension->key,
        .length = extension->length,
        .done = on_transfer_done,
        .context = {window, (void *)(intptr_t)reader->origin_rank,
                    is_get ? nullptr : (void *)extension->serial}};

    if (pc_osc_is_accessible(window, record->action, run))
        ret = prepare_local_buffer(reader, &transfer, is_get)
                  ?: (is_get ? pincache_btl_put : pincache_btl_get)(reader->origin, &transfer);
    if (ret == 0) {
        window->served_transfer_count++;
        if (!is_get)
            return 0;
    } else if (transfer.registration) {
        pincache_btl_deregister(transfer.registration);
    } else if (transfer.context[3]) {
        free(transfer.local);
    }
    return report_transfer(window, reader->origin, reader->origin_rank, extension->serial, ret);
}

/* Returns whether the next record is complete, and differs from `model` only in address and data.
 */
static bool is_repetition(const char *next, size_t remaining_length,
                          const struct pc_osc_record *model, size_t record_size)
{
    return remaining_length >= record_size &&
           memcmp(next, model, offsetof(struct pc_osc_record, address)) == 0;
}

/*
 * Applies the records that repeat `model`, a valid contiguous put or accumulate that was just
 * applied. Only their addresses need a check. It stops at one that is outside the attachment of
 * `model`, and leaves that to serve_record().
 */
static void serve_repetitions(struct batch_reader *reader,
                              const struct pc_osc_record *model) PC_OSC_LOCKED
{
    size_t length = model->length, remaining_length = reader->remaining_length;
    size_t record_size = sizeof(*model) + roundup(length, PC_OSC_RECORD_ALIGNMENT);
    const char *next = reader->records;

    if (!is_repetition(next, remaining_length, model, record_size) ||
        !pc_osc_is_access_verified(reader->window, model->action))
        return;

    struct pc_range range =
        pc_osc_find_attached_range(&reader->window->control->attachments, model->address);
    pc_osc_reduce_function *reduce =
        pc_osc_find_reduction(model->action.type, model->action.reduction);

    do {
        const struct pc_osc_record *record = (const void *)next;
        uint64_t address = record->address;

        if (address < range.start || address > range.end || length > range.end - address)
            break;
        if (reduce)
            reduce((char *)address, (const char *)(record + 1), length, 1, 0);
        else
            pc_osc_copy_block((char *)address, record + 1, length);
        next += record_size;
        remaining_length -= record_size;
    } while (is_repetition(next, remaining_length, model, record_size));
    reader->records = next;
    reader->remaining_length = remaining_length;
}

static int serve_record(struct batch_reader *reader,
                        const struct pc_osc_record *record) PC_OSC_LOCKED
{
    struct pc_osc_control *control = reader->window->control;
    struct pc_osc_action action = record->action;
    struct pc_osc_run run = {(int64_t)record->address, record->length, .count = 1};
    char *result = reader->results;
    const char *operand;
    uint32_t length;

    if (record->shape == PC_OSC_STRIDED) {
        const struct pc_osc_strided_extension *extension = read_bytes(reader, sizeof(*extension));

        if (!extension)
            return -EPROTO;
        run.count = extension->count;
        run.stride = extension->stride;
    }
    if (ckd_mul(&length, run.length, run.count) || length == 0 ||
        !pc_osc_is_action_defined(action) || !pc_osc_has_whole_elements(action, &run) ||
        !(operand = read_bytes(reader, pc_osc_get_operand_size(action, length))))
        return -EPROTO;
    if (action.flags & PC_OSC_FETCHES) {
        if (!result || length > reader->remaining_result_length)
            return -EPROTO;
        reader->results += length;
        reader->remaining_result_length -= length;
    }
    if (!pc_osc_is_accessible(reader->window, action, pc_osc_add_padding(action, run))) {
        if (action.flags & PC_OSC_FETCHES)
            memset(result, 0, length);
        reader->status = -ERANGE;
        return 0;
    }
    if (action.flags & PC_OSC_ATOMIC && !reader->holds_control_mutex) {
        pc_osc_lock_control(control);
        reader->holds_control_mutex = true;
    }

    if (pc_osc_get_local_pid(reader->window->has_device_memory, (uint64_t)run.offset)) {
        reader->status = pc_osc_apply_on_device(action, run, operand, result) ?: reader->status;
        return 0;
    }

    int ret = pc_osc_apply_action(action, 0, &run, operand, result);

    if (record->shape == PC_OSC_CONTIGUOUS && !(action.flags & PC_OSC_FETCHES) &&
        action.reduction != PC_OSC_NO_OP && action.type != PC_OSC_SHORT_INT)
        serve_repetitions(reader, record);
    return ret;
}

static int serve_records(struct batch_reader *reader) PC_OSC_LOCKED
{
    int ret = 0;

    while (ret == 0 && reader->remaining_length) {
        const struct pc_osc_record *record = read_bytes(reader, sizeof(*record));

        if (!record)
            ret = -EPROTO;
        else if (record->shape == PC_OSC_ZERO_COPY)
            ret = serve_transfer(reader, record);
        else
            ret = serve_record(reader, record);
    }
    if (reader->holds_control_mutex)
        pc_osc_unlock_control(reader->window->control);
    return ret == 0 && reader->remaining_result_length ? -EPROTO : ret;
}

int pc_osc_serve_batch(struct pc_osc_window *window, struct pincache_btl_endpoint *origin,
                       const struct pc_osc_header *header, const char *records, size_t length)
{
    struct batch_reader reader = {window, origin, (int)header->sender_rank, records,
                                  .remaining_length = length};
    struct pc_osc_header response =
        pc_osc_make_header(window, reader.origin_rank, PC_OSC_MESSAGE_REPLY);
    bool is_exclusive = header->flags & PC_OSC_EXCLUSIVE;
    struct pincache_btl_message *reply = nullptr;
    int ret;

    enum pc_osc_lock_result lock_result =
        header->flags & PC_OSC_LOCKS ? pc_osc_try_epoch_lock(window->control, reader.origin_rank,
                                                             is_exclusive, header->lock_wait_ms)
                                     : PC_OSC_LOCK_GRANTED;

    if (lock_result != PC_OSC_LOCK_GRANTED) {
        response.kind = PC_OSC_MESSAGE_LOCK_REFUSED;
        response.argument = lock_result;
        return pc_osc_send_header(window->engine, origin, &response);
    }
    if (header->flags & PC_OSC_NEEDS_REPLY) {
        reader.remaining_result_length = header->argument;
        if ((ret = pincache_btl_alloc(pincache_btl_endpoint_module(origin),
                                      sizeof(response) + reader.remaining_result_length, &reply)) <
            0)
            return ret;
        reader.results = (char *)reply->data + sizeof(response);
    }
    if ((ret = serve_records(&reader)) < 0) {
        if (reply)
            pincache_btl_free(reply);
        return ret;
    }
    if (header->flags & PC_OSC_UNLOCKS)
        pc_osc_release_epoch_lock(window->control, is_exclusive);
    if (header->flags & PC_OSC_COMPLETES)
        pc_osc_raise_signal(window->control, PC_OSC_SIGNAL_COMPLETE, 0);

    response.status = (int16_t)reader.status;
    if (reply) {
        memcpy(reply->data, &response, sizeof(response));
        return pc_osc_send_message(window->engine, origin, reply);
    }
    response.kind = PC_OSC_MESSAGE_ERROR;
    return reader.status < 0 ? pc_osc_send_header(window->engine, origin, &response) : 0;
}
