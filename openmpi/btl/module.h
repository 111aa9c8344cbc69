/*
 * The state of the BTL component: one libpincache-btl instance, and one Open MPI module for each of
 * its modules. Open MPI treats endpoints and registration handles as opaque, so they are the
 * library's own pointers, cast to Open MPI's types.
 */
#ifndef OPENMPI_BTL_MODULE_H
#define OPENMPI_BTL_MODULE_H

#include "openmpi/btl_service.h"

#include <pincache/btl.h>

#include <assert.h>
#include <string.h>

struct pc_mca_module {
    mca_btl_base_module_t super;
    struct pincache_btl_module *library_module;
    size_t copy_limit; /* from struct pincache_btl_attributes */
    bool prefers_put;  /* it is tcp and pins nothing; see MIN_TCP_GET_SIZE in rdma.c */
};

/* Zero while the BTL is closed. Only initialization and finalization write it. */
struct pc_mca_btl {
    struct pincache_btl *library;
    struct pc_mca_module *modules;
    size_t module_count;
    size_t rail_count;      /* the most rails that a message is striped over */
    size_t finalized_count; /* modules on which Open MPI has called btl_finalize */
};

extern struct pc_mca_btl pc_mca_btl;

/* Closes the library instance and frees all modules. Does nothing if the BTL is closed. */
void pc_mca_close_btl(void);

/* btl_finalize. The call for the last module closes the BTL. */
int pc_mca_finalize_module(mca_btl_base_module_t *btl);

static inline struct pc_mca_module *pc_mca_get_module(mca_btl_base_module_t *btl)
{
    return (struct pc_mca_module *)btl;
}

static inline struct pincache_btl_endpoint *
pc_mca_get_endpoint(struct mca_btl_base_endpoint_t *endpoint)
{
    return (struct pincache_btl_endpoint *)endpoint;
}

static inline bool pc_mca_is_verbs_module(const struct pincache_btl_module *library_module)
{
    return strcmp(pincache_btl_attributes(library_module)->transport, "verbs") == 0;
}

static inline bool pc_mca_is_on_this_host(const opal_proc_t *proc)
{
    return OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags);
}

/* Returns the Open MPI module that `endpoint` belongs to. */
static inline struct pc_mca_module *pc_mca_find_module(struct pincache_btl_endpoint *endpoint)
{
    struct pincache_btl_module *library_module = pincache_btl_endpoint_module(endpoint);
    struct pc_mca_module *module = pc_mca_btl.modules;

    while (module->library_module != library_module) {
        module++;
        assert(module < pc_mca_btl.modules + pc_mca_btl.module_count);
    }
    return module;
}

#endif
