#include "openmpi/osc/window.h"

#include "openmpi/osc/device.h"
#include "openmpi/osc/info.h"
#include "openmpi/osc/module.h"
#include "openmpi/osc/operations.h"
#include "openmpi/osc/peers.h"
#include "openmpi/osc/synchronization.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pc_mca_window) windows;

/* Creating a window is a collective call, so it may use the program's own communicator. */
static int run_allgather(void *context, const void *local, void *all, size_t size_per_rank)
{
    const struct pc_mca_window *window = context;
    int size = (int)size_per_rank;
    int code = PMPI_Allgather(local, size, MPI_BYTE, all, size, MPI_BYTE, window->comm);

    return code == MPI_SUCCESS
               ? 0
               : pincache_fail(-EIO, "MPI_Allgather of %d bytes failed with MPI error %d", size,
                               code);
}

static int get_endpoint(void *context, int rank, uint64_t name, struct pincache_btl_endpoint **out)
{
    const struct pc_mca_window *window = context;

    *out = pc_mca_get_peer_endpoint(window->btl, name);
    return *out ? 0 : pincache_fail(-EHOSTUNREACH, "the BTL cannot reach window rank %d", rank);
}

/* Returns the FNV-1a hash of the host's name. */
static uint64_t get_host_id(void)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    for (const char *character = opal_process_info.nodename; *character; character++)
        hash = (hash ^ (uint8_t)*character) * UINT64_C(0x100000001b3);
    return hash;
}

static int attach_memory(MPI_Win win, void *base, size_t size)
{
    struct pc_mca_window *window = pc_mca_get_window(win);

    if (size && (window->allows_device_memory ? pc_mca_is_foreign_device_memory(base)
                                              : pc_mca_is_device_memory(base)))
        return pc_mca_convert_result(
            win, pincache_fail(-EMEDIUMTYPE,
                               "cannot attach base (%p), which is on a device whose driver is not "
                               "CUDA's, or was loaded after the window's creation. To use another "
                               "one-sided component, run with --mca osc ^pincache",
                               base));
    return pc_mca_convert_result(win, pc_osc_attach(window->protocol, base, size));
}

static int detach_memory(MPI_Win win, const void *base)
{
    return pc_mca_convert_result(win, pc_osc_detach(pc_mca_get_window(win)->protocol, base));
}

static void destroy_window(struct pc_mca_window *window)
{
    pthread_mutex_lock(&list_mutex);
    LIST_REMOVE(window, list_entry);
    pthread_mutex_unlock(&list_mutex);
    pc_osc_destroy_window(window->protocol);
    free(window);
}

/*
 * Finalization frees leaked windows in an order that differs between ranks, so it must not wait for
 * peers. After an error the window stays valid, because Open MPI leaves its handle to the program.
 */
static int free_window(MPI_Win win)
{
    struct pc_mca_window *window = pc_mca_get_window(win);
    int ret = pc_mca_is_finalizing() ? 0 : pc_osc_quiesce_window(window->protocol);

    if (ret < 0)
        return pc_mca_report_window_error(win, ret);
    destroy_window(window);
    win->w_osc_module = nullptr;
    return MPI_SUCCESS;
}

void pc_mca_destroy_remaining_windows(void)
{
    for (struct pc_mca_window *window = LIST_FIRST(&windows), *next; window; window = next) {
        next = LIST_NEXT(window, list_entry);
        destroy_window(window);
    }
}

/* Creates window->protocol over window->comm. Returns an MPI error code. */
[[nodiscard]] static int create_protocol_window(struct pc_osc_engine *engine, MPI_Win win,
                                                void **base, size_t size, int displacement_unit,
                                                int flavor)
{
    struct pc_mca_window *window = pc_mca_get_window(win);

    if (flavor == MPI_WIN_FLAVOR_CREATE)
        window->allows_device_memory = size && pc_mca_is_device_memory(*base);
    else if (flavor == MPI_WIN_FLAVOR_DYNAMIC)
        window->allows_device_memory = pincache_device_contains(nullptr) != -ENODEV;

    const struct pc_osc_window_config config = {
        .flavor = flavor == MPI_WIN_FLAVOR_CREATE     ? PC_OSC_CREATE
                  : flavor == MPI_WIN_FLAVOR_ALLOCATE ? PC_OSC_ALLOCATE
                                                      : PC_OSC_DYNAMIC,
        .base = flavor == MPI_WIN_FLAVOR_CREATE ? *base : nullptr,
        .size = size,
        .displacement_unit = (uint32_t)displacement_unit,
        .allows_device_memory = window->allows_device_memory,
        .alignment = pc_mca_get_alignment(win),
        .rank = ompi_group_rank(win->w_group),
        .rank_count = ompi_group_size(win->w_group),
        .name = pc_mca_encode_name(OPAL_PROC_MY_NAME),
        .host_id = get_host_id(),
        .allgather = run_allgather,
        .get_endpoint = get_endpoint,
        .context = window};
    int ret = pc_osc_create_window(engine, &config, &window->protocol);

    /* Open MPI reports every failed creation as MPI_ERR_WIN, so only this gives the cause. */
    if (ret < 0) {
        pincache_warn("cannot create a window of %zu bytes: %s", size, pincache_last_error());
        return pc_mca_get_error_class(ret);
    }
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE)
        *base = pc_osc_get_base(window->protocol);
    return MPI_SUCCESS;
}

int pc_mca_create_window(struct pc_osc_engine *engine, const struct pc_mca_btl_service *btl,
                         MPI_Win win, void **base, size_t size, int displacement_unit,
                         MPI_Comm comm, int flavor)
{
    struct pc_mca_window *window = malloc(sizeof(*window));

    if (!window)
        return MPI_ERR_NO_MEM;
    *window = (struct pc_mca_window){.super = {.osc_win_attach = attach_memory,
                                               .osc_win_detach = detach_memory,
                                               .osc_free = free_window},
                                     .btl = btl,
                                     .comm = comm};
    pc_mca_set_operation_functions(&window->super);
    pc_mca_set_synchronization_functions(&window->super);
    win->w_osc_module = &window->super;
    pc_mca_subscribe_to_info(win);

    int code = create_protocol_window(engine, win, base, size, displacement_unit, flavor);

    if (code != MPI_SUCCESS) {
        win->w_osc_module = nullptr;
        free(window);
        return code;
    }
    pthread_mutex_lock(&list_mutex);
    LIST_INSERT_HEAD(&windows, window, list_entry);
    pthread_mutex_unlock(&list_mutex);
    return MPI_SUCCESS;
}
