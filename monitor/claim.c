/* The table of claims. Nothing here allocates, so hooks may call it. */
#include "monitor/claim.h"

#include "util/compiler.h"

#include <assert.h>
#include <sys/param.h>

/* Beyond this number of claims without references, the oldest is destroyed. */
static constexpr size_t MAX_UNUSED_COUNT = 1024;

static struct {
    struct pc_tree tree;
    struct pc_claim_list unused; /* those without references, in the order of their destruction */
    size_t unused_count;
} table = {.unused = TAILQ_HEAD_INITIALIZER(table.unused)};

static void add_unused_claim(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (claim->is_retired)
        TAILQ_INSERT_HEAD(&table.unused, claim, link);
    else
        TAILQ_INSERT_TAIL(&table.unused, claim, link);
    table.unused_count++;
}

static void remove_unused_claim(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK)
{
    TAILQ_REMOVE(&table.unused, claim, link);
    table.unused_count--;
}

void pc_claims_insert(struct pc_claim *claim)
{
    claim->node = (struct pc_tree_node){.start = claim->range.start, .end = claim->range.end};
    pc_tree_insert(&table.tree, &claim->node);
    if (!claim->reference_count)
        add_unused_claim(claim);
}

void pc_claims_remove(struct pc_claim *claim)
{
    pc_tree_remove(&table.tree, &claim->node);
}

struct pc_claim *pc_claims_find_next(const struct pc_claim *previous, struct pc_range range)
{
    struct pc_tree_node *node = previous
                                    ? pc_tree_find_next(&previous->node, range.start, range.end)
                                    : pc_tree_find_first(&table.tree, range.start, range.end);

    return node ? PC_CONTAINER_OF(node, struct pc_claim, node) : nullptr;
}

void pc_claim_add_reference(struct pc_claim *claim)
{
    if (!claim->reference_count++)
        remove_unused_claim(claim);
}

void pc_claim_drop_reference(struct pc_claim *claim)
{
    assert(claim->reference_count > 0);
    if (--claim->reference_count)
        return;
    claim->is_retired |= !claim->outlives_regions;
    add_unused_claim(claim);
}

void pc_claim_retire(struct pc_claim *claim)
{
    claim->is_retired = true;
    if (!claim->reference_count) {
        remove_unused_claim(claim);
        add_unused_claim(claim);
    }
}

void pc_claims_retire_range(struct pc_range range, bool has_changed)
{
    for (struct pc_claim *claim = nullptr;
         table.tree.root && (claim = pc_claims_find_next(claim, range));) {
        pc_claim_retire(claim);
        if (has_changed && claim->backend && claim->backend->drop_range)
            claim->backend->drop_range(claim,
                                       (struct pc_range){MAX(range.start, claim->range.start),
                                                         MIN(range.end, claim->range.end)});
    }
}

void pc_claims_take_garbage(struct pc_claim_list *garbage)
{
    for (struct pc_claim *claim; (claim = TAILQ_FIRST(&table.unused)) &&
                                 (claim->is_retired || table.unused_count > MAX_UNUSED_COUNT);) {
        remove_unused_claim(claim);
        pc_claims_remove(claim);
        TAILQ_INSERT_TAIL(garbage, claim, link);
    }
}

void pc_claims_reset_table(void)
{
    table = (typeof(table)){.unused = TAILQ_HEAD_INITIALIZER(table.unused)};
}
