/*
 * The index finds a cache's regions by address. It is an interval tree with an insert buffer.
 *
 * A new node goes into the insert buffer, which is a hash table, and moves to the tree only when a
 * search needs it in address order. A region that is only hit and then evicted therefore never pays
 * for a tree insertion. No function here allocates or locks; the process lock guards the index.
 */
#ifndef RCACHE_INDEX_H
#define RCACHE_INDEX_H

#include "util/compiler.h"
#include "util/range.h"
#include "util/tree.h"

#include <sys/queue.h>

/* 2^64 divided by the golden ratio, for multiplicative hashing. */
constexpr uint64_t PC_HASH_MULTIPLIER = 0x9e3779b97f4a7c15;

/* A node of size class N is at most 4^N times 4 KiB long. */
constexpr unsigned PC_INDEX_CLASS_COUNT = 32;

struct pc_index_node {
    /* `range` overlays the bounds of `tree_node`, so it is valid in both states. */
    union {
        struct pc_tree_node tree_node; /* unless is_buffered */
        struct {                       /* if is_buffered */
            LIST_ENTRY(pc_index_node) buffer_link;
            SLIST_ENTRY(pc_index_node) bucket_link;
            struct pc_range range;
            unsigned size_class;
        };
    };
    bool is_buffered;
};

static_assert(offsetof(struct pc_index_node, range.start) == offsetof(struct pc_tree_node, start));
static_assert(offsetof(struct pc_index_node, range.end) == offsetof(struct pc_tree_node, end));

SLIST_HEAD(pc_index_bucket, pc_index_node);

struct pc_index {
    struct pc_tree tree;
    size_t node_count, total_bytes; /* of the tree and the insert buffer together */

    LIST_HEAD(, pc_index_node) buffered_nodes;
    struct pc_index_bucket *buckets; /* 2^bucket_bits of them, hashed by a node's start */
    unsigned bucket_bits;
    struct pc_range buffer_bounds; /* contains every buffered node */
    uint32_t class_mask;           /* bit N is set if class_counts[N] is not 0 */
    uint32_t class_counts[PC_INDEX_CLASS_COUNT];
};

/* Empties the index without reading any node. Keeps the buckets. */
void pc_index_reset(struct pc_index *index);

/* Switches to a zeroed array of 2^bits buckets, and returns the previous array. */
struct pc_index_bucket *pc_index_replace_buckets(struct pc_index *index,
                                                 struct pc_index_bucket *buckets, unsigned bits);

/* Adds a node whose `range` is set. */
void pc_index_insert(struct pc_index *index, struct pc_index_node *node);
void pc_index_remove(struct pc_index *index, struct pc_index_node *node);

/* Returns true to keep `node` out of the tree. It may remove `node`, and may see a node twice. */
typedef bool pc_index_filter(struct pc_index_node *node, void *context);

/*
 * Returns the first node of the tree that overlaps `range`, or nullptr. Before it searches, it
 * moves the buffered nodes that overlap `range` to the tree, except those for which `filter`
 * returns true. With a null `filter`, the search therefore covers all nodes.
 */
struct pc_index_node *pc_index_find_first(struct pc_index *index, struct pc_range range,
                                          pc_index_filter *filter, void *context);

/* Returns the next node of the tree that overlaps `range`, in order of start, or nullptr. */
static inline struct pc_index_node *pc_index_find_next(const struct pc_index_node *node,
                                                       struct pc_range range)
{
    return (struct pc_index_node *)pc_tree_find_next(&node->tree_node, range.start, range.end);
}

/* For validators: visits every node without changing the index. Start with a null `node`. */
const struct pc_index_node *pc_index_get_next_node(const struct pc_index *index,
                                                   const struct pc_index_node *node);

bool pc_index_is_valid(const struct pc_index *index);

#endif
