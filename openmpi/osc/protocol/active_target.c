/* Active-target epochs: fence, and post, start, complete and wait. */
#include "openmpi/osc/protocol/completion.h"
#include "openmpi/osc/protocol/engine.h"
#include "openmpi/osc/protocol/message.h"

#include <stdlib.h>

static int send_signal(struct pc_osc_window *window, int rank, enum pc_osc_signal signal,
                       unsigned argument) PC_OSC_LOCKED
{
    struct pc_osc_peer *peer = &window->peers[rank];

    if (peer->control) {
        pc_osc_raise_signal(peer->control, signal, argument);
        return 0;
    }

    struct pc_osc_header header = pc_osc_make_header(window, rank, PC_OSC_MESSAGE_SIGNAL);

    header.flags = signal;
    header.argument = argument;
    return pc_osc_connect_peer(window, rank)
               ?: pc_osc_send_header(window->engine, peer->channel->endpoint, &header);
}

static int wait_for_signal(struct pc_osc_window *window, enum pc_osc_signal signal,
                           unsigned argument) PC_OSC_LOCKED
{
    unsigned poll_count = 0;

    /* A peer may have sent the signal just before it exited, so that is checked after a failure. */
    for (int ret = 0; !pc_osc_consume_signal(window->control, signal, argument);
         ret = pc_osc_poll_window(window, &poll_count))
        if (ret < 0)
            return ret;
    return 0;
}

/* Returns the member that is 2^round ranks after this one. */
static int get_successor(const struct pc_osc_window *window, unsigned round)
{
    return (int)(((unsigned)window->config.rank + (1U << round)) %
                 (unsigned)window->config.rank_count);
}

/*
 * A dissemination barrier: in each round, each member signals one successor. A failure is signalled
 * to all successors, since they may have no connection to the lost member that they wait for.
 */
static int wait_for_members(struct pc_osc_window *window) PC_OSC_LOCKED
{
    unsigned count = (unsigned)window->config.rank_count;
    int ret = pc_osc_check_window(window);

    for (unsigned round = 0; ret == 0 && 1U << round < count; round++)
        ret = send_signal(window, get_successor(window, round), PC_OSC_SIGNAL_BARRIER, round)
                  ?: wait_for_signal(window, PC_OSC_SIGNAL_BARRIER, round);
    if (ret == 0)
        return 0;
    pc_osc_fail_window(window, ret);
    for (unsigned round = 0; 1U << round < count; round++)
        send_signal(window, get_successor(window, round), PC_OSC_SIGNAL_FAILURE, 0);
    return pc_osc_check_window(window);
}

/* An access outside a window does not keep this member from the barrier. */
static int complete_collectively(struct pc_osc_window *window) PC_OSC_LOCKED
{
    int ret = pc_osc_complete_operations(window, PC_OSC_ALL_RANKS, PC_OSC_AT_TARGET);

    return wait_for_members(window) ?: ret;
}

static int check_no_access_epoch(const struct pc_osc_window *window, const char *call) PC_OSC_LOCKED
{
    if (window->locked_count || window->lock_all_state != PC_OSC_UNLOCKED)
        return pincache_fail(-EPERM, "this process holds a lock on the window; unlock it before %s",
                             call);
    if (window->is_access_epoch)
        return pincache_fail(-EPERM, "start has opened an epoch; call complete before %s", call);
    return 0;
}

int pc_osc_fence(struct pc_osc_window *window, bool opens_epoch)
{
    pc_osc_lock_engine(window->engine);

    int ret = check_no_access_epoch(window, "fence");

    if (ret == 0) {
        ret = complete_collectively(window);
        window->is_fence_epoch = opens_epoch;
    }
    pc_osc_unlock_engine(window->engine);
    return ret;
}

int pc_osc_quiesce_window(struct pc_osc_window *window)
{
    pc_osc_lock_engine(window->engine);

    int ret = complete_collectively(window);

    atomic_store_explicit(&window->control->has_left, !window->error, memory_order_relaxed);
    pc_osc_unlock_engine(window->engine);
    return ret;
}

static int check_ranks(const struct pc_osc_window *window, const int *ranks,
                       int rank_count) PC_OSC_LOCKED
{
    int ret = pc_osc_check_window(window);

    for (int i = 0; ret == 0 && i < rank_count; i++)
        ret = pc_osc_check_rank(window, ranks[i]);
    return ret;
}

int pc_osc_post(struct pc_osc_window *window, const int *ranks, int rank_count, bool skips_check)
{
    int ret;

    pc_osc_lock_engine(window->engine);
    if (window->is_exposure_epoch) {
        ret = pincache_fail(-EPERM, "post has opened an epoch; call wait before another post");
    } else if ((ret = check_ranks(window, ranks, rank_count)) == 0) {
        window->is_exposure_epoch = true;
        window->posted_count = rank_count;
    }
    for (int i = 0; ret == 0 && !skips_check && i < rank_count; i++)
        ret = send_signal(window, ranks[i], PC_OSC_SIGNAL_POST, (unsigned)window->config.rank);
    pc_osc_unlock_engine(window->engine);
    return ret;
}

static int open_access_epoch(struct pc_osc_window *window, const int *ranks,
                             int rank_count) PC_OSC_LOCKED
{
    if (!(window->started_ranks = calloc((size_t)rank_count + 1, sizeof(*ranks))))
        return pincache_fail(-ENOMEM, "out of memory for a group of %d ranks", rank_count);
    window->started_count = rank_count;
    window->is_access_epoch = true;
    window->is_fence_epoch = false;
    for (int i = 0; i < rank_count; i++)
        window->peers[window->started_ranks[i] = ranks[i]].is_started = true;
    return 0;
}

int pc_osc_start(struct pc_osc_window *window, const int *ranks, int rank_count, bool skips_check)
{
    pc_osc_lock_engine(window->engine);

    int ret = check_no_access_epoch(window, "start") ?: check_ranks(window, ranks, rank_count);

    if (ret == 0)
        ret = open_access_epoch(window, ranks, rank_count);
    for (int i = 0; ret == 0 && !skips_check && i < rank_count; i++)
        ret = wait_for_signal(window, PC_OSC_SIGNAL_POST, (unsigned)ranks[i]);
    pc_osc_unlock_engine(window->engine);
    return ret;
}

/* Only a dynamic window waits for the target, which is where its errors are detected. */
static int close_access_epoch(struct pc_osc_window *window) PC_OSC_LOCKED
{
    enum pc_osc_completion completion =
        window->config.flavor == PC_OSC_DYNAMIC ? PC_OSC_AT_TARGET : PC_OSC_AT_ORIGIN;
    int ret = pc_osc_check_window(window);

    for (int i = 0; i < window->started_count; i++) {
        struct pc_osc_peer *peer = &window->peers[window->started_ranks[i]];

        peer->is_started = false;
        if (peer->is_direct)
            pc_osc_raise_signal(peer->control, PC_OSC_SIGNAL_COMPLETE, 0);
        else if (ret == 0 && (ret = pc_osc_connect_peer(window, window->started_ranks[i])) == 0)
            ret = pc_osc_request_completion(peer->channel, completion, PC_OSC_COMPLETES);
    }
    for (int i = 0; i < window->started_count; i++) {
        struct pc_osc_channel *channel = window->peers[window->started_ranks[i]].channel;

        if (channel)
            ret = pc_osc_wait_for_completion(channel, completion) ?: ret;
    }
    free(window->started_ranks);
    window->started_ranks = nullptr;
    window->is_access_epoch = false;
    return ret;
}

int pc_osc_complete(struct pc_osc_window *window)
{
    pc_osc_lock_engine(window->engine);

    int ret = window->is_access_epoch
                  ? close_access_epoch(window)
                  : pincache_fail(-EPERM, "complete needs an epoch that start has opened");

    pc_osc_unlock_engine(window->engine);
    return ret;
}

static int check_exposure_epoch(const struct pc_osc_window *window) PC_OSC_LOCKED
{
    return window->is_exposure_epoch
               ? 0
               : pincache_fail(-EPERM, "wait and test need an epoch that post has opened");
}

int pc_osc_wait(struct pc_osc_window *window)
{
    pc_osc_lock_engine(window->engine);

    int ret =
        check_exposure_epoch(window)
            ?: wait_for_signal(window, PC_OSC_SIGNAL_COMPLETE, (unsigned)window->posted_count);

    window->is_exposure_epoch = false;
    pc_osc_unlock_engine(window->engine);
    return ret;
}

int pc_osc_test(struct pc_osc_window *window, bool *is_complete)
{
    pc_osc_lock_engine(window->engine);

    unsigned poll_count = window->test_poll_count++;
    int ret = check_exposure_epoch(window) ?: pc_osc_poll_window(window, &poll_count);

    *is_complete = ret == 0 && pc_osc_consume_signal(window->control, PC_OSC_SIGNAL_COMPLETE,
                                                     (unsigned)window->posted_count);
    if (*is_complete)
        window->is_exposure_epoch = false;
    pc_osc_unlock_engine(window->engine);
    return ret;
}
