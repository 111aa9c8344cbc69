/*
 * The control block: the synchronization state of one member of a window. It is in memory that the
 * members on its host share. They change it directly, and its owner changes it for the others when
 * their messages arrive, so both kinds of origin use the same locks.
 */
#ifndef OPENMPI_OSC_PROTOCOL_CONTROL_H
#define OPENMPI_OSC_PROTOCOL_CONTROL_H

#include "openmpi/osc/protocol/attachments.h"

#include <pthread.h>
#include <stdatomic.h>

constexpr unsigned PC_OSC_MAX_BARRIER_ROUNDS = 31;

enum pc_osc_signal : uint8_t {
    PC_OSC_SIGNAL_POST,     /* the argument is the rank that has posted */
    PC_OSC_SIGNAL_COMPLETE, /* an origin has ended its access epoch */
    PC_OSC_SIGNAL_FAILURE,  /* another member's window has failed */
    PC_OSC_SIGNAL_BARRIER,  /* the argument is the round of the barrier */
};

struct pc_osc_control {
    /* Held during each atomic action. It is robust, so the death of its holder blocks nobody. */
    pthread_mutex_t mutex;

    /* A change needs the mutex and the owner's engine lock. `items` is in the owner's memory. */
    struct pc_osc_attachments attachments;

    atomic_bool has_left;  /* the owner has finished freeing the window, so it may exit */
    atomic_int epoch_lock; /* the number of shared holders, or -1 for an exclusive one */

    /* The origin that has waited longest for that lock, or 0. See pc_osc_try_epoch_lock(). */
    _Atomic uint64_t reservation;

    /* The signals that have arrived and have not been consumed. */
    atomic_uint complete_count, failure_count;
    atomic_uint barrier_counts[PC_OSC_MAX_BARRIER_ROUNDS];
    atomic_uint post_bits[]; /* one for each rank */
};

/* Returns the size of a control block, which is a multiple of the cache line size. */
size_t pc_osc_get_control_size(int rank_count);

/* Initializes a zeroed control block. */
void pc_osc_init_control(struct pc_osc_control *control);

void pc_osc_lock_control(struct pc_osc_control *control);
void pc_osc_unlock_control(struct pc_osc_control *control);

enum pc_osc_lock_result : uint8_t {
    PC_OSC_LOCK_GRANTED,
    PC_OSC_LOCK_REFUSED,
    PC_OSC_LOCK_RESERVED, /* refused, and this call has given the reservation to the origin */
};

/*
 * Tries the lock of a passive-target epoch for the origin `rank`, whose first attempt was `wait_ms`
 * ago. The origin that has waited longest, if that is at least 1 ms, gets the reservation, which
 * keeps other origins from taking the lock before it. A refused origin must try until it succeeds.
 */
[[nodiscard]] enum pc_osc_lock_result pc_osc_try_epoch_lock(struct pc_osc_control *control,
                                                            int rank, bool is_exclusive,
                                                            uint16_t wait_ms);

/* Returns `wait_ms` for an origin that was first refused at `refusal_time_ns`, which may be 0. */
uint16_t pc_osc_get_wait_ms(uint64_t refusal_time_ns);

void pc_osc_release_epoch_lock(struct pc_osc_control *control, bool is_exclusive);

void pc_osc_raise_signal(struct pc_osc_control *control, enum pc_osc_signal signal,
                         unsigned argument);

/*
 * Consumes a signal if it has arrived. For PC_OSC_SIGNAL_COMPLETE, it consumes `argument` signals
 * if all have. Only the owner calls it, from one thread at a time.
 */
[[nodiscard]] bool pc_osc_consume_signal(struct pc_osc_control *control, enum pc_osc_signal signal,
                                         unsigned argument);

#endif
