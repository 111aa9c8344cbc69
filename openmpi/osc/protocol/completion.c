#include "openmpi/osc/protocol/completion.h"

#include "openmpi/osc/protocol/engine.h"

#include <sys/param.h>

/* Transfers that other threads start during the wait do not prolong it. */
static int wait_for_channel(struct pc_osc_channel *channel, uint64_t position) PC_OSC_LOCKED
{
    uint64_t serial = channel->last_transfer_serial;
    int ret = pc_osc_check_window(channel->window);
    unsigned poll_count = 0;

    while (ret == 0 &&
           (channel->answered_position < position ||
            (channel->transfer_count && TAILQ_FIRST(&channel->transfers)->serial <= serial)))
        ret = pc_osc_poll_window(channel->window, &poll_count);
    return ret;
}

static uint64_t get_completion_position(const struct pc_osc_channel *channel,
                                        enum pc_osc_completion completion)
{
    return completion == PC_OSC_AT_ORIGIN ? channel->local_position : channel->closed_position;
}

int pc_osc_request_completion(struct pc_osc_channel *channel, enum pc_osc_completion completion,
                              uint8_t flags)
{
    int ret = flags ? wait_for_channel(channel, 0) : 0;
    const struct pc_osc_batch *batch = channel->open_batch;

    if (ret < 0)
        return ret;
    if (channel->requested_position < get_completion_position(channel, completion) ||
        (completion == PC_OSC_AT_TARGET && (batch || flags)) || (batch && batch->payload_length))
        flags |= PC_OSC_NEEDS_REPLY;
    if (batch || flags)
        pc_osc_close_batch(channel, flags);
    return 0;
}

int pc_osc_wait_for_completion(struct pc_osc_channel *channel, enum pc_osc_completion completion)
{
    /* Another thread may have closed a batch since the request, with no reply to wait for. */
    int ret = wait_for_channel(
        channel, MIN(get_completion_position(channel, completion), channel->requested_position));

    if (ret < 0 || !channel->error)
        return ret;
    channel->error = 0;
    return pincache_fail(-ERANGE,
                         "an earlier access was outside the memory that rank %d has attached to "
                         "the window, or that memory is read-only or unmapped",
                         channel->rank);
}

int pc_osc_complete_operations(struct pc_osc_window *window, int rank,
                               enum pc_osc_completion completion)
{
    struct pc_osc_channel *channel;
    int ret = pc_osc_check_window(window);

    if (rank != PC_OSC_ALL_RANKS) {
        if (ret < 0 || !(channel = window->peers[rank].channel))
            return ret;
        return pc_osc_request_completion(channel, completion, 0)
                   ?: pc_osc_wait_for_completion(channel, completion);
    }
    LIST_FOREACH (channel, &window->channels, window_entry)
        ret = pc_osc_request_completion(channel, completion, 0) ?: ret;
    LIST_FOREACH (channel, &window->channels, window_entry)
        ret = pc_osc_wait_for_completion(channel, completion) ?: ret;
    return ret;
}
