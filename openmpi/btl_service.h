/* The functions through which the osc component shares the BTL component's library instance. */
#ifndef OPENMPI_BTL_SERVICE_H
#define OPENMPI_BTL_SERVICE_H

#include "openmpi/ompi_compat.h"

#include <pincache/btl.h>

/* `name` is from pc_mca_encode_name(), and `error` is a negative errno. */
typedef void pc_mca_failure_callback(uint64_t name, int error);

/* All functions are thread-safe. */
struct pc_mca_btl_service {
    /* Returns nullptr unless the BTL is open and the job's PML sends its messages through BTLs. */
    struct pincache_btl *(*get_library)(void);

    /* Returns whether the process `name` has published the addresses of an open BTL. */
    bool (*has_addresses)(opal_process_name_t name);

    /*
     * Returns the endpoint of the fastest module that reaches the process `name`, or nullptr if
     * none does. It is valid until the BTL closes, whichever BTL the PML uses for that process.
     */
    struct pincache_btl_endpoint *(*retain_endpoint)(opal_process_name_t name);

    /* `callback` runs after Open MPI has handled the loss of the peer `name`. It may be nullptr. */
    void (*set_failure_callback)(pc_mca_failure_callback *callback);

    /* See pc_mca_wait_for_runtime_abort(). */
    void (*wait_for_runtime_abort)(int error);
};

/* The type of mca_btl_pincache_component. Open MPI uses only `super`. */
struct pc_mca_btl_component {
    mca_btl_base_component_t super;
    struct pc_mca_btl_service service;
};

/* Converts between Open MPI's process names and the library's 64-bit peer names. */
static inline uint64_t pc_mca_encode_name(opal_process_name_t name)
{
    return (uint64_t)name.jobid << 32 | name.vpid;
}

static inline opal_process_name_t pc_mca_decode_name(uint64_t name)
{
    return (opal_process_name_t){.jobid = name >> 32, .vpid = (uint32_t)name};
}

#endif
