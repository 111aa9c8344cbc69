/* The probes for the objects of libmpi. probe.c describes the method. */
#include "openmpi/abi/handles.h"
#include "openmpi/abi/probe.h"

#include <errno.h>

static int probe_window(void)
{
    ompi_win_t win;

    pc_mca_construct_poisoned(&win, &ompi_win_t_class);

    bool is_matching = win.super.s_subscriber_table.super.obj_class == &opal_hash_table_t_class &&
                       win.w_lock.super.obj_class == &opal_mutex_t_class && !win.w_group &&
                       win.w_flags == 0 && win.error_handler == MPI_ERRORS_ARE_FATAL &&
                       !win.w_osc_module;

    /* The window's destructor would release an error handler that is not constructed yet. */
    if (is_matching) {
        OBJ_DESTRUCT(&win.w_lock);
        OBJ_DESTRUCT(&win.super.s_subscriber_table);
    }
    return pc_mca_check_fields("ompi_win_t", is_matching);
}

static int probe_request(void)
{
    ompi_request_t request;

    pc_mca_construct_poisoned(&request, &ompi_request_t_class);

    bool is_matching = request.req_f_to_c_index == MPI_UNDEFINED && !request.req_free &&
                       !request.req_mpi_object.win;

    OBJ_DESTRUCT(&request);
    return pc_mca_check_fields("ompi_request_t", is_matching);
}

int pc_mca_probe_handles(void)
{
    bool is_different =
#if OPAL_MAJOR_VERSION >= 5
        PC_MCA_CHECK_CLASS_SIZE(opal_cstring_t) ||
#endif
        PC_MCA_CHECK_CLASS_SIZE(opal_infosubscriber_t) || PC_MCA_CHECK_CLASS_SIZE(ompi_win_t) ||
        PC_MCA_CHECK_CLASS_SIZE(ompi_group_t) || PC_MCA_CHECK_CLASS_SIZE(ompi_request_t) ||
        probe_window() || probe_request();

    return is_different ? -EPROTO : 0;
}

/* `group` contains this process. */
static bool has_matching_group(MPI_Group group)
{
    int size, rank;

    if (PMPI_Group_size(group, &size) != MPI_SUCCESS || size != ompi_group_size(group) ||
        PMPI_Group_rank(group, &rank) != MPI_SUCCESS || rank != ompi_group_rank(group))
        return false;
    if (!(group->grp_flags & OMPI_GROUP_DENSE))
        return pc_mca_is_readable(group->grp_parent_group_ptr) &&
               group->grp_parent_group_ptr->super.obj_class == &ompi_group_t_class;
    if (!pc_mca_is_readable(group->grp_proc_pointers))
        return false;

    uintptr_t member = (uintptr_t)group->grp_proc_pointers[rank];

    if (!(member & 1))
        return member == (uintptr_t)opal_proc_local_get();

    opal_process_name_t name = ompi_proc_sentinel_to_name(member);

    return name.jobid == OPAL_PROC_MY_NAME.jobid && name.vpid == OPAL_PROC_MY_NAME.vpid;
}

bool pc_mca_check_group(const mca_base_component_t *component, MPI_Group group)
{
    if (pc_mca_check_fields("ompi_group_t", has_matching_group(group)) == 0)
        return true;
    pc_mca_warn_other_layout(component);
    return false;
}
