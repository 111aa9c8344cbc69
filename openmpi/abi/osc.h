/* The one-sided framework. */
#ifndef OPENMPI_ABI_OSC_H
#define OPENMPI_ABI_OSC_H

#include "openmpi/abi/component.h"

#define OMPI_OSC_BASE_VERSION_3_0_0 PC_MCA_FRAMEWORK_VERSION(ompi, osc, 3, 0)

typedef struct opal_info_t opal_info_t;

typedef struct ompi_osc_base_component_t {
    mca_base_component_t osc_version;
    mca_base_component_data_t osc_data;
    int (*osc_init)(bool has_progress_thread, bool is_multithreaded);
    int (*osc_query)(MPI_Win, void **base, size_t size, int unit, MPI_Comm, opal_info_t *,
                     int flavor);
    int (*osc_select)(MPI_Win, void **base, size_t size, int unit, MPI_Comm, opal_info_t *,
                      int flavor, int *model);
    int (*osc_finalize)(void);
} ompi_osc_base_component_t;

/* Each function has the parameters of the MPI call of the same name, in the same order. */
typedef struct ompi_osc_base_module_t {
    int (*osc_win_shared_query)(MPI_Win, int, size_t *, int *, void *);
    int (*osc_win_attach)(MPI_Win, void *, size_t);
    int (*osc_win_detach)(MPI_Win, const void *);
    int (*osc_free)(MPI_Win);
    int (*osc_put)(const void *, int, MPI_Datatype, int, ptrdiff_t, int, MPI_Datatype, MPI_Win);
    int (*osc_get)(void *, int, MPI_Datatype, int, ptrdiff_t, int, MPI_Datatype, MPI_Win);
    int (*osc_accumulate)(const void *, int, MPI_Datatype, int, ptrdiff_t, int, MPI_Datatype,
                          MPI_Op, MPI_Win);
    int (*osc_compare_and_swap)(const void *, const void *, void *, MPI_Datatype, int, ptrdiff_t,
                                MPI_Win);
    int (*osc_fetch_and_op)(const void *, void *, MPI_Datatype, int, ptrdiff_t, MPI_Op, MPI_Win);
    int (*osc_get_accumulate)(const void *, int, MPI_Datatype, void *, int, MPI_Datatype, int,
                              ptrdiff_t, int, MPI_Datatype, MPI_Op, MPI_Win);
    int (*osc_rput)(const void *, int, MPI_Datatype, int, ptrdiff_t, int, MPI_Datatype, MPI_Win,
                    MPI_Request *);
    int (*osc_rget)(void *, int, MPI_Datatype, int, ptrdiff_t, int, MPI_Datatype, MPI_Win,
                    MPI_Request *);
    int (*osc_raccumulate)(const void *, int, MPI_Datatype, int, ptrdiff_t, int, MPI_Datatype,
                           MPI_Op, MPI_Win, MPI_Request *);
    int (*osc_rget_accumulate)(const void *, int, MPI_Datatype, void *, int, MPI_Datatype, int,
                               ptrdiff_t, int, MPI_Datatype, MPI_Op, MPI_Win, MPI_Request *);
    int (*osc_fence)(int, MPI_Win);
    int (*osc_start)(MPI_Group, int, MPI_Win);
    int (*osc_complete)(MPI_Win);
    int (*osc_post)(MPI_Group, int, MPI_Win);
    int (*osc_wait)(MPI_Win);
    int (*osc_test)(MPI_Win, int *);
    int (*osc_lock)(int, int, int, MPI_Win);
    int (*osc_unlock)(int, MPI_Win);
    int (*osc_lock_all)(int, MPI_Win);
    int (*osc_unlock_all)(MPI_Win);
    int (*osc_sync)(MPI_Win);
    int (*osc_flush)(int, MPI_Win);
    int (*osc_flush_all)(MPI_Win);
    int (*osc_flush_local)(int, MPI_Win);
    int (*osc_flush_local_all)(MPI_Win);
} ompi_osc_base_module_t;

extern mca_base_framework_t ompi_osc_base_framework;

#endif
