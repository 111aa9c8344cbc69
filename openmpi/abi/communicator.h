/*
 * The communicator. The offset of its groups depends on the release of 5.0 and on its support for
 * fault tolerance, so it is measured at run time.
 */
#ifndef OPENMPI_ABI_COMMUNICATOR_H
#define OPENMPI_ABI_COMMUNICATOR_H

#include "openmpi/abi/handles.h"

/* Bits of c_flags. Later releases of 5.0 take no extra reference, and never set the last one. */
constexpr uint32_t OMPI_COMM_INTRINSIC = 1 << 2;
constexpr uint32_t OMPI_COMM_PML_ADDED = 1 << 12;
constexpr uint32_t OMPI_COMM_EXTRA_RETAIN = 1 << 14;

typedef struct ompi_communicator_t {
    opal_infosubscriber_t super;
    opal_mutex_t c_lock;
    char reserved[OPAL_MAJOR_VERSION >= 5 ? 60 : MPI_MAX_OBJECT_NAME + 4];
    int c_my_rank;
    uint32_t c_flags;
    char remainder;
} ompi_communicator_t;

extern opal_class_t ompi_communicator_t_class;
extern opal_pointer_array_t ompi_mpi_communicators;

/*
 * Returns the address of two adjacent fields of `communicator`, its local and its remote group, or
 * nullptr if the layout is unknown. It searches MPI_COMM_NULL, in which both are MPI_GROUP_NULL,
 * so MPI must be initialized.
 */
static inline const MPI_Group *pc_mca_locate_groups(MPI_Comm communicator)
{
    const MPI_Group *words = (const void *)MPI_COMM_NULL;

    for (size_t i = 0; i + 1 < ompi_communicator_t_class.cls_sizeof / sizeof(*words); i++) {
        if (words[i] == MPI_GROUP_NULL && words[i + 1] == MPI_GROUP_NULL)
            return (const MPI_Group *)communicator + i;
    }
    return nullptr;
}

/* Returns whether communicators and groups have the declared layout. MPI must be initialized. */
static inline bool pc_mca_can_read_communicators(void)
{
    MPI_Comm communicator = MPI_COMM_NULL;

    return communicator->c_lock.super.obj_class == &opal_mutex_t_class &&
           communicator->c_my_rank == MPI_PROC_NULL &&
           (communicator->c_flags & OMPI_COMM_INTRINSIC) && pc_mca_locate_groups(communicator) &&
           ompi_mpi_communicators.lock.super.obj_class == &opal_mutex_t_class &&
           ompi_group_t_class.cls_sizeof == sizeof(ompi_group_t) &&
           ompi_group_rank(MPI_GROUP_NULL) == MPI_PROC_NULL;
}

#endif
