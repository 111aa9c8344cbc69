/*
 * Decides which local port connects to which of a peer's ports, and by which method. Each side
 * computes this alone from the two modexes, so no result may depend on which side computes it.
 */
#ifndef BTL_PAIRING_H
#define BTL_PAIRING_H

#include "btl/module.h"

struct pc_pair {
    int remote_index; /* of the peer's port; -1 if none pairs with the module */
    int8_t rail;      /* the number of better pairs of the same transport between the processes */
};

struct pc_pair pc_find_pair(const struct pincache_btl_module *module, const struct pc_modex *peer);

static inline int pc_find_paired_port(const struct pincache_btl_module *module,
                                      const struct pc_modex *peer)
{
    return pc_find_pair(module, peer).remote_index;
}

/*
 * Returns the module of the best pair in the first transport that reaches `peer`, or the last
 * module if none does. The peer's result is the other end of that pair, whatever the order of its
 * modules.
 */
struct pincache_btl_module *pc_find_best_module(const struct pincache_btl *btl,
                                                const struct pc_modex *peer);

/* Lists the methods of `remote` that `local` offers too, best first, and returns their count. */
unsigned pc_list_common_methods(const struct pc_port *local, const struct pc_port *remote,
                                const struct pc_method *out[PC_MAX_METHODS]);

#endif
