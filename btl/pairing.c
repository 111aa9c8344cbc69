#include "btl/pairing.h"

#include "btl/module_state.h"

#include <limits.h>

unsigned pc_list_common_methods(const struct pc_port *local, const struct pc_port *remote,
                                const struct pc_method *out[PC_MAX_METHODS])
{
    unsigned ranks[PC_MAX_METHODS];
    unsigned count = 0;

    for (unsigned i = 0; i < remote->method_count; i++) {
        const struct pc_method *method = &remote->methods[i];
        unsigned j = 0;

        while (j < local->method_count && local->methods[j].id != method->id)
            j++;
        if (j == local->method_count)
            continue;

        /* An insertion sort by the sum of both priorities, and then by id. */
        unsigned rank = (unsigned)(method->priority + local->methods[j].priority) << 8 | method->id;
        unsigned index = count++;

        for (; index > 0 && ranks[index - 1] < rank; index--) {
            ranks[index] = ranks[index - 1];
            out[index] = out[index - 1];
        }
        ranks[index] = rank;
        out[index] = method;
    }
    return count;
}

/*
 * Returns 0 if the two ports cannot connect, and otherwise a score that no other pair has. It
 * orders pairs by the transport's score, then equal indexes first, then lower indexes first.
 */
static uint64_t score_pair(const struct pincache_btl_module *module, const struct pc_modex *peer,
                           unsigned remote_index)
{
    const struct pc_method *methods[PC_MAX_METHODS];
    const struct pc_port *port = &peer->ports[remote_index];
    uint64_t local_name = module->state->btl->local.name;
    unsigned local_index = module->state->index;
    bool is_same_index = local_index == remote_index;
    unsigned order =
        local_name < peer->name ? local_index << 8 | remote_index : remote_index << 8 | local_index;

    if (port->transport != module->port.transport || (local_name == peer->name && !is_same_index) ||
        pc_list_common_methods(&module->port, port, methods) == 0)
        return 0;

    int score = module->transport->module.score_port(module, port);

    return score > 0 ? (uint64_t)score << 17 | (uint64_t)is_same_index << 16 | (0xffff - order) : 0;
}

/*
 * A greedy matching: takes the best pair of unpaired ports until that pair includes `module`. A
 * removed module still takes part, because the peer does not know of the removal.
 */
struct pc_pair pc_find_pair(const struct pincache_btl_module *module, const struct pc_modex *peer)
{
    const struct pincache_btl *btl = module->state->btl;
    uint64_t scores[PC_MAX_PORTS][PC_MAX_PORTS];
    uint32_t paired_local_mask = 0, paired_remote_mask = 0;

    for (unsigned i = 0; i < btl->module_count; i++)
        for (unsigned j = 0; j < peer->port_count; j++)
            scores[i][j] = btl->modules[i]->transport == module->transport
                               ? score_pair(btl->modules[i], peer, j)
                               : 0;

    for (int8_t rail = 0;; rail++) {
        unsigned local_index = 0, remote_index = 0;
        uint64_t best_score = 0;

        for (unsigned i = 0; i < btl->module_count; i++)
            for (unsigned j = 0; j < peer->port_count; j++)
                if (scores[i][j] > best_score && !(paired_local_mask >> i & 1) &&
                    !(paired_remote_mask >> j & 1)) {
                    best_score = scores[i][j];
                    local_index = i;
                    remote_index = j;
                }
        if (best_score == 0 || atomic_load_explicit(&module->is_removed, memory_order_relaxed))
            return (struct pc_pair){-1, 0};
        if (local_index == module->state->index)
            return (struct pc_pair){(int)remote_index, rail};
        paired_local_mask |= UINT32_C(1) << local_index;
        paired_remote_mask |= UINT32_C(1) << remote_index;
    }
}

struct pincache_btl_module *pc_find_best_module(const struct pincache_btl *btl,
                                                const struct pc_modex *peer)
{
    struct pincache_btl_module *best_module = nullptr;
    int best_rail = INT_MAX;

    /* Rail 0 is missing if its device has been removed. */
    for (unsigned i = 0; i < btl->module_count && best_rail > 0; i++) {
        struct pincache_btl_module *module = btl->modules[i];

        if (best_module && module->transport != best_module->transport)
            break;

        struct pc_pair pair = pc_find_pair(module, peer);

        if (pair.remote_index >= 0 && pair.rail < best_rail) {
            best_module = module;
            best_rail = (uint8_t)pair.rail;
        }
    }
    return best_module ? best_module : btl->modules[btl->module_count - 1];
}
