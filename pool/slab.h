/* A slab: one anonymous mapping that is registered as a whole and divided into buffers. */
#ifndef POOL_SLAB_H
#define POOL_SLAB_H

#include "rcache/standalone_region.h"

#include <stddef.h>
#include <sys/queue.h>

/* How slabs are mapped and registered. Without `cache` and `registrar.pin`, nothing is pinned. */
struct pc_slab_config {
    struct pincache *cache;
    struct pincache_registrar registrar;
    unsigned access;
    size_t page_size;
};

struct pc_slab {
    SLIST_ENTRY(pc_slab) link;
    char *base;
    size_t length;
    void *key; /* the handle that `pin` filled, or nullptr if the slab is not pinned */

    /* These are used only if the slab is registered without a cache. */
    struct pc_standalone_region standalone;
    max_align_t handle[];
};

static_assert(offsetof(struct pc_slab, handle) ==
              offsetof(struct pc_slab, standalone.region) + sizeof(struct pincache_region));

/* Maps and registers `length` bytes, which is a multiple of config->page_size. */
[[nodiscard]] int pc_slab_create(const struct pc_slab_config *config, size_t length,
                                 struct pc_slab **out);
void pc_slab_destroy(const struct pc_slab_config *config, struct pc_slab *slab);

#endif
