#include "tools/check/supervisor.h"

#include "util/clock.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static constexpr char NETWORK_REMEDY[] =
    "Run pincache-info --check on these hosts, and check their links and firewalls. If this step "
    "also fails with OMPI_MCA_btl=self,vader,tcp, pincache is not the cause.";

static struct {
    unsigned timeout_seconds;
    int step_index, step_count;
    int rank;
    uint64_t start_ns;
    const char *step;
    char host[HOST_NAME_MAX + 1];
    char identity[HOST_NAME_MAX + 32]; /* this process, as messages name it */
    char peer[HOST_NAME_MAX + 32];
    char timeout_message[1024]; /* formatted in advance for the signal handler */
} supervisor;

static void on_timeout(int)
{
    [[maybe_unused]] ssize_t written =
        write(STDERR_FILENO, supervisor.timeout_message, strlen(supervisor.timeout_message));
    _exit(EXIT_FAULT);
}

void disarm_timeout(void)
{
    alarm(0);
}

static void arm_timeout(unsigned seconds)
{
    disarm_timeout();
    snprintf(supervisor.timeout_message, sizeof(supervisor.timeout_message),
             "pincache-check: FAULT: %s waited %u s for %s in the step \"%s\".\n"
             "  Remedy: %s On a slow network, raise --timeout.\n",
             supervisor.identity, seconds, supervisor.peer, supervisor.step, NETWORK_REMEDY);
    alarm(seconds);
}

void arm_pair_timeout(int peer_rank, const char *peer_host)
{
    snprintf(supervisor.peer, sizeof(supervisor.peer), "rank %d on %s", peer_rank, peer_host);
    arm_timeout(supervisor.timeout_seconds);
}

void arm_collective_timeout(void)
{
    strcpy(supervisor.peer, "the other ranks");
    arm_timeout(2 * supervisor.timeout_seconds);
}

void start_supervisor(unsigned timeout_seconds, int step_count)
{
    supervisor.timeout_seconds = timeout_seconds;
    supervisor.step_count = step_count;
    supervisor.start_ns = pc_get_time_ns();
    supervisor.step = "MPI_Init";
    gethostname(supervisor.host, sizeof(supervisor.host) - 1);
    snprintf(supervisor.identity, sizeof(supervisor.identity), "a rank on %s", supervisor.host);
    signal(SIGALRM, on_timeout);
    arm_collective_timeout();
}

[[noreturn]] static void exit_on_mpi_error(int error_code)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;

    MPI_Error_string(error_code, text, &length);
    fprintf(stderr,
            "pincache-check: FAULT: %s got the error \"%s\" with %s in the step \"%s\".\n"
            "  Remedy: %s\n",
            supervisor.identity, text, supervisor.peer, supervisor.step, NETWORK_REMEDY);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAULT);
    _exit(EXIT_FAULT);
}

static void on_communicator_error(MPI_Comm *, int *error_code, ...)
{
    exit_on_mpi_error(*error_code);
}

static void on_window_error(MPI_Win *, int *error_code, ...)
{
    exit_on_mpi_error(*error_code);
}

void supervise_world(void)
{
    MPI_Errhandler handler;

    MPI_Comm_rank(MPI_COMM_WORLD, &supervisor.rank);
    snprintf(supervisor.identity, sizeof(supervisor.identity), "rank %d on %s", supervisor.rank,
             supervisor.host);
    MPI_Comm_create_errhandler(on_communicator_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
}

void supervise_window(MPI_Win window)
{
    MPI_Errhandler handler;

    MPI_Win_create_errhandler(on_window_error, &handler);
    MPI_Win_set_errhandler(window, handler);
    MPI_Errhandler_free(&handler);
}

void begin_step(const char *description)
{
    supervisor.step = description;
    supervisor.step_index++;
    if (supervisor.rank == 0)
        fprintf(stderr, "[%d/%d] %5.1f s  %s\n", supervisor.step_index, supervisor.step_count,
                (double)(pc_get_time_ns() - supervisor.start_ns) / 1e9, description);
    arm_collective_timeout();
}

void *require_memory(void *memory, size_t size)
{
    if (memory && memory != MAP_FAILED)
        return memory;
    fprintf(stderr, "pincache-check: %s cannot allocate %zu bytes. Raise the job's memory limit.\n",
            supervisor.identity, size);
    MPI_Abort(MPI_COMM_WORLD, EXIT_ERROR);
    _exit(EXIT_ERROR);
}
