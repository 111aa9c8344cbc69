#include "openmpi/osc/protocol/channel.h"

#include "openmpi/osc/protocol/device_memory.h"
#include "openmpi/osc/protocol/message.h"
#include "util/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

constexpr uint64_t MIN_RETRY_DELAY_NS = 2'000;
constexpr uint64_t MAX_RETRY_DELAY_NS = 256'000;
constexpr unsigned REPLIES_PER_FLOW_LIMIT = 4;

int pc_osc_create_channel(struct pc_osc_window *window, int rank,
                          struct pincache_btl_endpoint *endpoint)
{
    struct pc_osc_channel *channel = malloc(sizeof(*channel));

    if (!channel)
        return pincache_fail(-ENOMEM, "out of memory for the channel to rank %d", rank);
    *channel = (struct pc_osc_channel){
        .window = window,
        .endpoint = endpoint,
        .attributes = pincache_btl_attributes(pincache_btl_endpoint_module(endpoint)),
        .rank = rank};
    STAILQ_INIT(&channel->unsent_batches);
    STAILQ_INIT(&channel->unanswered_batches);
    TAILQ_INIT(&channel->transfers);
    LIST_INSERT_HEAD(&window->channels, channel, window_entry);
    window->peers[rank].channel = channel;
    return 0;
}

static void update_activity(struct pc_osc_channel *channel) PC_OSC_LOCKED
{
    struct pc_osc_engine *engine = channel->window->engine;
    bool is_active = channel->open_batch || channel->retry_time_ns;

    if (is_active && !channel->is_active) {
        LIST_INSERT_HEAD(&engine->active_channels, channel, active_entry);
        atomic_store_explicit(&engine->has_work, true, memory_order_relaxed);
    } else if (!is_active && channel->is_active) {
        LIST_REMOVE(channel, active_entry);
    }
    channel->is_active = is_active;
}

static void finish_transfer(struct pc_osc_channel *channel, struct pc_osc_transfer *transfer,
                            int status) PC_OSC_LOCKED
{
    TAILQ_REMOVE(&channel->transfers, transfer, list_entry);
    channel->transfer_count--;
    channel->answered_position = MAX(channel->answered_position, transfer->position);
    if (transfer->device_destination && status == 0)
        status = pincache_device_flush(transfer->device_destination);
    pincache_btl_deregister(transfer->registration);
    if (transfer->request)
        pc_osc_release_request(channel->window->engine, transfer->request, status);
    free(transfer);
}

static void cancel_operations(struct pc_osc_channel *channel, int error) PC_OSC_LOCKED
{
    STAILQ_CONCAT(&channel->unanswered_batches, &channel->unsent_batches);
    if (channel->open_batch)
        STAILQ_INSERT_TAIL(&channel->unanswered_batches, channel->open_batch, queue_entry);
    for (struct pc_osc_batch *batch; (batch = STAILQ_FIRST(&channel->unanswered_batches));) {
        STAILQ_REMOVE_HEAD(&channel->unanswered_batches, queue_entry);
        pc_osc_finish_batch(channel->window->engine, batch, error);
    }
    for (struct pc_osc_transfer *next = TAILQ_FIRST(&channel->transfers), *transfer;
         (transfer = next); finish_transfer(channel, transfer, error))
        next = TAILQ_NEXT(transfer, list_entry);
    channel->open_batch = nullptr;
    channel->retry_time_ns = 0;
    update_activity(channel);
}

void pc_osc_fail_window(struct pc_osc_window *window, int error)
{
    struct pc_osc_channel *channel;

    if (window->error)
        return;
    window->error = error;
    LIST_FOREACH (channel, &window->channels, window_entry)
        cancel_operations(channel, error);
}

static int send_batch(struct pc_osc_channel *channel, const struct pc_osc_batch *batch)
{
    struct pc_osc_header header =
        pc_osc_make_header(channel->window, channel->rank, PC_OSC_MESSAGE_BATCH);
    struct pincache_btl_message *message;
    int ret = pincache_btl_alloc(pincache_btl_endpoint_module(channel->endpoint),
                                 sizeof(header) + batch->length, &message);

    if (ret < 0)
        return ret;
    header.flags = batch->flags;
    header.lock_wait_ms = pc_osc_get_wait_ms(channel->refusal_time_ns);
    header.argument = (uint32_t)batch->fetched_length;
    memcpy(message->data, &header, sizeof(header));
    if (batch->length)
        memcpy((char *)message->data + sizeof(header), batch->records, batch->length);
    message->payload = batch->payload;
    message->payload_length = batch->payload_length;
    return pc_osc_send_message(channel->window->engine, channel->endpoint, message);
}

static void send_closed_batches(struct pc_osc_channel *channel) PC_OSC_LOCKED
{
    struct pc_osc_window *window = channel->window;
    struct pc_osc_peer *peer = &window->peers[channel->rank];
    struct pc_osc_batch *batch;

    while (peer->lock_state != PC_OSC_REQUESTED && !channel->retry_time_ns &&
           (batch = STAILQ_FIRST(&channel->unsent_batches))) {
        if (peer->lock_state == PC_OSC_DEFERRED) {
            peer->lock_state = PC_OSC_REQUESTED;
            batch->flags |= PC_OSC_LOCKS | PC_OSC_NEEDS_REPLY;
            channel->requested_position = MAX(channel->requested_position, batch->end_position);
        }
        if (peer->is_lock_exclusive)
            batch->flags |= PC_OSC_EXCLUSIVE;

        int ret = send_batch(channel, batch);

        if (ret < 0) {
            pc_osc_fail_window(window, ret);
            return;
        }
        STAILQ_REMOVE_HEAD(&channel->unsent_batches, queue_entry);
        if (batch->flags & PC_OSC_NEEDS_REPLY)
            STAILQ_INSERT_TAIL(&channel->unanswered_batches, batch, queue_entry);
        else
            pc_osc_finish_batch(window->engine, batch, 0);
    }
    update_activity(channel);
}

struct pc_osc_batch *pc_osc_open_batch(struct pc_osc_channel *channel)
{
    if (channel->open_batch || channel->window->error)
        return channel->open_batch;
    if (!(channel->open_batch = pc_osc_create_batch(channel->window->engine)))
        pc_osc_fail_window(channel->window, -ENOMEM);
    update_activity(channel);
    return channel->open_batch;
}

static uint64_t get_end_position(const struct pc_osc_channel *channel,
                                 const struct pc_osc_batch *open_batch)
{
    return channel->closed_position + sizeof(struct pc_osc_header) + open_batch->length +
           open_batch->payload_length + open_batch->fetched_length;
}

void pc_osc_close_batch(struct pc_osc_channel *channel, uint8_t flags)
{
    struct pc_osc_batch *batch = pc_osc_open_batch(channel);

    if (!batch)
        return;
    channel->closed_position = batch->end_position = get_end_position(channel, batch);
    batch->flags |= flags;
    if (batch->fetched_length || !STAILQ_EMPTY(&batch->requests) ||
        batch->end_position - channel->requested_position >=
            pc_osc_get_flow_limit(channel) / REPLIES_PER_FLOW_LIMIT)
        batch->flags |= PC_OSC_NEEDS_REPLY;
    if (batch->flags & PC_OSC_NEEDS_REPLY)
        channel->requested_position = batch->end_position;
    if (batch->fetched_length || batch->payload_length)
        channel->local_position = batch->end_position;
    channel->open_batch = nullptr;
    STAILQ_INSERT_TAIL(&channel->unsent_batches, batch, queue_entry);
    send_closed_batches(channel);
}

void pc_osc_start_transfer(struct pc_osc_channel *channel, struct pc_osc_transfer *transfer)
{
    TAILQ_INSERT_TAIL(&channel->transfers, transfer, list_entry);
    channel->transfer_count++;
    if (transfer->request)
        transfer->request->reference_count++;
    if (channel->open_batch->length == sizeof(struct pc_osc_zero_copy_record))
        channel->requested_position = transfer->position =
            get_end_position(channel, channel->open_batch);
    pc_osc_close_batch(channel, 0);
}

void pc_osc_progress_channels(struct pc_osc_engine *engine)
{
    struct pc_osc_channel *next = LIST_FIRST(&engine->active_channels);

    for (struct pc_osc_channel *channel; (channel = next);) {
        next = LIST_NEXT(channel, active_entry);
        if (channel->retry_time_ns && pc_get_time_ns() >= channel->retry_time_ns) {
            channel->retry_time_ns = 0;
            send_closed_batches(channel);
        }
        if (channel->open_batch && !channel->retry_time_ns)
            pc_osc_close_batch(channel, 0);
        if (channel->window->error) /* the failure may have removed `next` from the list */
            next = LIST_FIRST(&engine->active_channels);
    }
}

static void receive_reply(struct pc_osc_channel *channel, struct pc_osc_batch *batch, int status,
                          const char *data) PC_OSC_LOCKED
{
    STAILQ_REMOVE_HEAD(&channel->unanswered_batches, queue_entry);
    pc_osc_store_results(batch, data);
    channel->answered_position = MAX(channel->answered_position, batch->end_position);
    if (batch->flags & PC_OSC_LOCKS) {
        channel->window->peers[channel->rank].lock_state = PC_OSC_HELD;
        channel->refusal_time_ns = channel->retry_delay_ns = 0;
    }
    pc_osc_finish_batch(channel->window->engine, batch, status);
    if (channel->open_batch && !STAILQ_EMPTY(&channel->open_batch->requests))
        pc_osc_close_batch(channel, 0);
    else
        send_closed_batches(channel);
}

/*
 * The target keeps no queue of waiting origins, so the origin sends the same batch again. With a
 * new reservation it restarts from the shortest delay, since the other origins now wait for it.
 */
static void schedule_retry(struct pc_osc_channel *channel, struct pc_osc_batch *batch,
                           bool has_new_reservation) PC_OSC_LOCKED
{
    uint64_t now_ns = pc_get_time_ns();

    STAILQ_REMOVE_HEAD(&channel->unanswered_batches, queue_entry);
    STAILQ_INSERT_HEAD(&channel->unsent_batches, batch, queue_entry);
    channel->window->peers[channel->rank].lock_state = PC_OSC_DEFERRED;
    channel->refusal_time_ns = channel->refusal_time_ns ?: now_ns;
    if (has_new_reservation)
        channel->retry_delay_ns = 0;
    channel->retry_delay_ns =
        MIN(MAX(2 * channel->retry_delay_ns, MIN_RETRY_DELAY_NS), MAX_RETRY_DELAY_NS);
    channel->retry_time_ns = now_ns + channel->retry_delay_ns;
    update_activity(channel);
}

static struct pc_osc_transfer *find_transfer(struct pc_osc_channel *channel, uint32_t serial)
{
    struct pc_osc_transfer *transfer = TAILQ_FIRST(&channel->transfers);

    while (transfer && (uint32_t)transfer->serial != serial)
        transfer = TAILQ_NEXT(transfer, list_entry);
    return transfer;
}

void pc_osc_receive_response(struct pc_osc_channel *channel, const struct pc_osc_header *header,
                             const char *data, size_t length)
{
    struct pc_osc_batch *batch = STAILQ_FIRST(&channel->unanswered_batches);
    struct pc_osc_transfer *transfer;

    if (header->status < 0)
        channel->error = header->status;
    if (header->status < 0 && header->status != -ERANGE)
        pc_osc_fail_window(channel->window, header->status);
    else if (header->kind == PC_OSC_MESSAGE_REPLY && batch && length == batch->fetched_length)
        receive_reply(channel, batch, header->status, data);
    else if (header->kind == PC_OSC_MESSAGE_LOCK_REFUSED && batch && batch->flags & PC_OSC_LOCKS)
        schedule_retry(channel, batch, header->argument == PC_OSC_LOCK_RESERVED);
    else if (header->kind == PC_OSC_MESSAGE_TRANSFERRED &&
             (transfer = find_transfer(channel, header->argument)))
        finish_transfer(channel, transfer, header->status);
    else if (header->kind != PC_OSC_MESSAGE_ERROR)
        pc_osc_fail_window(channel->window, -EPROTO);
}
