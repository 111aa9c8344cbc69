#include "openmpi/osc/protocol/control.h"

#include "util/clock.h"

#include <errno.h>
#include <sys/param.h>

constexpr unsigned BITS_PER_WORD = 32;
constexpr size_t CACHE_LINE_BYTES = 64;
constexpr int EXCLUSIVE_HOLDER = -1;
constexpr uint32_t MAX_PERIOD_MS = 1024; /* see is_reservation_enforced() */

/* The fields of a control block's `reservation`. */
union reservation {
    uint64_t word;
    struct {
        uint32_t owner;         /* the origin's rank plus 1 */
        uint32_t start_time_ms; /* of its wait; the clock wraps around */
    };
};

size_t pc_osc_get_control_size(int rank_count)
{
    size_t size = sizeof(struct pc_osc_control) +
                  howmany((size_t)rank_count, BITS_PER_WORD) * sizeof(atomic_uint);

    return roundup(size, CACHE_LINE_BYTES);
}

void pc_osc_init_control(struct pc_osc_control *control)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&control->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void pc_osc_lock_control(struct pc_osc_control *control)
{
    if (pthread_mutex_lock(&control->mutex) == EOWNERDEAD)
        pthread_mutex_consistent(&control->mutex);
}

void pc_osc_unlock_control(struct pc_osc_control *control)
{
    pthread_mutex_unlock(&control->mutex);
}

static bool try_add_holder(struct pc_osc_control *control, bool is_exclusive)
{
    int holders = atomic_load_explicit(&control->epoch_lock, memory_order_relaxed);

    /* Pairs with the subtraction in pc_osc_release_epoch_lock(). */
    while (is_exclusive ? holders == 0 : holders != EXCLUSIVE_HOLDER)
        if (atomic_compare_exchange_weak_explicit(&control->epoch_lock, &holders,
                                                  is_exclusive ? EXCLUSIVE_HOLDER : holders + 1,
                                                  memory_order_acquire, memory_order_relaxed))
            return true;
    return false;
}

/*
 * A reservation applies only in every second period, and each period is twice as long as the one
 * before, up to MAX_PERIOD_MS. One period is thus soon long enough for the holders to leave.
 *
 * A permanent one could deadlock a correct program: the holder of a shared lock may wait for
 * another process, which needs the same shared lock.
 */
static bool is_reservation_enforced(uint32_t age_ms)
{
    if (age_ms >= MAX_PERIOD_MS)
        return age_ms / MAX_PERIOD_MS % 2;
    return age_ms && __builtin_clz(age_ms) % 2; /* from 1 to 2 ms, from 4 to 8 ms, and so on */
}

/* A reservation only orders the attempts, so its accesses are relaxed. */
static bool replace_reservation(struct pc_osc_control *control, union reservation expected,
                                union reservation desired)
{
    return atomic_compare_exchange_strong_explicit(&control->reservation, &expected.word,
                                                   desired.word, memory_order_relaxed,
                                                   memory_order_relaxed);
}

enum pc_osc_lock_result pc_osc_try_epoch_lock(struct pc_osc_control *control, int rank,
                                              bool is_exclusive, uint16_t wait_ms)
{
    union reservation current = {atomic_load_explicit(&control->reservation, memory_order_relaxed)};
    uint32_t owner = (uint32_t)rank + 1;
    uint32_t now_ms = current.owner || wait_ms ? (uint32_t)(pc_get_time_ns() / 1'000'000) : 0;
    uint32_t age_ms = current.owner ? now_ms - current.start_time_ms : 0;

    if (current.owner == owner) {
        if (!try_add_holder(control, is_exclusive))
            return PC_OSC_LOCK_REFUSED;
        replace_reservation(control, current, (union reservation){});
        return PC_OSC_LOCK_GRANTED;
    }
    if (!is_reservation_enforced(age_ms) && try_add_holder(control, is_exclusive))
        return PC_OSC_LOCK_GRANTED;

    union reservation desired = {.owner = owner, .start_time_ms = now_ms - wait_ms};

    return wait_ms > age_ms && replace_reservation(control, current, desired) ? PC_OSC_LOCK_RESERVED
                                                                              : PC_OSC_LOCK_REFUSED;
}

uint16_t pc_osc_get_wait_ms(uint64_t refusal_time_ns)
{
    uint64_t wait_ms = refusal_time_ns ? (pc_get_time_ns() - refusal_time_ns) / 1'000'000 : 0;

    return (uint16_t)MIN(wait_ms, UINT16_MAX);
}

void pc_osc_release_epoch_lock(struct pc_osc_control *control, bool is_exclusive)
{
    /* Pairs with the compare-exchange in try_add_holder(). */
    atomic_fetch_sub_explicit(&control->epoch_lock, is_exclusive ? EXCLUSIVE_HOLDER : 1,
                              memory_order_release);
}

/*
 * Returns the word that counts a signal, and stores the amount that one signal adds to it. A post
 * needs only a bit, since a target cannot post again until the origin has consumed the last one.
 */
static atomic_uint *find_signal_word(struct pc_osc_control *control, enum pc_osc_signal signal,
                                     unsigned argument, unsigned *increment)
{
    *increment = signal == PC_OSC_SIGNAL_POST ? 1U << argument % BITS_PER_WORD : 1;
    if (signal == PC_OSC_SIGNAL_POST)
        return &control->post_bits[argument / BITS_PER_WORD];
    if (signal == PC_OSC_SIGNAL_BARRIER)
        return &control->barrier_counts[argument];
    return signal == PC_OSC_SIGNAL_COMPLETE ? &control->complete_count : &control->failure_count;
}

void pc_osc_raise_signal(struct pc_osc_control *control, enum pc_osc_signal signal,
                         unsigned argument)
{
    unsigned increment;
    atomic_uint *word = find_signal_word(control, signal, argument, &increment);

    /* Pairs with the load in pc_osc_consume_signal(). */
    atomic_fetch_add_explicit(word, increment, memory_order_release);
}

bool pc_osc_consume_signal(struct pc_osc_control *control, enum pc_osc_signal signal,
                           unsigned argument)
{
    unsigned amount;
    atomic_uint *word = find_signal_word(control, signal, argument, &amount);

    /* Pairs with the addition in pc_osc_raise_signal(). */
    unsigned value = atomic_load_explicit(word, memory_order_acquire);

    if (signal == PC_OSC_SIGNAL_COMPLETE)
        amount = argument;
    if (signal == PC_OSC_SIGNAL_POST ? !(value & amount) : value < amount)
        return false;
    atomic_fetch_sub_explicit(word, amount, memory_order_relaxed);
    return true;
}
