/* Jobs that must fail. The calling scripts check the message, the status and the delay. */
#include "tests/mpi/harness.h"

#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* The scripts wait for this line, and measure the time from it to the end of the job. */
static void print_fault_time(void)
{
    printf("fault at %lld\n", (long long)time(nullptr));
    fflush(stdout);
}

/* Passes messages around the ring. After ten rounds, the last rank calls `inject_fault`. */
static void exchange_with_fault(void (*inject_fault)(void))
{
    int size = 200 * KIB;
    char *buffer = allocate_buffer(size);
    time_t deadline = time(nullptr) + 100;

    for (int round = 0; time(nullptr) < deadline; round++) {
        MPI_Sendrecv_replace(buffer, size, MPI_BYTE, next_rank, 0, previous_rank, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        if (round == 10 && rank == rank_count - 1) {
            print_fault_time();
            inject_fault();
        }
        usleep(1000);
    }
    abort_test("the job was still running 100 s after it started, despite the fault");
}

static void kill_self(void)
{
    raise(SIGKILL);
}

static void test_killed_rank(void)
{
    exchange_with_fault(kill_self);
}

static void exit_with_status_42(void)
{
    _exit(42);
}

static void test_exiting_rank(void)
{
    exchange_with_fault(exit_with_status_42);
}

static void do_nothing(void)
{
}

/* The calling script partitions the network after it reads the "fault at" line. */
static void test_busy_partition(void)
{
    exchange_with_fault(do_nothing);
}

/* No data is in flight, so only a keep-alive probe can detect the partition. */
static void test_idle_partition(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    usleep(300000);
    if (rank == 0)
        print_fault_time();
    MPI_Recv(nullptr, 0, MPI_BYTE, previous_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    abort_test("MPI_Recv returned although no rank sent a message");
}

#ifdef MPIX_ERR_PROC_FAILED
/*
 * Under fault tolerance, the last rank dies while the others receive from it. They must get an
 * error sooner than the 3 s for which a rank otherwise waits for mpirun, and then continue.
 */
static void test_survivors(void)
{
    int victim = rank_count - 1, survivor_count, error_class;
    char *buffer = allocate_buffer(2 * MIB);
    MPI_Comm survivors;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int peer = 0; rank == victim && peer < victim; peer++)
        MPI_Ssend(nullptr, 0, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    if (rank == victim)
        kill_self();
    MPI_Recv(nullptr, 0, MPI_BYTE, victim, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    double start_time = MPI_Wtime();

    MPI_Error_class(MPI_Recv(buffer, MIB, MPI_BYTE, victim, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                    &error_class);
    EXPECT(error_class == MPIX_ERR_PROC_FAILED);
    EXPECT(MPI_Send(buffer, 2 * MIB, MPI_BYTE, victim, 0, MPI_COMM_WORLD) != MPI_SUCCESS);
    EXPECT(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) == MPI_SUCCESS);
    EXPECT(MPI_Allreduce(&(int){1}, &survivor_count, 1, MPI_INT, MPI_SUM, survivors) ==
           MPI_SUCCESS);
    EXPECT(survivor_count == victim);
    printf("rank %d continued after %.3f s\n", rank, MPI_Wtime() - start_time);
    EXPECT(MPI_Wtime() - start_time < 2.9);
    free(buffer);
}
#endif

const struct test_case test_cases[] = {
#ifdef MPIX_ERR_PROC_FAILED
    EXPLICIT_TEST_CASE(survivors),
#endif
    EXPLICIT_TEST_CASE(killed_rank),
    EXPLICIT_TEST_CASE(exiting_rank),
    EXPLICIT_TEST_CASE(busy_partition),
    EXPLICIT_TEST_CASE(idle_partition),
    {},
};
