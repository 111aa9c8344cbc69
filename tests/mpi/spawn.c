/* Peers from other jobs, which start after this job and exit while it is still running. */
#include "tests/mpi/harness.h"

#include <stdlib.h>
#include <unistd.h>

/* Every rank of `comm` adds 1 to a counter in every rank's window. */
static void count_ranks_in_window(MPI_Comm comm, int size)
{
    const int one = 1;
    int counter = 0;
    MPI_Win win;

    MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, comm, &win);
    MPI_Win_fence(0, win);
    for (int target = 0; target < size; target++)
        MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    EXPECT(counter == size);
    MPI_Win_free(&win);
}

/* Exchanges a message between every two ranks of both jobs, then disconnects the jobs. */
static void exchange_and_disconnect(MPI_Comm *intercomm, bool is_child)
{
    int size = 300 * KIB, merged_rank, merged_size;
    char *buffer = allocate_buffer(size);
    MPI_Comm merged;

    MPI_Intercomm_merge(*intercomm, is_child, &merged);
    MPI_Comm_rank(merged, &merged_rank);
    MPI_Comm_size(merged, &merged_size);
    EXPECT(merged_size > rank_count);
    count_ranks_in_window(merged, merged_size);
    for (int distance = 1; distance < merged_size; distance++) {
        fill_pattern(buffer, size, merged_rank);
        MPI_Sendrecv_replace(buffer, size, MPI_BYTE, (merged_rank + distance) % merged_size, 0,
                             (merged_rank + merged_size - distance) % merged_size, 0, merged,
                             MPI_STATUS_IGNORE);
        verify_pattern(buffer, size, (merged_rank + merged_size - distance) % merged_size);
    }
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(intercomm);
    free(buffer);
}

static MPI_Comm spawn_children(char *case_name, int count)
{
    MPI_Comm children;

    MPI_Comm_spawn(program_path, (char *[]){case_name, nullptr}, count, MPI_INFO_NULL, 0,
                   MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    return children;
}

/*
 * The children's exit must not be reported as an error, so the parent makes progress during it.
 *
 * No test spawns after an earlier child has exited. Under Open MPI 4.1.4, the new child then
 * sometimes hangs in PMIx_Init(), before it loads any BTL.
 */
static void test_spawn(void)
{
    int job_count = use_small_sizes ? 1 : 2;
    MPI_Comm children[2];

    for (int job = 0; job < job_count; job++)
        children[job] = spawn_children("spawn_child", job + 1);
    for (int job = 0; job < job_count; job++) {
        exchange_and_disconnect(&children[job], false);
        for (int i = 0; i < 20; i++) {
            usleep(20000);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
}

static void test_spawn_child(void)
{
    MPI_Comm parent;

    MPI_Comm_get_parent(&parent);
    exchange_and_disconnect(&parent, true);
}

/* Disconnects the two jobs, and connects them again with MPI_Comm_accept and MPI_Comm_connect. */
static void reconnect_through_port(MPI_Comm intercomm, bool is_child)
{
    char port[MPI_MAX_PORT_NAME] = "";
    int root = rank == 0 ? MPI_ROOT : MPI_PROC_NULL;

    if (!is_child && rank == 0)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof(port), MPI_CHAR, is_child ? 0 : root, intercomm);
    MPI_Comm_disconnect(&intercomm);
    (is_child ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                                                    &intercomm);
    exchange_and_disconnect(&intercomm, is_child);
    if (!is_child && rank == 0)
        MPI_Close_port(port);
}

static void test_accept(void)
{
    reconnect_through_port(spawn_children("connect_child", 2), false);
}

static void test_connect_child(void)
{
    MPI_Comm parent;

    MPI_Comm_get_parent(&parent);
    reconnect_through_port(parent, true);
}

const struct test_case test_cases[] = {
    TEST_CASE(spawn),
    EXPLICIT_TEST_CASE(accept),
    EXPLICIT_TEST_CASE(spawn_child),
    EXPLICIT_TEST_CASE(connect_child),
    {},
};
