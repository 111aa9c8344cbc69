/* The entry points of mca_osc_pincache, which decide whether it implements a window. */
#include "openmpi/osc/component.h"

#include "openmpi/abi/probe.h"
#include "openmpi/osc/datatype.h"
#include "openmpi/osc/device.h"
#include "openmpi/osc/engine.h"
#include "openmpi/osc/peers.h"
#include "openmpi/osc/window.h"
#include "openmpi/parameters.h"

#include <string.h>

/* The highest priority among Open MPI's own components is osc/rdma's, 101 in version 4.1. */
static constexpr int PRIORITY = 110;
static constexpr int DECLINED = -1;

static const mca_base_component_t *const component = &mca_osc_pincache_component.osc_version;

static int register_parameters(void)
{
    return pc_mca_check_openmpi(component, pc_mca_probe_handles) ? OMPI_SUCCESS
                                                                 : OMPI_ERR_NOT_AVAILABLE;
}

/* In both versions this runs before the modex is committed, which osc_init does not. */
static int open_component(void)
{
    return pc_mca_open_peers(component);
}

/* The first window opens all other state, so a job without windows does not pay for it. */
static int init_component(bool /* enable_progress_threads */, bool /* enable_mpi_threads */)
{
    return OMPI_SUCCESS;
}

/* In both versions this runs before the BTL closes. MPI Sessions can open the component again. */
static int finalize_component(void)
{
    pc_mca_destroy_remaining_windows();
    pc_mca_close_engine();
    pc_mca_close_datatypes();
    pc_mca_close_peers();
    return OMPI_SUCCESS;
}

/* Each rank selects a component alone, so the result must be the same in all ranks of `win`. */
static int query_window(MPI_Win win, void **, size_t, int /* displacement_unit */, MPI_Comm,
                        opal_info_t *, int flavor)
{
    const struct pc_mca_btl_service *btl = pc_mca_find_btl();

    return btl && flavor != MPI_WIN_FLAVOR_SHARED && pc_mca_check_group(component, win->w_group) &&
                   pc_mca_is_group_supported(btl, win->w_group)
               ? PRIORITY
               : DECLINED;
}

/* Creates the window with the component that Open MPI would select without this one. */
static int select_other_component(MPI_Win win, void **base, size_t size, int displacement_unit,
                                  MPI_Comm comm, opal_info_t *info, int flavor, int *model)
{
    const ompi_osc_base_component_t *best = nullptr;
    int best_priority = DECLINED;
    mca_base_component_list_item_t *item;

    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        const ompi_osc_base_component_t *other = (const void *)item->cli_component;

        /* osc/monitoring wraps the best other component, and would select this one again. */
        if (item->cli_component == component ||
            strcmp(other->osc_version.mca_component_name, "monitoring") == 0)
            continue;

        int priority = other->osc_query(win, base, size, displacement_unit, comm, info, flavor);

        if (priority > best_priority) {
            best = other;
            best_priority = priority;
        }
    }
    return best ? best->osc_select(win, base, size, displacement_unit, comm, info, flavor, model)
                : OMPI_ERR_NOT_SUPPORTED;
}

/*
 * All ranks of `win` get here, so they can now agree on the conditions that only one of them knows.
 * The reduction also ensures that every engine is open before the first message of the window.
 */
static int select_window(MPI_Win win, void **base, size_t size, int displacement_unit,
                         MPI_Comm comm, opal_info_t *info, int flavor, int *model)
{
    const struct pc_mca_btl_service *btl = pc_mca_find_btl();
    struct pc_osc_engine *engine = pc_mca_get_engine();
    int is_usable =
        engine && pc_mca_open_datatypes() == 0 && pc_mca_is_group_reachable(btl, win->w_group) &&
        !(flavor == MPI_WIN_FLAVOR_CREATE && size && pc_mca_is_foreign_device_memory(*base));
    int code = PMPI_Allreduce(MPI_IN_PLACE, &is_usable, 1, MPI_INT, MPI_MIN, comm);

    if (code != MPI_SUCCESS)
        return code;
    opal_output_verbose(MCA_BASE_VERBOSE_COMPONENT, ompi_osc_base_framework.framework_output,
                        "osc:pincache: %s a window of %d ranks",
                        is_usable ? "creating" : "declining", ompi_group_size(win->w_group));
    if (!is_usable)
        return select_other_component(win, base, size, displacement_unit, comm, info, flavor,
                                      model);
    *model = MPI_WIN_UNIFIED;
    return pc_mca_create_window(engine, btl, win, base, size, displacement_unit, comm, flavor);
}

ompi_osc_base_component_t mca_osc_pincache_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "pincache",
                    MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                          OMPI_RELEASE_VERSION),
                    .mca_open_component = open_component,
                    .mca_register_component_params = register_parameters},
    .osc_init = init_component,
    .osc_query = query_window,
    .osc_select = select_window,
    .osc_finalize = finalize_component,
};
