#include "openmpi/osc/module.h"

#include <errno.h>

int pc_mca_get_error_class(int error)
{
    switch (error) {
    case -ERANGE:
        return MPI_ERR_RMA_RANGE;
    case -EPERM:
        return MPI_ERR_RMA_SYNC;
    case -EINVAL:
        return MPI_ERR_ARG;
    case -EOPNOTSUPP:
        return MPI_ERR_OP;
    case -EBADF:
        return MPI_ERR_RMA_FLAVOR;
    case -ENOENT:
    case -EMEDIUMTYPE:
        return MPI_ERR_RMA_ATTACH;
    case -ENOMEM:
        return MPI_ERR_NO_MEM;
    default:
        return MPI_ERR_OTHER;
    }
}

int pc_mca_report_window_error(MPI_Win win, int error)
{
    if (win->error_handler == MPI_ERRORS_ARE_FATAL) {
        pc_mca_get_window(win)->btl->wait_for_runtime_abort(error);
        pincache_warn("rank %u on %s: %s", OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename,
                      pincache_last_error());
    }
    return pc_mca_get_error_class(error);
}
