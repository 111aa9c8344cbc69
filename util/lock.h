/*
 * A mutex that memory hooks and signal handlers can use. It never allocates, a zeroed lock is
 * unlocked, and a thread can test whether it is the owner. It is not recursive.
 */
#ifndef UTIL_LOCK_H
#define UTIL_LOCK_H

#include "util/atomic.h"
#include "util/compiler.h"

#include <stdint.h>

struct PC_LOCK_TYPE pc_lock {
    const void *owner;    /* the address of the owner's pc_thread_identity, or nullptr */
    uint32_t has_waiters; /* the futex that waiters sleep on */
    bool is_stalled;      /* a waiter has timed out since the last contended release */
};

/* Only its address is used, which differs for each thread. */
PC_THREAD_LOCAL extern char pc_thread_identity;

/* One atomic operation both takes the lock and records its owner, so a signal cannot split them. */
static inline bool pc_lock_is_owner(const struct pc_lock *lock)
{
    return PC_LOAD_RELAXED(lock->owner) == &pc_thread_identity;
}

[[nodiscard]] static inline bool pc_lock_try_acquire(struct pc_lock *lock)
    PC_TRY_ACQUIRES(true, lock)
{
    const void *unowned = nullptr;

    /*
     * Pairs with the release store in pc_lock_release(). It is seq_cst so that it cannot pass the
     * store to has_waiters in pc_lock_wait(), nor the owner's next seq_cst load.
     */
    return __atomic_compare_exchange_n(&lock->owner, &unowned, &pc_thread_identity, false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

/*
 * The contended path of an acquire: spins, then sleeps. With `may_time_out`, it returns false after
 * about 250 ms, and at once if another waiter has already timed out on this owner.
 */
bool pc_lock_wait(struct pc_lock *lock, bool may_time_out) PC_TRY_ACQUIRES(true, lock);

/* The contended path of a release. */
void pc_lock_wake_waiter(struct pc_lock *lock);

static inline void pc_lock_acquire(struct pc_lock *lock) PC_ACQUIRES(lock) PC_NO_LOCK_ANALYSIS
{
    if (!pc_lock_try_acquire(lock))
        pc_lock_wait(lock, false);
}

/*
 * There is no fence between the store and the load, so a release can miss a waiter that is just
 * going to sleep. pc_lock_wait() therefore sleeps with a timeout.
 */
static inline void pc_lock_release(struct pc_lock *lock) PC_RELEASES(lock) PC_NO_LOCK_ANALYSIS
{
    /* Pairs with the compare-exchange in pc_lock_try_acquire(). */
    PC_STORE_RELEASE(lock->owner, nullptr);
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* only keeps the compiler from hoisting the load */
    if (PC_LOAD_RELAXED(lock->has_waiters))
        pc_lock_wake_waiter(lock);
}

#endif
