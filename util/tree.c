#include "util/tree.h"

#include <assert.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h>

static int get_height(const struct pc_tree_node *node)
{
    return node ? node->height : 0;
}

static uintptr_t get_max_end(const struct pc_tree_node *node)
{
    return node ? node->max_end : 0;
}

static int get_balance_factor(const struct pc_tree_node *node)
{
    return get_height(node->child[1]) - get_height(node->child[0]);
}

/* Recomputes `height` and `max_end` from those of the children. */
static inline void update_summary(struct pc_tree_node *node)
{
    node->height = 1 + MAX(get_height(node->child[0]), get_height(node->child[1]));
    node->max_end = MAX(node->end, MAX(get_max_end(node->child[0]), get_max_end(node->child[1])));
}

/* Links `replacement`, which may be nullptr, to the parent of `node`, instead of `node`. */
static void replace_node(struct pc_tree *tree, const struct pc_tree_node *node,
                         struct pc_tree_node *replacement)
{
    struct pc_tree_node *parent = node->parent;

    if (parent)
        parent->child[parent->child[1] == node] = replacement;
    else
        tree->root = replacement;
    if (replacement)
        replacement->parent = parent;
}

static void set_child(struct pc_tree_node *parent, int side, struct pc_tree_node *child)
{
    parent->child[side] = child;
    if (child)
        child->parent = parent;
}

/* Makes the child on `side` the root of the subtree of `node`, and returns that child. */
static struct pc_tree_node *rotate_subtree(struct pc_tree *tree, struct pc_tree_node *node,
                                           int side)
{
    struct pc_tree_node *new_root = node->child[side];

    replace_node(tree, node, new_root);
    set_child(node, side, new_root->child[!side]);
    set_child(new_root, !side, node);
    update_summary(node);
    update_summary(new_root);
    return new_root;
}

/* Restores the balance, `height` and `max_end` of `node` and its ancestors, while they change. */
static void rebalance_upward(struct pc_tree *tree, struct pc_tree_node *node)
{
    for (; node; node = node->parent) {
        int old_height = node->height, balance = get_balance_factor(node);
        uintptr_t old_max_end = node->max_end;

        if (abs(balance) > 1) {
            int side = balance > 0;

            if (get_balance_factor(node->child[side]) * balance < 0)
                rotate_subtree(tree, node->child[side], !side);
            node = rotate_subtree(tree, node, side);
        } else {
            update_summary(node);
        }
        if (node->height == old_height && node->max_end == old_max_end)
            return;
    }
}

void pc_tree_insert(struct pc_tree *tree, struct pc_tree_node *node)
{
    struct pc_tree_node *parent = nullptr, **link = &tree->root;

    assert(node->start < node->end);
    while (*link) {
        parent = *link;
        parent->max_end = MAX(parent->max_end, node->end);
        link = &parent->child[node->start >= parent->start];
    }
    node->child[0] = node->child[1] = nullptr;
    node->parent = parent;
    node->max_end = node->end;
    node->height = 1;
    *link = node;
    rebalance_upward(tree, parent);
}

void pc_tree_remove(struct pc_tree *tree, struct pc_tree_node *node)
{
    struct pc_tree_node *successor = node->child[1];

    if (!successor || !node->child[0]) {
        replace_node(tree, node, successor ? successor : node->child[0]);
        rebalance_upward(tree, node->parent);
        return;
    }
    while (successor->child[0])
        successor = successor->child[0];
    struct pc_tree_node *lowest_changed = successor->parent == node ? successor : successor->parent;
    replace_node(tree, successor, successor->child[1]);

    /* rebalance_upward() stops at an unchanged node, so the successor inherits the old values. */
    replace_node(tree, node, successor);
    set_child(successor, 0, node->child[0]);
    set_child(successor, 1, node->child[1]);
    successor->height = node->height;
    successor->max_end = node->max_end;
    rebalance_upward(tree, lowest_changed);
    rebalance_upward(tree, successor);
}

void pc_tree_resize(struct pc_tree *tree, struct pc_tree_node *node, uintptr_t start, uintptr_t end)
{
    assert(start < end);
    node->start = start;
    node->end = end;
    rebalance_upward(tree, node);
}

/* Returns the first node in the subtree of `node` that overlaps [start, end), or nullptr. */
static struct pc_tree_node *find_first_in_subtree(struct pc_tree_node *node, uintptr_t start,
                                                  uintptr_t end)
{
    if (get_max_end(node) <= start)
        return nullptr;
    for (;;) {
        if (get_max_end(node->child[0]) > start)
            node = node->child[0];
        else if (node->start >= end)
            return nullptr;
        else if (node->end > start)
            return node;
        else
            node = node->child[1];
    }
}

struct pc_tree_node *pc_tree_find_first(const struct pc_tree *tree, uintptr_t start, uintptr_t end)
{
    return find_first_in_subtree(tree->root, start, end);
}

struct pc_tree_node *pc_tree_find_next(const struct pc_tree_node *node, uintptr_t start,
                                       uintptr_t end)
{
    for (;;) {
        struct pc_tree_node *parent;

        if (get_max_end(node->child[1]) > start)
            return find_first_in_subtree(node->child[1], start, end);
        while ((parent = node->parent) && parent->child[1] == node)
            node = parent;
        if (!parent || parent->start >= end)
            return nullptr;
        if (parent->end > start)
            return parent;
        node = parent;
    }
}

static bool subtree_is_valid(const struct pc_tree_node *node, const struct pc_tree_node *parent,
                             uintptr_t min_start, uintptr_t max_start)
{
    if (!node)
        return true;
    struct pc_tree_node expected = *node;
    update_summary(&expected);
    return node->parent == parent && node->start >= min_start && node->start <= max_start &&
           node->start < node->end && abs(get_balance_factor(node)) <= 1 &&
           node->height == expected.height && node->max_end == expected.max_end &&
           subtree_is_valid(node->child[0], node, min_start, node->start) &&
           subtree_is_valid(node->child[1], node, node->start, max_start);
}

bool pc_tree_is_valid(const struct pc_tree *tree)
{
    return subtree_is_valid(tree->root, nullptr, 0, UINTPTR_MAX);
}
