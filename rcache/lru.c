#include "rcache/lru.h"

/* Joins two heaps, either of which may be nullptr. The new root's sibling links are undefined. */
static struct pc_lru_node *meld_heaps(struct pc_lru_node *first, struct pc_lru_node *second)
{
    if (!first || !second)
        return first ? first : second;

    struct pc_lru_node *parent = first->time <= second->time ? first : second;
    struct pc_lru_node *child = parent == first ? second : first;

    child->previous = parent;
    child->next_sibling = parent->first_child;
    if (parent->first_child)
        parent->first_child->previous = child;
    parent->first_child = child;
    return parent;
}

/* Melds adjacent siblings from left to right, and then the resulting heaps from right to left. */
static struct pc_lru_node *meld_siblings(struct pc_lru_node *first)
{
    struct pc_lru_node *root = nullptr, *pairs = nullptr;

    while (first) {
        struct pc_lru_node *second = first->next_sibling;
        struct pc_lru_node *remaining = second ? second->next_sibling : nullptr;
        struct pc_lru_node *pair = meld_heaps(first, second);

        pair->next_sibling = pairs;
        pairs = pair;
        first = remaining;
    }
    for (struct pc_lru_node *next; pairs; pairs = next) {
        next = pairs->next_sibling;
        root = meld_heaps(root, pairs);
    }
    return root;
}

void pc_lru_remove(struct pc_lru *lru, struct pc_lru_node *node)
{
    if (!node->is_in_heap) {
        TAILQ_REMOVE(&lru->queue, node, queue_link);
        return;
    }
    if (node == lru->heap_root) {
        lru->heap_root = nullptr;
    } else {
        if (node->previous->first_child == node)
            node->previous->first_child = node->next_sibling;
        else
            node->previous->next_sibling = node->next_sibling;
        if (node->next_sibling)
            node->next_sibling->previous = node->previous;
    }
    lru->heap_root = meld_heaps(lru->heap_root, meld_siblings(node->first_child));
}

void pc_lru_update_time(struct pc_lru *lru, struct pc_lru_node *node, uint64_t time)
{
    pc_lru_remove(lru, node);
    *node = (struct pc_lru_node){.first_child = nullptr, .time = time, .is_in_heap = true};
    lru->heap_root = meld_heaps(lru->heap_root, node);
}

#ifndef NDEBUG
/* Walks the heap depth first without recursion, since the heap can be as deep as it is large. */
static bool heap_is_valid(const struct pc_lru_node *root, size_t node_count)
{
    for (const struct pc_lru_node *node = root; node; node_count--) {
        const struct pc_lru_node *previous = node;

        for (const struct pc_lru_node *child = node->first_child; child;
             previous = child, child = child->next_sibling)
            if (!child->is_in_heap || child->previous != previous || child->time < node->time)
                return false;
        if (node->first_child) {
            node = node->first_child;
            continue;
        }
        while (node != root && !node->next_sibling) {
            while (node->previous->first_child != node)
                node = node->previous;
            node = node->previous;
        }
        node = node == root ? nullptr : node->next_sibling;
    }
    return node_count == 0;
}

bool pc_lru_is_valid(const struct pc_lru *lru, size_t node_count)
{
    const struct pc_lru_node *node;
    uint64_t previous_time = 0;

    TAILQ_FOREACH (node, &lru->queue, queue_link) {
        if (node->is_in_heap || node->time < previous_time)
            return false;
        previous_time = node->time;
        node_count--;
    }
    return heap_is_valid(lru->heap_root, node_count);
}
#endif
