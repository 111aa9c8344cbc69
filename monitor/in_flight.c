#include "monitor/in_flight.h"

#include "monitor/status.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

static constexpr unsigned WORD_BITS = 64;
static constexpr unsigned WORD_COUNT = 4;
static constexpr unsigned SLOT_COUNT = WORD_BITS * WORD_COUNT;

/* The slots are not on the callers' stacks, because a cancelled thread never removes its call. */
static struct {
    uint64_t used_bits[WORD_COUNT]; /* one bit for each slot */
    unsigned overflow_count;        /* calls without a slot, which count as changing everything */
    struct pc_range slots[SLOT_COUNT]; /* `end` is 0 unless `start` is valid */
} calls;

unsigned pc_in_flight_add(struct pc_range range)
{
    assert(range.start < range.end);
    for (unsigned word = 0; word < WORD_COUNT; word++) {
        for (uint64_t bits = PC_LOAD_RELAXED(calls.used_bits[word]); ~bits;) {
            unsigned slot = word * WORD_BITS + (unsigned)__builtin_ctzll(~bits);

            /* Sets the lowest clear bit. Pairs with its clearing in pc_in_flight_remove(). */
            if (__atomic_compare_exchange_n(&calls.used_bits[word], &bits, bits | (bits + 1), false,
                                            __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
                /* Each store pairs with the loads of the same member in read_slot(). */
                PC_STORE_RELEASE(calls.slots[slot].start, range.start);
                PC_STORE_RELEASE(calls.slots[slot].end, range.end);
                return slot;
            }
        }
    }
    /* The process lock, or the event that the caller posts next, publishes this increment. */
    __atomic_fetch_add(&calls.overflow_count, 1, __ATOMIC_RELAXED);
    return SLOT_COUNT;
}

/*
 * Each release here pairs with the acquire load of the same variable in pc_in_flight_exclude() or
 * read_slot(). A miss that finds the call removed therefore sees the events that it has posted.
 */
void pc_in_flight_remove(unsigned slot)
{
    assert(slot <= SLOT_COUNT);
    if (slot == SLOT_COUNT) {
        __atomic_fetch_sub(&calls.overflow_count, 1, __ATOMIC_RELEASE);
        return;
    }
    assert(PC_LOAD_RELAXED(calls.slots[slot].end));
    PC_STORE_RELEASE(calls.slots[slot].end, 0);
    __atomic_fetch_and(&calls.used_bits[slot / WORD_BITS], ~(UINT64_C(1) << slot % WORD_BITS),
                       __ATOMIC_RELEASE);
}

/*
 * Returns an empty range at address 0 if the slot is free, or is freed during the read. The loads
 * pair with the stores in pc_in_flight_add() and pc_in_flight_remove().
 */
static struct pc_range read_slot(const struct pc_range *slot)
{
    uintptr_t end = PC_LOAD_ACQUIRE(slot->end), start = PC_LOAD_ACQUIRE(slot->start);

    return end && PC_LOAD_ACQUIRE(slot->end) == end ? (struct pc_range){start, end}
                                                    : (struct pc_range){};
}

bool pc_in_flight_contains(struct pc_range range)
{
    for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
        struct pc_range call = read_slot(&calls.slots[slot]);

        if (call.start <= range.start && range.end <= call.end)
            return true;
    }
    return false;
}

bool pc_in_flight_exclude(struct pc_range range, struct pc_range *extent)
{
    /* The loads of `used_bits` and `overflow_count` pair with pc_in_flight_remove(). */
#pragma GCC unroll 4
    for (unsigned word = 0; word < WORD_COUNT; word++) {
        for (uint64_t bits = PC_LOAD_ACQUIRE(calls.used_bits[word]); bits; bits &= bits - 1) {
            struct pc_range call =
                read_slot(&calls.slots[word * WORD_BITS + (unsigned)__builtin_ctzll(bits)]);

            if (call.end <= range.start)
                extent->start = MAX(extent->start, call.end);
            else if (call.start >= range.end)
                extent->end = MIN(extent->end, call.start);
            else
                return false;
        }
    }
    /* A call that has started and finished without the lock has left an event in the queue. */
    return !PC_LOAD_ACQUIRE(calls.overflow_count) && !pc_status_has_events();
}

void pc_in_flight_reset_after_fork(void)
{
    memset(&calls, 0, sizeof(calls));
}
