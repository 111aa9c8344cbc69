/* A window of any flavor, with the displacements at which each rank's memory starts. */
#ifndef TESTS_WINDOWS_FIXTURE_H
#define TESTS_WINDOWS_FIXTURE_H

#include "tests/mpi/harness.h"

enum flavor : uint8_t { FLAVOR_CREATE, FLAVOR_ALLOCATE, FLAVOR_DYNAMIC, FLAVOR_COUNT };

struct fixture {
    MPI_Win win;
    MPI_Comm comm;
    enum flavor flavor;
    char *base;
    MPI_Aint *starts; /* indexed by rank; 0 unless the window is dynamic */
};

/* Collective. The memory is zeroed on return. A dynamic window ignores `displacement_unit`. */
struct fixture create_fixture_on(MPI_Comm comm, enum flavor flavor, size_t size,
                                 int displacement_unit, MPI_Info info);

/* The same on MPI_COMM_WORLD, with a displacement unit of 1 and no info. */
struct fixture create_fixture(enum flavor flavor, size_t size);

void free_fixture(struct fixture *fixture);

/* Collective. Makes the completed operations of all ranks visible to local loads, and conversely.
 */
void synchronize_in_epoch(const struct fixture *fixture);

/* Returns `count`, or a twentieth of it on an emulated device. */
int scale_iterations(int count);

/* Returns the bytes that malloc() has handed out. */
long get_heap_bytes(void);

#endif
