/*
 * Verifies atomic operations. Consecutive ranks of the ring form groups of a bounded size, whose
 * members all update the counters of the group's first rank at the same time.
 */
#include "tools/check/steps.h"
#include "tools/check/supervisor.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

static constexpr int GROUP_SIZE = 8;
static constexpr int UPDATE_COUNT = 16;

enum counter : uint8_t { ADD_COUNTER, FETCHED_SUM, SWAP_COUNTER, COUNTER_COUNT };

static void increment_by_swap(MPI_Win window, int target)
{
    int64_t expected, found = 0;

    do {
        expected = found;
        int64_t incremented = expected + 1;

        MPI_Compare_and_swap(&incremented, &expected, &found, MPI_INT64_T, target, SWAP_COUNTER,
                             window);
        MPI_Win_flush(target, window);
    } while (found != expected);
}

static void update_counters(MPI_Win window, int target)
{
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
    for (int i = 0; i < UPDATE_COUNT; i++) {
        int64_t one = 1, fetched;

        MPI_Fetch_and_op(&one, &fetched, MPI_INT64_T, target, ADD_COUNTER, MPI_SUM, window);
        MPI_Win_flush(target, window);
        MPI_Accumulate(&fetched, 1, MPI_INT64_T, target, FETCHED_SUM, 1, MPI_INT64_T, MPI_SUM,
                       window);
        increment_by_swap(window, target);
    }
    MPI_Win_unlock(target, window);
}

static void verify_counters(const int64_t *counters, int member_count, struct result *result)
{
    int64_t total = (int64_t)member_count * UPDATE_COUNT;
    const struct {
        const char *calls;
        int64_t value;
    } expected[COUNTER_COUNT] = {
        [ADD_COUNTER] = {"MPI_Fetch_and_op", total},
        /* Each value from 0 to total - 1 is fetched exactly once. */
        [FETCHED_SUM] = {"MPI_Accumulate of the fetched values", total * (total - 1) / 2},
        [SWAP_COUNTER] = {"MPI_Compare_and_swap", total},
    };

    for (int i = 0; i < COUNTER_COUNT; i++)
        if (counters[i] != expected[i].value)
            record_fault(result, CHECK_ATOMICS,
                         "%s by %d ranks gave %" PRId64 ", expected %" PRId64, expected[i].calls,
                         member_count, counters[i], expected[i].value);
}

void check_atomics(const struct ring *ring, struct result *result)
{
    int position = ring->self.position, target = position - position % GROUP_SIZE;
    int64_t *counters;
    MPI_Win window;

    MPI_Win_allocate(COUNTER_COUNT * sizeof(*counters), sizeof(*counters), MPI_INFO_NULL,
                     ring->communicator, (void *)&counters, &window);
    supervise_window(window);
    memset(counters, 0, COUNTER_COUNT * sizeof(*counters));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Barrier(ring->communicator);
    update_counters(window, target);
    MPI_Barrier(ring->communicator);
    if (position == target) {
        MPI_Win_lock(MPI_LOCK_SHARED, position, 0, window);
        verify_counters(counters, MIN(GROUP_SIZE, ring->size - position), result);
        MPI_Win_unlock(position, window);
    }
    MPI_Win_free(&window);
}
