/* Includes the declarations of libmpi, and hides the differences between 4.1 and 5.0. */
#ifndef OPENMPI_OSC_MPI_COMPAT_H
#define OPENMPI_OSC_MPI_COMPAT_H

#include "openmpi/abi/handles.h"
#include "openmpi/ompi_compat.h"

#include <stdlib.h>

#if OPAL_MAJOR_VERSION >= 5

/* The type of an info key or value in a subscriber's callback. */
typedef const char *pc_mca_info_string;

/* Returns whether Open MPI is shutting down, after which most MPI calls are fatal errors. */
static inline bool pc_mca_is_finalizing(void)
{
    return ompi_instance_count == 0;
}

/* Returns the decimal value of `key` in `info`, or 0 if it is not set. */
static inline size_t pc_mca_get_info_number(opal_info_t *info, const char *key)
{
    opal_cstring_t *text;
    int is_set = 0;

    if (opal_info_get(info, key, &text, &is_set) != OPAL_SUCCESS || !is_set)
        return 0;

    size_t number = strtoull(text->string, nullptr, 10);

    OBJ_RELEASE(text);
    return number;
}

#else /* Open MPI 4.1: the same type and functions */

typedef char *pc_mca_info_string;

static inline bool pc_mca_is_finalizing(void)
{
    return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

static inline size_t pc_mca_get_info_number(opal_info_t *info, const char *key)
{
    char text[32] = "";

    (void)opal_info_get(info, key, sizeof(text) - 1, text, &(int){});
    return strtoull(text, nullptr, 10);
}

#endif

#endif
