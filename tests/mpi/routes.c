/* Exchanges a message with every other rank, and prints the transport that the BTL reports. */
#include "tests/mpi/harness.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void test_routes(void)
{
    const char *(*get_transport)(int) = dlsym(RTLD_DEFAULT, "mca_btl_pincache_get_transport");

    for (int distance = 1; distance < rank_count; distance++) {
        int target = (rank + distance) % rank_count, value = rank;
        int source = (rank + rank_count - distance) % rank_count;

        MPI_Sendrecv_replace(&value, 1, MPI_INT, target, 0, source, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        EXPECT(value == source);

        const char *transport = get_transport ? get_transport(target) : nullptr;

        printf("route %d->%d %s\n", rank, target, transport ? transport : "none");
    }
    EXPECT(!get_transport || (!get_transport(-1) && !get_transport(rank_count)));
}

/* Returns the number of records in the statistics file that have counted a send. */
static int count_records_with_sends(void)
{
    const char *path = getenv("OMPI_MCA_rcache_pincache_stats_file");
    FILE *file = path ? fopen(path, "re") : nullptr;
    char line[8192];
    int count = 0;

    while (file && fgets(line, sizeof(line), file))
        count += strstr(line, "\"sends\":") && !strstr(line, "\"sends\":0,");
    if (file)
        fclose(file);
    return count;
}

/*
 * In this case and the next, only rank 0 ends the job. Open MPI 5.0's mpirun sometimes hangs if
 * several ranks abort at the same time.
 */
static void test_send_to_last_rank(void)
{
    while (rank != 0)
        pause();
    MPI_Send(&rank, 1, MPI_INT, rank_count - 1, 0, MPI_COMM_WORLD);
}

static void test_abort_after_snapshots(void)
{
    while (rank != 0)
        pause();
    while (count_records_with_sends() < rank_count)
        usleep(10'000);
    MPI_Abort(MPI_COMM_WORLD, 3);
}

const struct test_case test_cases[] = {TEST_CASE(routes),
                                       EXPLICIT_TEST_CASE(send_to_last_rank),
                                       EXPLICIT_TEST_CASE(abort_after_snapshots),
                                       {}};
