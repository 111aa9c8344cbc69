/* Peers that compute or die. Each may affect only its own traffic. */
#include "tests/mpi/harness.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t is_signalled;

static void record_signal(int)
{
    is_signalled = true;
}

/*
 * Rank 0 queues `count` messages to rank 1, which makes no MPI call until rank 0 has also made a
 * round trip to rank 2. The messages are strided, so the BTL must copy them into its own buffers.
 */
static void send_to_computing_rank(int count, int size)
{
    MPI_Request *requests = allocate_buffer(count * sizeof(MPI_Request));
    char *buffer = allocate_buffer(2 * (size_t)size);
    MPI_Datatype strided;
    int pid = getpid();

    EXPECT(rank_count == 3);
    MPI_Type_vector(2, size / 2, size, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    fill_pattern(buffer, 2 * (size_t)size, 1);
    is_signalled = false;
    signal(SIGURG, record_signal);
    MPI_Bcast(&pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        for (int i = 0; i < count; i++)
            MPI_Isend(buffer, 1, strided, 1, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Send(buffer, 1, strided, 2, 0, MPI_COMM_WORLD);
        MPI_Recv(nullptr, 0, MPI_BYTE, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        kill(pid, SIGURG);
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    } else if (rank == 1) {
        while (!is_signalled)
            usleep(1000);
        for (int i = 0; i < count; i++)
            MPI_Recv(buffer, 1, strided, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(buffer, 1, strided, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
    verify_pattern(buffer, 2 * (size_t)size, 1);
    MPI_Type_free(&strided);
    free(buffer);
    free(requests);
}

/* The counts exceed what the receiver's backlog and the sender's pools hold together. */
static void test_small_sends_to_a_computing_rank(void)
{
    send_to_computing_rank(800'000, 200);
}

static void test_large_sends_to_a_computing_rank(void)
{
    send_to_computing_rank(15'000, 30'000);
}

/* Starts a job that runs `client_case`, and returns the process ID that it sends. */
static int spawn_client(char *client_case, MPI_Comm *client)
{
    int pid;

    MPI_Comm_spawn(program_path, (char *[]){client_case, nullptr}, 1, MPI_INFO_NULL, 0,
                   MPI_COMM_SELF, client, MPI_ERRCODES_IGNORE);
    MPI_Recv(&pid, 1, MPI_INT, 0, 0, *client, MPI_STATUS_IGNORE);
    return pid;
}

/* Tests `request` for longer than one that depends on a lost peer may last. */
static void poll_request(MPI_Request *request)
{
    for (int i = 0; i < 400; i++) {
        MPI_Test(request, &(int){}, MPI_STATUS_IGNORE);
        usleep(10'000);
    }
}

/* A generalized request makes progress, and belongs to no communicator. */
static void progress_after_exit(int pid)
{
    MPI_Request request;

    while (kill(pid, 0) == 0)
        usleep(1000);
    MPI_Grequest_start(nullptr, nullptr, nullptr, nullptr, &request);
    poll_request(&request);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void test_killed_client(void)
{
    MPI_Comm client;
    int pid = spawn_client("client", &client);

    MPI_Comm_disconnect(&client);
    progress_after_exit(pid);
}

/*
 * The job must continue while it has no request, and end once it waits only for the dead client.
 * Under Open MPI 4.1 it must also continue while it has a request on another communicator too.
 */
static void test_receive_from_killed_client(void)
{
    MPI_Comm client;
    MPI_Request client_request, other_request;
    int pid = spawn_client("connected_client", &client);

    kill(pid, SIGKILL);
    progress_after_exit(pid);
    MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &other_request);
    MPI_Irecv(nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, client, &client_request);
    if (OMPI_MAJOR_VERSION < 5)
        poll_request(&other_request);
    MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    MPI_Wait(&other_request, MPI_STATUS_IGNORE);
    puts("waiting for the receive");
    fflush(stdout);
    MPI_Wait(&client_request, MPI_STATUS_IGNORE);
    abort_test("MPI_Wait returned although the client sent no second message");
}

static MPI_Comm send_pid_to_server(void)
{
    MPI_Comm server;

    MPI_Comm_get_parent(&server);
    MPI_Send(&(int){getpid()}, 1, MPI_INT, 0, 0, server);
    return server;
}

static void test_client(void)
{
    MPI_Comm_disconnect(&(MPI_Comm){send_pid_to_server()});
    raise(SIGKILL);
}

static void test_connected_client(void)
{
    MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, send_pid_to_server(), MPI_STATUS_IGNORE);
}

const struct test_case test_cases[] = {TEST_CASE(small_sends_to_a_computing_rank),
                                       TEST_CASE(large_sends_to_a_computing_rank),
                                       EXPLICIT_TEST_CASE(killed_client),
                                       EXPLICIT_TEST_CASE(receive_from_killed_client),
                                       EXPLICIT_TEST_CASE(client),
                                       EXPLICIT_TEST_CASE(connected_client),
                                       {}};
