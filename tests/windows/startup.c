/*
 * Windows on communicators that do not derive from MPI_COMM_WORLD. Usage:
 *
 *     startup spawn|sessions
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

/* Each rank adds 1 to every second word of each rank. A wrong sum aborts the job. */
static void verify_window(MPI_Comm comm)
{
    const double ones[] = {1, 1};
    MPI_Datatype strided_type;
    double *words;
    MPI_Win win;
    int size;

    MPI_Comm_size(comm, &size);
    MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &strided_type);
    MPI_Type_commit(&strided_type);
    MPI_Win_allocate(3 * sizeof(double), sizeof(double), MPI_INFO_NULL, comm, &words, &win);
    memset(words, 0, 3 * sizeof(double));
    MPI_Win_fence(0, win);
    for (int peer = 0; peer < size; peer++)
        MPI_Accumulate(ones, 2, MPI_DOUBLE, peer, 0, 1, strided_type, MPI_SUM, win);
    MPI_Win_fence(0, win);
    if (words[0] != size || words[1] != 0 || words[2] != size) {
        fprintf(stderr, "FAILED: the window holds %g %g %g, expected %d 0 %d\n", words[0], words[1],
                words[2], size, size);
        MPI_Abort(comm, 1);
    }
    MPI_Win_free(&win);
    MPI_Type_free(&strided_type);
}

static void run_with_spawned_process(char **argv)
{
    MPI_Comm intercomm, merged;

    MPI_Init(nullptr, nullptr);
    MPI_Comm_get_parent(&intercomm);
    if (intercomm == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &intercomm,
                       MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(intercomm, 0, &merged);
    verify_window(merged);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&intercomm);
    MPI_Finalize();
}

/* The second session opens the components again. */
static void run_sessions(void)
{
#if OMPI_MAJOR_VERSION >= 5
    static const char *const tags[] = {"first", "second"};

    for (int i = 0; i < 2; i++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Comm comm;

        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, tags[i], MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        verify_window(comm);
        MPI_Barrier(comm);
        MPI_Comm_free(&comm);
        MPI_Group_free(&group);
        MPI_Session_finalize(&session);
    }
#else
    puts("this MPI has no sessions");
#endif
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "spawn") == 0) {
        run_with_spawned_process(argv);
    } else if (argc == 2 && strcmp(argv[1], "sessions") == 0) {
        run_sessions();
    } else {
        fprintf(stderr, "usage: startup spawn|sessions\n");
        return 2;
    }
    return 0;
}
