/* An intrusive AVL tree of half-open intervals, which may overlap. It never allocates. */
#ifndef UTIL_TREE_H
#define UTIL_TREE_H

#include <stdint.h>

struct pc_tree_node {
    struct pc_tree_node *child[2], *parent;
    uintptr_t start, end;
    uintptr_t max_end; /* the largest `end` in this node's subtree */
    int height;
};

struct pc_tree {
    struct pc_tree_node *root;
};

/* Adds a node whose `start` and `end` are set. */
void pc_tree_insert(struct pc_tree *tree, struct pc_tree_node *node);

/* No other node moves in memory, so an iteration may find the next node and then remove this. */
void pc_tree_remove(struct pc_tree *tree, struct pc_tree_node *node);

/* Changes a node's bounds. `start` must not change the node's position in the sort order. */
void pc_tree_resize(struct pc_tree *tree, struct pc_tree_node *node, uintptr_t start,
                    uintptr_t end);

/* Iterate over the nodes that overlap [start, end), by ascending `start`. They end with nullptr. */
struct pc_tree_node *pc_tree_find_first(const struct pc_tree *tree, uintptr_t start, uintptr_t end);
struct pc_tree_node *pc_tree_find_next(const struct pc_tree_node *node, uintptr_t start,
                                       uintptr_t end);

/* Checks the links, the order, the balance and each `max_end`, in linear time. */
bool pc_tree_is_valid(const struct pc_tree *tree);

#endif
