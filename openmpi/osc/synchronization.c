#include "openmpi/osc/synchronization.h"

#include "openmpi/osc/module.h"

#include <stdlib.h>

static struct pc_osc_window *get_protocol(MPI_Win win)
{
    return pc_mca_get_window(win)->protocol;
}

static int run_fence(int assertions, MPI_Win win)
{
    return pc_mca_convert_result(
        win, pc_osc_fence(get_protocol(win), !(assertions & MPI_MODE_NOSUCCEED)));
}

/* `open_epoch` is pc_osc_post or pc_osc_start. */
static int open_group_epoch(typeof(pc_osc_post) *open_epoch, MPI_Group group, int assertions,
                            MPI_Win win)
{
    int rank_count = ompi_group_size(group);
    int *group_ranks = calloc(2 * (size_t)rank_count + 1, sizeof(*group_ranks));

    if (!group_ranks)
        return MPI_ERR_NO_MEM;

    int *window_ranks = group_ranks + rank_count;

    for (int i = 0; i < rank_count; i++)
        group_ranks[i] = i;

    int code =
        PMPI_Group_translate_ranks(group, rank_count, group_ranks, win->w_group, window_ranks);

    for (int i = 0; i < rank_count && code == MPI_SUCCESS; i++) {
        if (window_ranks[i] == MPI_UNDEFINED)
            code = MPI_ERR_GROUP;
    }
    if (code == MPI_SUCCESS)
        code = pc_mca_convert_result(win, open_epoch(get_protocol(win), window_ranks, rank_count,
                                                     assertions & MPI_MODE_NOCHECK));
    free(group_ranks);
    return code;
}

static int open_exposure_epoch(MPI_Group group, int assertions, MPI_Win win)
{
    return open_group_epoch(pc_osc_post, group, assertions, win);
}

static int open_access_epoch(MPI_Group group, int assertions, MPI_Win win)
{
    return open_group_epoch(pc_osc_start, group, assertions, win);
}

static int close_access_epoch(MPI_Win win)
{
    return pc_mca_convert_result(win, pc_osc_complete(get_protocol(win)));
}

static int close_exposure_epoch(MPI_Win win)
{
    return pc_mca_convert_result(win, pc_osc_wait(get_protocol(win)));
}

static int test_exposure_epoch(MPI_Win win, int *flag)
{
    bool is_complete = false;
    int ret = pc_osc_test(get_protocol(win), &is_complete);

    *flag = is_complete;
    return pc_mca_convert_result(win, ret);
}

/* `call` is pc_osc_unlock, pc_osc_flush or pc_osc_flush_local. */
static int call_for_rank(typeof(pc_osc_flush) *call, int rank, MPI_Win win)
{
    /* Open MPI does not check the rank of a flush. -1 would select every rank. */
    if (OPAL_UNLIKELY(ompi_win_peer_invalid(win, rank)))
        return rank == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK;
    return pc_mca_convert_result(win, call(get_protocol(win), rank));
}

static int lock_rank(int lock_type, int rank, int assertions, MPI_Win win)
{
    if (OPAL_UNLIKELY(ompi_win_peer_invalid(win, rank)))
        return rank == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK;
    return pc_mca_convert_result(win, pc_osc_lock(get_protocol(win), rank,
                                                  lock_type == MPI_LOCK_EXCLUSIVE,
                                                  assertions & MPI_MODE_NOCHECK));
}

static int unlock_rank(int rank, MPI_Win win)
{
    return call_for_rank(pc_osc_unlock, rank, win);
}

static int flush_rank(int rank, MPI_Win win)
{
    return call_for_rank(pc_osc_flush, rank, win);
}

static int flush_rank_locally(int rank, MPI_Win win)
{
    return call_for_rank(pc_osc_flush_local, rank, win);
}

static int lock_all_ranks(int assertions, MPI_Win win)
{
    return pc_mca_convert_result(win, pc_osc_lock(get_protocol(win), PC_OSC_ALL_RANKS, false,
                                                  assertions & MPI_MODE_NOCHECK));
}

static int unlock_all_ranks(MPI_Win win)
{
    return pc_mca_convert_result(win, pc_osc_unlock(get_protocol(win), PC_OSC_ALL_RANKS));
}

static int flush_all_ranks(MPI_Win win)
{
    return pc_mca_convert_result(win, pc_osc_flush(get_protocol(win), PC_OSC_ALL_RANKS));
}

static int flush_all_ranks_locally(MPI_Win win)
{
    return pc_mca_convert_result(win, pc_osc_flush_local(get_protocol(win), PC_OSC_ALL_RANKS));
}

static int synchronize_memory(MPI_Win win)
{
    pc_osc_sync(get_protocol(win));
    return MPI_SUCCESS;
}

void pc_mca_set_synchronization_functions(ompi_osc_base_module_t *module)
{
    module->osc_fence = run_fence;
    module->osc_post = open_exposure_epoch;
    module->osc_start = open_access_epoch;
    module->osc_complete = close_access_epoch;
    module->osc_wait = close_exposure_epoch;
    module->osc_test = test_exposure_epoch;
    module->osc_lock = lock_rank;
    module->osc_unlock = unlock_rank;
    module->osc_flush = flush_rank;
    module->osc_flush_local = flush_rank_locally;
    module->osc_lock_all = lock_all_ranks;
    module->osc_unlock_all = unlock_all_ranks;
    module->osc_flush_all = flush_all_ranks;
    module->osc_flush_local_all = flush_all_ranks_locally;
    module->osc_sync = synchronize_memory;
}
