#include "util/lock.h"

#include "util/futex.h"

static constexpr int SPIN_COUNT = 1000;
static constexpr long SLEEP_NS = 4'000'000;

/* The timeout counts sleeps instead of reading a clock, which advances while a job is suspended. */
static constexpr unsigned MAX_LOCK_SLEEPS = 64;

PC_THREAD_LOCAL char pc_thread_identity;

static bool spin_for_lock(struct pc_lock *lock) PC_TRY_ACQUIRES(true, lock) PC_NO_LOCK_ANALYSIS
{
    for (int spin = 0; spin < SPIN_COUNT; spin++)
        if (!PC_LOAD_RELAXED(lock->owner) && pc_lock_try_acquire(lock))
            return true;
    return false;
}

bool pc_lock_wait(struct pc_lock *lock, bool may_time_out) PC_NO_LOCK_ANALYSIS
{
    if (spin_for_lock(lock))
        return true;
    for (unsigned sleep_count = 0;;) {
        /* Pairs with the exchange in pc_lock_wake_waiter(), and precedes the next load of owner. */
        __atomic_store_n(&lock->has_waiters, 1, __ATOMIC_SEQ_CST);
        if (spin_for_lock(lock))
            return true;
        if (may_time_out && (PC_LOAD_RELAXED(lock->is_stalled) || sleep_count >= MAX_LOCK_SLEEPS)) {
            PC_STORE_RELAXED(lock->is_stalled, true);
            return false;
        }
        sleep_count += !pc_futex_wait(&lock->has_waiters, 1, SLEEP_NS);
    }
}

void pc_lock_wake_waiter(struct pc_lock *lock)
{
    /* Pairs with the store in pc_lock_wait(), which the woken thread repeats for other sleepers. */
    if (__atomic_exchange_n(&lock->has_waiters, 0, __ATOMIC_SEQ_CST))
        pc_futex_wake(&lock->has_waiters);
    PC_STORE_RELAXED(lock->is_stalled, false);
}
