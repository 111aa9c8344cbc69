/* Reads the cache's counters as MPI_T performance variables during a job. Needs two ranks. */
#include "tests/mpi/harness.h"

#include <stdlib.h>
#include <sys/mman.h>

static MPI_T_pvar_session session;

/* Runs before MPI_Init, as a profiler's initialization would. */
[[gnu::constructor]] static void init_tool_interface(void)
{
    int provided;

    if (MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) != MPI_SUCCESS)
        abort();
}

static MPI_T_pvar_handle open_variable(const char *name, int class)
{
    MPI_T_pvar_handle handle;
    int index, count;

    if (MPI_T_pvar_get_index(name, class, &index) != MPI_SUCCESS)
        abort_test("MPI_T has no performance variable %s of class %d", name, class);
    EXPECT(MPI_T_pvar_handle_alloc(session, index, nullptr, &handle, &count) == MPI_SUCCESS);
    EXPECT(count == 1);
    return handle;
}

static unsigned long long read_variable(MPI_T_pvar_handle handle)
{
    unsigned long long value;

    EXPECT(MPI_T_pvar_read(session, handle, &value) == MPI_SUCCESS);
    return value;
}

static void test_counters_are_current(void)
{
    char *buffer = mmap(nullptr, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_T_pvar_handle hits, misses, invalidations, pinned_bytes, peak_pinned_bytes;
    unsigned long long hits_before = 0;

    MPI_T_pvar_session_create(&session);
    hits = open_variable("rcache_pincache_hits", MPI_T_PVAR_CLASS_COUNTER);
    misses = open_variable("rcache_pincache_misses", MPI_T_PVAR_CLASS_COUNTER);
    invalidations = open_variable("rcache_pincache_invalidations", MPI_T_PVAR_CLASS_COUNTER);
    pinned_bytes = open_variable("rcache_pincache_pinned_bytes", MPI_T_PVAR_CLASS_LEVEL);
    peak_pinned_bytes = open_variable("rcache_pincache_peak_pinned_bytes", MPI_T_PVAR_CLASS_SIZE);
    EXPECT(read_variable(hits) == 0);

    for (int round = 0; round < 10; round++) {
        if (rank == 0)
            MPI_Send(buffer, MIB, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(buffer, MIB, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        EXPECT(round == 0 || read_variable(hits) > hits_before);
        hits_before = read_variable(hits);
    }
    EXPECT(read_variable(misses) == 1 && read_variable(invalidations) == 0);
    EXPECT(read_variable(pinned_bytes) >= MIB &&
           read_variable(peak_pinned_bytes) >= read_variable(pinned_bytes));

    MPI_Barrier(MPI_COMM_WORLD);
    munmap(buffer, MIB);
    EXPECT(read_variable(invalidations) == 1);
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
}

const struct test_case test_cases[] = {
    TEST_CASE(counters_are_current),
    {},
};
