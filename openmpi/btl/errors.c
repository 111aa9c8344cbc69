#include "openmpi/btl/errors.h"

#include "openmpi/btl/module.h"
#include "util/atomic.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* mpirun signals the other ranks about one second after a rank dies. */
static constexpr time_t RUNTIME_ABORT_TIMEOUT_SECONDS = 3;

/* Any thread may read this while ob1 sets it. It publishes no data, so accesses are relaxed. */
static mca_btl_base_module_error_cb_fn_t error_callback;

static pc_mca_failure_callback *failure_callback;

int pc_mca_set_error_callback(mca_btl_base_module_t *, mca_btl_base_module_error_cb_fn_t callback)
{
    PC_STORE_RELAXED(error_callback, callback);
    return OPAL_SUCCESS;
}

void pc_mca_set_failure_callback(pc_mca_failure_callback *callback)
{
    /* Publishes the callback's state. Pairs with the load in pc_mca_notify_peer_failure(). */
    PC_STORE_RELEASE(failure_callback, callback);
}

void pc_mca_notify_peer_failure(struct pincache_btl_endpoint *peer, int error)
{
    /* Pairs with the store in pc_mca_set_failure_callback(). */
    pc_mca_failure_callback *callback = PC_LOAD_ACQUIRE(failure_callback);

    if (callback)
        callback(pincache_btl_endpoint_name(peer), error);
}

void pc_mca_abort_job(const char *text)
{
    pc_mca_request_abort(text);
    /*
     * If this rank continued, it would compute with missing data, or crash mpirun 4.1 in a fence.
     */
    _exit(1);
}

static void sleep_until_timeout(void)
{
    struct timespec remaining = {.tv_sec = RUNTIME_ABORT_TIMEOUT_SECONDS};

    while (nanosleep(&remaining, &remaining) < 0 && errno == EINTR) {
    }
}

bool pc_mca_is_fault_tolerant(void)
{
    const bool *value = nullptr;
    int index;

    return mca_base_var_find_by_name("mpi_ft_enable", &index) == OPAL_SUCCESS &&
           mca_base_var_get_value(index, &value, nullptr, nullptr) == OPAL_SUCCESS && value &&
           *value;
}

void pc_mca_wait_for_runtime_abort(int error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if ((error == -ECONNRESET || error == -ECONNREFUSED) && !pc_mca_is_fault_tolerant())
        pthread_once(&once, sleep_until_timeout);
}

void pc_mca_report_fatal_error(struct pincache_btl_endpoint *peer, int error, const char *text)
{
    mca_btl_base_module_error_cb_fn_t callback = PC_LOAD_RELAXED(error_callback);
    struct pc_mca_module *module = peer ? pc_mca_find_module(peer) : pc_mca_btl.modules;
    char summary[] = "fatal error in the pincache BTL; see the preceding pincache warning";
    opal_proc_t *proc = nullptr;

    pc_mca_wait_for_runtime_abort(error);
    if (peer) {
        opal_process_name_t name = pc_mca_decode_name(pincache_btl_endpoint_name(peer));

        proc = opal_proc_for_name(name);

        char *hostname = proc ? pc_mca_copy_hostname(proc) : nullptr;

        pincache_warn("rank %u on %s, communicating with rank %u on %s: %s", OPAL_PROC_MY_NAME.vpid,
                      opal_process_info.nodename, name.vpid,
                      hostname ? hostname : "an unknown host", text);
        free(hostname);
    } else {
        pincache_warn("rank %u on %s: %s", OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename,
                      text);
    }

    /*
     * The callback gets `summary` instead of `text`, because Open MPI 5.0 discards the string and
     * 4.1 uses it as a printf format. ob1 registers the callback only after its first add_procs.
     */
    if (callback)
        callback(&module->super, MCA_BTL_ERROR_FLAGS_FATAL, proc, summary);
    else
        pc_mca_abort_job(summary);
}
