/* MPI Sessions open and close the components several times in one process. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#if OMPI_MAJOR_VERSION >= 5

static constexpr int VALUE_COUNT = 100000;

/* Each rank adds every second one of `values` to rank 0's window, in a session with no world model.
 */
static void accumulate_in_window(MPI_Comm comm, int rank, const int *values)
{
    int sums[2] = {}, rank_count;
    MPI_Datatype strided_type;
    MPI_Win win;

    MPI_Comm_size(comm, &rank_count);
    MPI_Type_vector(2, 1, 2, MPI_INT, &strided_type);
    MPI_Type_commit(&strided_type);
    MPI_Win_create(sums, sizeof(sums), sizeof(int), MPI_INFO_NULL, comm, &win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(values, 1, strided_type, 0, 0, 2, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    if (rank == 0 && (sums[0] != rank_count * values[0] || sums[1] != rank_count * values[2]))
        MPI_Abort(comm, 1);
    MPI_Win_free(&win);
    MPI_Type_free(&strided_type);
}

static void run_session(int round)
{
    static int values[VALUE_COUNT];
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    char tag[32];
    int rank;

    snprintf(tag, sizeof(tag), "round %d", round);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    for (int i = 0; i < VALUE_COUNT; i++)
        values[i] = rank == 0 ? i + round : -1;
    MPI_Bcast(values, VALUE_COUNT, MPI_INT, 0, comm);
    for (int i = 0; i < VALUE_COUNT; i++) {
        if (values[i] != i + round)
            MPI_Abort(comm, 1);
    }
    accumulate_in_window(comm, rank, values);
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(void)
{
    for (int round = 0; round < 3; round++)
        run_session(round);
    puts("passed three sessions");
    return 0;
}

#else

int main(void)
{
    puts("this MPI has no sessions");
    return 0;
}

#endif
