/* Passive-target epochs: locks and flushes. */
#include "openmpi/osc/protocol/completion.h"
#include "openmpi/osc/protocol/engine.h"
#include "openmpi/osc/protocol/epoch_lock.h"

static int lock_rank(struct pc_osc_window *window, int rank, bool is_exclusive,
                     enum pc_osc_lock_state state) PC_OSC_LOCKED
{
    struct pc_osc_peer *peer = &window->peers[rank];
    int ret;

    if (peer->lock_state != PC_OSC_UNLOCKED || window->lock_all_state != PC_OSC_UNLOCKED)
        return pincache_fail(-EPERM, "this process has locked rank %d already; unlock it first",
                             rank);
    if ((ret = pc_osc_add_last_lock(window, rank)) < 0)
        return ret;
    peer->lock_state = state;
    peer->is_lock_exclusive = is_exclusive;
    window->locked_count++;
    return peer->is_direct ? pc_osc_acquire_epoch_lock(window, rank) : 0;
}

static bool are_all_peers_direct(const struct pc_osc_window *window)
{
    for (int rank = 0; rank < window->config.rank_count; rank++)
        if (!window->peers[rank].is_direct)
            return false;
    return true;
}

/*
 * If no lock needs a message, all are acquired in ascending order, which cannot deadlock with a
 * process that holds several exclusive locks in that order. Otherwise that would connect to every
 * member, so only this member's is acquired, which protects the program's loads and stores.
 */
static int lock_all_ranks(struct pc_osc_window *window, enum pc_osc_lock_state state) PC_OSC_LOCKED
{
    if (window->locked_count || window->lock_all_state != PC_OSC_UNLOCKED)
        return pincache_fail(-EPERM, "this process holds a lock on the window; unlock it first");

    bool acquires_all = are_all_peers_direct(window);
    int end_rank = acquires_all ? window->config.rank_count : window->config.rank + 1;
    int ret = 0;

    window->lock_all_state = state;
    for (int rank = acquires_all ? 0 : window->config.rank; ret == 0 && rank < end_rank; rank++) {
        window->peers[rank].lock_state = state;
        ret = pc_osc_acquire_epoch_lock(window, rank);
    }
    return ret;
}

int pc_osc_lock(struct pc_osc_window *window, int rank, bool is_exclusive, bool skips_check)
{
    enum pc_osc_lock_state state = skips_check ? PC_OSC_UNCHECKED : PC_OSC_DEFERRED;
    int ret = rank == PC_OSC_ALL_RANKS ? 0 : pc_osc_check_rank(window, rank);

    if (ret < 0)
        return ret;
    pc_osc_lock_engine(window->engine);
    if (window->is_access_epoch)
        ret = pincache_fail(-EPERM, "start has opened an epoch; call complete before a lock");
    else if ((ret = pc_osc_acquire_previous_lock(window) ?: pc_osc_check_window(window)) == 0)
        ret = rank == PC_OSC_ALL_RANKS ? lock_all_ranks(window, state)
                                       : lock_rank(window, rank, is_exclusive, state);
    if (ret == 0)
        window->is_fence_epoch = false;
    pc_osc_unlock_engine(window->engine);
    return ret;
}

/* A deferred lock that no operation has used is never requested. */
static int request_unlock(struct pc_osc_peer *peer) PC_OSC_LOCKED
{
    struct pc_osc_channel *channel = peer->channel;

    if (peer->is_direct && peer->lock_state == PC_OSC_HELD)
        pc_osc_release_epoch_lock(peer->control, peer->is_lock_exclusive);
    if (!channel || peer->lock_state == PC_OSC_UNLOCKED ||
        (peer->lock_state == PC_OSC_DEFERRED && !channel->is_active))
        return 0;
    return pc_osc_request_completion(channel, PC_OSC_AT_TARGET,
                                     peer->lock_state == PC_OSC_UNCHECKED ? 0 : PC_OSC_UNLOCKS);
}

static int unlock_ranks(struct pc_osc_window *window, int first_rank, int end_rank) PC_OSC_LOCKED
{
    int ret = pc_osc_check_window(window);

    for (int rank = first_rank; rank < end_rank; rank++)
        ret = request_unlock(&window->peers[rank]) ?: ret;
    for (int rank = first_rank; rank < end_rank; rank++) {
        struct pc_osc_peer *peer = &window->peers[rank];

        if (peer->channel)
            ret = pc_osc_wait_for_completion(peer->channel, PC_OSC_AT_TARGET) ?: ret;
        peer->lock_state = PC_OSC_UNLOCKED;
        peer->is_lock_exclusive = false;
    }
    return ret;
}

/* Orders the operations that this thread applied directly before its later loads and stores. */
static void finish_call(struct pc_osc_window *window, int rank) PC_EXCLUDES(pc_osc_engine_lock)
{
    /* Pairs with the same fence in the process that accesses the memory next. */
    atomic_thread_fence(memory_order_seq_cst);
    if (rank == PC_OSC_ALL_RANKS || window->peers[rank].is_direct)
        pc_osc_poll_occasionally(window->engine);
}

int pc_osc_unlock(struct pc_osc_window *window, int rank)
{
    int ret = rank == PC_OSC_ALL_RANKS ? 0 : pc_osc_check_rank(window, rank);

    if (ret < 0)
        return ret;
    pc_osc_lock_engine(window->engine);

    bool holds_all_locks = window->lock_all_state != PC_OSC_UNLOCKED;

    if (rank == PC_OSC_ALL_RANKS && holds_all_locks) {
        ret = unlock_ranks(window, 0, window->config.rank_count);
        window->lock_all_state = PC_OSC_UNLOCKED;
    } else if (rank == PC_OSC_ALL_RANKS) {
        ret = pincache_fail(-EPERM, "unlock_all needs an epoch that lock_all has opened");
    } else if (holds_all_locks || window->peers[rank].lock_state == PC_OSC_UNLOCKED) {
        ret =
            pincache_fail(-EPERM, "unlock needs an epoch that a lock of rank %d has opened", rank);
    } else {
        ret = unlock_ranks(window, rank, rank + 1);
        pc_osc_remove_last_locks(window, rank);
        window->locked_count--;
    }
    pc_osc_unlock_engine(window->engine);
    finish_call(window, rank);
    return ret;
}

/* A flush of an individually locked member also acquires the lock, even with no operation. */
static int flush_operations(struct pc_osc_window *window, int rank,
                            enum pc_osc_completion completion)
{
    int ret = rank == PC_OSC_ALL_RANKS ? 0 : pc_osc_check_rank(window, rank);

    if (ret < 0)
        return ret;
    pc_osc_lock_engine(window->engine);
    if (window->lock_all_state == PC_OSC_UNLOCKED &&
        (rank == PC_OSC_ALL_RANKS ? window->locked_count == 0
                                  : window->peers[rank].lock_state == PC_OSC_UNLOCKED))
        ret = pincache_fail(-EPERM, "a flush needs a lock on its target; call lock or lock_all");
    else
        ret = pc_osc_complete_operations(window, rank, completion);
    if (ret == 0 && completion == PC_OSC_AT_TARGET && rank != PC_OSC_ALL_RANKS)
        ret = pc_osc_acquire_epoch_lock(window, rank);
    pc_osc_unlock_engine(window->engine);
    finish_call(window, rank);
    return ret;
}

int pc_osc_flush(struct pc_osc_window *window, int rank)
{
    return flush_operations(window, rank, PC_OSC_AT_TARGET);
}

int pc_osc_flush_local(struct pc_osc_window *window, int rank)
{
    return flush_operations(window, rank, PC_OSC_AT_ORIGIN);
}

/* The handler applies each batch under the engine's lock, so taking that orders its accesses. */
void pc_osc_sync(struct pc_osc_window *window)
{
    pc_osc_lock_engine(window->engine);
    pc_osc_unlock_engine(window->engine);
    finish_call(window, PC_OSC_ALL_RANKS);
}
