#include "openmpi/osc/protocol/epoch_lock.h"

#include "openmpi/osc/protocol/channel.h"
#include "openmpi/osc/protocol/engine.h"
#include "util/clock.h"

#include <stdlib.h>

/* `*refusal_time_ns` is the time of the first refusal, or 0 before that. */
static bool try_lock_directly(struct pc_osc_window *window, struct pc_osc_peer *peer,
                              uint64_t *refusal_time_ns)
{
    if (pc_osc_try_epoch_lock(peer->control, window->config.rank, peer->is_lock_exclusive,
                              pc_osc_get_wait_ms(*refusal_time_ns)) == PC_OSC_LOCK_GRANTED)
        return true;
    *refusal_time_ns = *refusal_time_ns ?: pc_get_time_ns();
    return false;
}

int pc_osc_acquire_epoch_lock(struct pc_osc_window *window, int rank)
{
    struct pc_osc_peer *peer = &window->peers[rank];
    uint64_t refusal_time_ns = 0;
    unsigned poll_count = 0;
    int ret = 0;

    if (peer->lock_state == PC_OSC_DEFERRED && !peer->is_direct &&
        (ret = pc_osc_connect_peer(window, rank)) == 0)
        pc_osc_close_batch(peer->channel, PC_OSC_NEEDS_REPLY);
    while (ret == 0 &&
           (peer->lock_state == PC_OSC_DEFERRED || peer->lock_state == PC_OSC_REQUESTED))
        if (peer->is_direct && try_lock_directly(window, peer, &refusal_time_ns))
            peer->lock_state = PC_OSC_HELD;
        else
            ret = pc_osc_poll_window(window, &poll_count);
    return ret;
}

int pc_osc_acquire_previous_lock(struct pc_osc_window *window)
{
    struct pc_osc_engine *engine = window->engine;

    for (size_t i = 0; i < engine->last_lock_count; i++) {
        struct pc_osc_last_lock lock = engine->last_locks[i];

        if (!pthread_equal(lock.thread, pthread_self()))
            continue;
        engine->last_locks[i] = engine->last_locks[--engine->last_lock_count];

        /* During the wait, another thread may unlock and free that window. */
        lock.window->lock_waiter_count++;

        int ret = pc_osc_acquire_epoch_lock(lock.window, lock.rank);

        lock.window->lock_waiter_count--;
        return lock.window == window ? ret : 0;
    }
    return 0;
}

int pc_osc_add_last_lock(struct pc_osc_window *window, int rank)
{
    struct pc_osc_engine *engine = window->engine;

    if (engine->last_lock_count == engine->last_lock_capacity) {
        size_t capacity = 2 * engine->last_lock_capacity + 1;
        struct pc_osc_last_lock *locks = reallocarray(engine->last_locks, capacity, sizeof(*locks));

        if (!locks)
            return pincache_fail(-ENOMEM, "out of memory for the locks of %zu threads", capacity);
        engine->last_locks = locks;
        engine->last_lock_capacity = capacity;
    }
    engine->last_locks[engine->last_lock_count++] =
        (struct pc_osc_last_lock){pthread_self(), window, rank};
    return 0;
}

void pc_osc_remove_last_locks(struct pc_osc_window *window, int rank)
{
    struct pc_osc_engine *engine = window->engine;

    for (size_t i = engine->last_lock_count; i-- > 0;)
        if (engine->last_locks[i].window == window &&
            (rank == PC_OSC_ALL_RANKS || engine->last_locks[i].rank == rank))
            engine->last_locks[i] = engine->last_locks[--engine->last_lock_count];
}
