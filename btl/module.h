/* A module: one RDMA port, or all of tcp's interfaces. */
#ifndef BTL_MODULE_H
#define BTL_MODULE_H

#include "btl/lock.h"
#include "proc/modex.h"

#include <pincache/btl.h>

#include <stdatomic.h>

/* The first member of a transport's module struct. The transport zeroes it. */
struct pincache_btl_module {
    /* Set by the transport, before pc_module_add(). */
    const struct pc_transport *transport;
    struct pincache_btl_attributes attributes; /* but for `transport` */
    struct pincache_registrar registrar;
    size_t max_coalesced_bytes; /* a burst is posted when it reaches this size; 0: no coalescing */
    struct pc_port port;        /* for the modex; may be completed until `open_modules` returns */

    /* Set by the transport if its device fails while unused. New endpoints then avoid the module.
     */
    atomic_bool is_removed;

    /* Set by pc_module_add(). */
    const struct pincache_btl_config *config;
    struct ev_loop *loop;
    const struct pincache_registrar *slab_registrar; /* pins a pool's slabs through the cache */
    struct pc_module_state *state;                   /* private to the core */
};

/*
 * Adds a module to the BTL; for `open_modules` only. Then `slab_registrar` works, if the
 * transport requires pinning. Its keys are the handles of `registrar`.
 */
[[nodiscard]] int pc_module_add(struct pincache_btl *btl, struct pincache_btl_module *module);

/* Returns false if the application has set `no_atomics`. */
bool pc_btl_uses_atomics(const struct pincache_btl *btl);

/* Returns the page size for the module's pools: the cache's, unless pinning that is too costly. */
size_t pc_module_get_slab_page_size(const struct pincache_btl_module *module);

/* Undoes the last pc_module_add(). It calls `stop_module`, but not `destroy_module`. */
void pc_module_remove(struct pincache_btl_module *module);

/* Fails every connection of the module, present and future, and reports that once. */
[[gnu::format(printf, 3, 4)]] void pc_module_fail(struct pincache_btl_module *module, int error,
                                                  const char *format, ...)
    PC_REQUIRES(pc_module_lock);

#endif
