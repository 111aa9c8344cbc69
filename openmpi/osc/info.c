#include "openmpi/osc/info.h"

#include <stdcountof.h>

/* Each callback returns the value for MPI_Win_get_info. */
typedef pc_mca_info_string string_t;

/* For a hint that allows more than the protocol needs: it always gives the strictest semantics. */
static string_t accept_hint(opal_infosubscriber_t *, string_t /* key */, string_t value)
{
    return value;
}

/* Open MPI's bindings reject MPI_Win_lock and MPI_Win_lock_all while the flag is set. */
static string_t set_no_locks(opal_infosubscriber_t *subscriber, string_t /* key */, string_t value)
{
    MPI_Win win = (MPI_Win)subscriber;

    if (opal_str_to_bool(value)) {
        win->w_flags |= OMPI_WIN_NO_LOCKS;
        return (string_t) "true";
    }
    win->w_flags &= ~OMPI_WIN_NO_LOCKS;
    return (string_t) "false";
}

size_t pc_mca_get_alignment(MPI_Win win)
{
    size_t alignment = pc_mca_get_info_number(win->super.s_info, "mpi_minimum_memory_alignment");

    return __builtin_popcountl(alignment) == 1 ? alignment : 0;
}

void pc_mca_subscribe_to_info(MPI_Win win)
{
    static const struct {
        const char *key, *default_value;
        opal_key_interest_callback_t *callback;
    } keys[] = {
        {"no_locks", "false", set_no_locks},
        {"accumulate_ordering", "rar,raw,war,waw", accept_hint},
        {"accumulate_ops", "same_op_no_op", accept_hint},
        {"same_size", "false", accept_hint},
        {"same_disp_unit", "false", accept_hint},
    };

    /* After a failure to allocate, MPI_Win_get_info omits the key, which MPI allows. */
    for (size_t i = 0; i < countof(keys); i++)
        (void)opal_infosubscribe_subscribe(&win->super, (string_t)keys[i].key,
                                           (string_t)keys[i].default_value, keys[i].callback);
}
