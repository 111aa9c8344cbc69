/* Verifies puts and gets on each kind of window. */
#include "tools/check/pattern.h"
#include "tools/check/steps.h"
#include "tools/check/supervisor.h"

#include <stdcountof.h>
#include <stdlib.h>

static constexpr int WINDOW_SIZE = 1 << 20;
static constexpr int transfer_sizes[] = {1, 8, 1000, 70'001, WINDOW_SIZE};

struct window {
    const char *constructor; /* the name of the call that created it */
    MPI_Win handle;
    char *memory;
    MPI_Aint next_displacement; /* of the next rank's memory */
};

/* Each transfer ends at the end of the window. */
static void test_transfer(const struct ring *ring, const struct window *window, int size,
                          char *buffer, struct result *result)
{
    static unsigned sequence_number;
    const struct member *next = &ring->next, *previous = &ring->previous;
    char *memory = window->memory + WINDOW_SIZE - size;
    MPI_Aint displacement = window->next_displacement + WINDOW_SIZE - size;

    write_pattern(buffer, size, make_seed(ring->self.rank, ++sequence_number));
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle);
    MPI_Put(buffer, size, MPI_BYTE, next->position, displacement, size, MPI_BYTE, window->handle);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
    if (find_mismatch(memory, size, make_seed(previous->rank, sequence_number)) < (size_t)size)
        record_fault(result, CHECK_WINDOWS,
                     "a put of %d bytes by rank %d on %s was wrong in a window from %s", size,
                     previous->rank, previous->host, window->constructor);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, ring->self.position, 0, window->handle);
    write_pattern(memory, size, make_seed(ring->self.rank, ++sequence_number));
    MPI_Win_unlock(ring->self.position, window->handle);
    MPI_Barrier(ring->communicator);
    MPI_Win_lock(MPI_LOCK_SHARED, next->position, 0, window->handle);
    MPI_Get(buffer, size, MPI_BYTE, next->position, displacement, size, MPI_BYTE, window->handle);
    MPI_Win_unlock(next->position, window->handle);
    MPI_Barrier(ring->communicator);
    if (find_mismatch(buffer, size, make_seed(next->rank, sequence_number)) < (size_t)size)
        record_fault(result, CHECK_WINDOWS,
                     "a get of %d bytes from rank %d on %s was wrong in a window from %s", size,
                     next->rank, next->host, window->constructor);
}

static void test_window(const struct ring *ring, const struct window *window, struct result *result)
{
    char *buffer = require_memory(malloc(WINDOW_SIZE), WINDOW_SIZE);

    supervise_window(window->handle);
    for (size_t i = 0; i < countof(transfer_sizes); i++)
        test_transfer(ring, window, transfer_sizes[i], buffer, result);
    free(buffer);
}

void check_windows(const struct ring *ring, struct result *result)
{
    char *memory = require_memory(calloc(1, WINDOW_SIZE), WINDOW_SIZE);
    struct window window = {.constructor = "MPI_Win_allocate"};
    MPI_Aint address;

    MPI_Win_allocate(WINDOW_SIZE, 1, MPI_INFO_NULL, ring->communicator, (void *)&window.memory,
                     &window.handle);
    test_window(ring, &window, result);
    MPI_Win_free(&window.handle);

    window = (struct window){.constructor = "MPI_Win_create", .memory = memory};
    MPI_Win_create(memory, WINDOW_SIZE, 1, MPI_INFO_NULL, ring->communicator, &window.handle);
    test_window(ring, &window, result);
    MPI_Win_free(&window.handle);

    window = (struct window){.constructor = "MPI_Win_create_dynamic", .memory = memory};
    MPI_Win_create_dynamic(MPI_INFO_NULL, ring->communicator, &window.handle);
    MPI_Win_attach(window.handle, memory, WINDOW_SIZE);
    MPI_Get_address(memory, &address);
    MPI_Sendrecv(&address, 1, MPI_AINT, ring->previous.position, 0, &window.next_displacement, 1,
                 MPI_AINT, ring->next.position, 0, ring->communicator, MPI_STATUS_IGNORE);
    test_window(ring, &window, result);
    MPI_Win_detach(window.handle, memory);
    MPI_Win_free(&window.handle);
    free(memory);
}
