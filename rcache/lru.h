/*
 * Orders nodes by time of last use. Hits do not update this structure, so a node's time is only a
 * lower bound, which the evictor corrects with pc_lru_update_time().
 *
 * New nodes arrive in time order and go into a queue. Corrected nodes go into a pairing heap, which
 * needs no allocation. The process lock guards the structure.
 */
#ifndef RCACHE_LRU_H
#define RCACHE_LRU_H

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

struct pc_lru_node {
    union {
        TAILQ_ENTRY(pc_lru_node) queue_link; /* unless is_in_heap */
        struct {                             /* if is_in_heap */
            struct pc_lru_node *first_child, *next_sibling;
            struct pc_lru_node *previous; /* the previous sibling, or the parent of a first child */
        };
    };
    uint64_t time : 63;
    bool is_in_heap : 1;
};

struct pc_lru {
    TAILQ_HEAD(, pc_lru_node) queue;
    struct pc_lru_node *heap_root;
};

static inline void pc_lru_init(struct pc_lru *lru)
{
    *lru = (struct pc_lru){.queue = TAILQ_HEAD_INITIALIZER(lru->queue)};
}

/* `now` must not be earlier than in any previous call. */
static inline void pc_lru_append(struct pc_lru *lru, struct pc_lru_node *node, uint64_t now)
{
    node->is_in_heap = false;
    node->time = now;
    TAILQ_INSERT_TAIL(&lru->queue, node, queue_link);
}

/* Returns the node with the smallest time, or nullptr. */
static inline struct pc_lru_node *pc_lru_get_oldest(const struct pc_lru *lru)
{
    struct pc_lru_node *first = TAILQ_FIRST(&lru->queue), *root = lru->heap_root;

    return !first || (root && root->time <= first->time) ? root : first;
}

void pc_lru_remove(struct pc_lru *lru, struct pc_lru_node *node);

/* Gives a node that is in `lru` a later time. */
void pc_lru_update_time(struct pc_lru *lru, struct pc_lru_node *node, uint64_t time);

/* Checks the order and the links, and that `lru` has `node_count` nodes. */
bool pc_lru_is_valid(const struct pc_lru *lru, size_t node_count);

#endif
