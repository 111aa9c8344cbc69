#include "tests/windows/fixture.h"

#include "tests/support/libc_compat.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

struct fixture create_fixture_on(MPI_Comm comm, enum flavor flavor, size_t size,
                                 int displacement_unit, MPI_Info info)
{
    struct fixture fixture = {
        .comm = comm, .flavor = flavor, .starts = allocate_buffer(rank_count * sizeof(MPI_Aint))};
    MPI_Aint start = 0;

    if (flavor != FLAVOR_ALLOCATE)
        fixture.base = allocate_buffer(size);
    if (flavor == FLAVOR_CREATE) {
        MPI_Win_create(fixture.base, (MPI_Aint)size, displacement_unit, info, comm, &fixture.win);
    } else if (flavor == FLAVOR_DYNAMIC) {
        MPI_Win_create_dynamic(info, comm, &fixture.win);
        MPI_Win_attach(fixture.win, fixture.base, (MPI_Aint)size);
        MPI_Get_address(fixture.base, &start);
    } else {
        MPI_Win_allocate((MPI_Aint)size, displacement_unit, info, comm, &fixture.base,
                         &fixture.win);
        if (size > 0)
            memset(fixture.base, 0, size);
    }
    MPI_Allgather(&start, 1, MPI_AINT, fixture.starts, 1, MPI_AINT, comm);
    return fixture;
}

struct fixture create_fixture(enum flavor flavor, size_t size)
{
    return create_fixture_on(MPI_COMM_WORLD, flavor, size, 1, MPI_INFO_NULL);
}

/* MPI_Win_free synchronizes the ranks and detaches the memory of a dynamic window. */
void free_fixture(struct fixture *fixture)
{
    EXPECT(MPI_Win_free(&fixture->win) == MPI_SUCCESS);
    if (fixture->flavor != FLAVOR_ALLOCATE)
        free(fixture->base);
    free(fixture->starts);
}

void synchronize_in_epoch(const struct fixture *fixture)
{
    MPI_Win_flush_all(fixture->win);
    MPI_Win_sync(fixture->win);
    MPI_Barrier(fixture->comm);
    MPI_Win_sync(fixture->win);
}

int scale_iterations(int count)
{
    return use_small_sizes ? (count + 19) / 20 : count;
}

long get_heap_bytes(void)
{
    struct mallinfo2 info = mallinfo2();

    return (long)(info.uordblks + info.hblkhd);
}
