#include "rcache/index.h"

#include <string.h>
#include <sys/param.h>

constexpr unsigned MIN_PAGE_SHIFT = 12;

/* A search that would read more buckets than this flushes the whole insert buffer instead. */
constexpr uintptr_t MAX_BUCKETS_PER_SEARCH = 24;

/* Returns log2 of the largest length in `size_class`. Nodes are hashed by start >> this value. */
static unsigned get_class_shift(unsigned size_class)
{
    return MIN_PAGE_SHIFT + 2 * size_class;
}

static struct pc_index_bucket *get_bucket(const struct pc_index *index, uintptr_t granule)
{
    return &index->buckets[granule * PC_HASH_MULTIPLIER >> (64 - index->bucket_bits)];
}

static struct pc_index_bucket *get_node_bucket(const struct pc_index *index,
                                               const struct pc_index_node *node)
{
    return get_bucket(index, node->range.start >> get_class_shift(node->size_class));
}

void pc_index_reset(struct pc_index *index)
{
    if (index->buckets)
        memset(index->buckets, 0, sizeof(*index->buckets) << index->bucket_bits);
    *index = (struct pc_index){.buckets = index->buckets, .bucket_bits = index->bucket_bits};
}

struct pc_index_bucket *pc_index_replace_buckets(struct pc_index *index,
                                                 struct pc_index_bucket *buckets, unsigned bits)
{
    struct pc_index_bucket *old_buckets = index->buckets;
    struct pc_index_node *node;

    index->buckets = buckets;
    /* Pairs with pc_index_reset() in a child forked now, which must not overrun the old array. */
    __atomic_store_n(&index->bucket_bits, bits, __ATOMIC_RELEASE);
    LIST_FOREACH (node, &index->buffered_nodes, buffer_link)
        SLIST_INSERT_HEAD(get_node_bucket(index, node), node, bucket_link);
    return old_buckets;
}

void pc_index_insert(struct pc_index *index, struct pc_index_node *node)
{
    struct pc_range range = node->range, bounds = index->class_mask ? index->buffer_bounds : range;
    uint64_t extra_pages = (range.end - range.start - 1) >> MIN_PAGE_SHIFT;

    node->is_buffered = true;
    node->size_class = (unsigned)(64 - __builtin_clzg(extra_pages << 1 | 1)) / 2;
    struct pc_index_bucket *bucket = get_node_bucket(index, node);
    SLIST_INSERT_HEAD(bucket, node, bucket_link);
    LIST_INSERT_HEAD(&index->buffered_nodes, node, buffer_link);
    index->buffer_bounds =
        (struct pc_range){MIN(bounds.start, range.start), MAX(bounds.end, range.end)};
    index->class_counts[node->size_class]++;
    index->class_mask |= 1U << node->size_class;
    index->node_count++;
    index->total_bytes += range.end - range.start;
}

static void remove_from_buffer(struct pc_index *index, struct pc_index_node *node)
{
    struct pc_index_bucket *bucket = get_node_bucket(index, node);

    SLIST_REMOVE(bucket, node, pc_index_node, bucket_link);
    LIST_REMOVE(node, buffer_link);
    if (!--index->class_counts[node->size_class])
        index->class_mask &= ~(1U << node->size_class);
    node->is_buffered = false;
}

void pc_index_remove(struct pc_index *index, struct pc_index_node *node)
{
    if (node->is_buffered)
        remove_from_buffer(index, node);
    else
        pc_tree_remove(&index->tree, &node->tree_node);
    index->node_count--;
    index->total_bytes -= node->range.end - node->range.start;
}

static void move_to_tree(struct pc_index *index, struct pc_index_node *node)
{
    remove_from_buffer(index, node);
    pc_tree_insert(&index->tree, &node->tree_node);
}

static bool overlaps_range(struct pc_range first, struct pc_range second)
{
    return (first.start < second.end) & (first.end > second.start);
}

/* Moves every buffered node to the tree, except those in `range` that `filter` keeps out. */
static void flush_all_nodes(struct pc_index *index, struct pc_range range, pc_index_filter *filter,
                            void *context)
{
    for (struct pc_index_node *node = LIST_FIRST(&index->buffered_nodes), *next; node;
         node = next) {
        next = LIST_NEXT(node, buffer_link);
        if (!filter || !overlaps_range(node->range, range) || !filter(node, context))
            move_to_tree(index, node);
    }
}

/* For each size class, reads the buckets of the granules in which an overlapping node can start. */
static void flush_range(struct pc_index *index, struct pc_range range, pc_index_filter *filter,
                        void *context)
{
    uintptr_t buckets_left = MAX_BUCKETS_PER_SEARCH;

    for (uint32_t classes = index->class_mask; classes; classes &= classes - 1) {
        unsigned shift = get_class_shift((unsigned)__builtin_ctzg(classes));
        uintptr_t max_distance = ((uintptr_t)1 << shift) - ((uintptr_t)1 << MIN_PAGE_SHIFT);
        uintptr_t granule = (range.start - MIN(range.start, max_distance)) >> shift;
        uintptr_t last_granule = (range.end - 1) >> shift;

        if (last_granule - granule >= buckets_left) {
            flush_all_nodes(index, range, filter, context);
            return;
        }
        for (; granule <= last_granule; granule++, buckets_left--) {
            for (struct pc_index_node *node = SLIST_FIRST(get_bucket(index, granule)), *next; node;
                 node = next) {
                next = SLIST_NEXT(node, bucket_link);
                if (overlaps_range(node->range, range) && !(filter && filter(node, context)))
                    move_to_tree(index, node);
            }
        }
    }
}

struct pc_index_node *pc_index_find_first(struct pc_index *index, struct pc_range range,
                                          pc_index_filter *filter, void *context)
{
    if (overlaps_range(index->buffer_bounds, range))
        flush_range(index, range, filter, context);
    return index->tree.root
               ? (struct pc_index_node *)pc_tree_find_first(&index->tree, range.start, range.end)
               : nullptr;
}

#ifndef NDEBUG
static bool buffered_node_is_valid(const struct pc_index *index, const struct pc_index_node *node)
{
    const struct pc_index_node *other = SLIST_FIRST(get_node_bucket(index, node));

    while (other && other != node)
        other = SLIST_NEXT(other, bucket_link);
    return other && (index->class_mask >> node->size_class & 1) &&
           node->range.start >= index->buffer_bounds.start &&
           node->range.end <= index->buffer_bounds.end;
}

const struct pc_index_node *pc_index_get_next_node(const struct pc_index *index,
                                                   const struct pc_index_node *node)
{
    if (node && !node->is_buffered)
        return pc_index_find_next(node, (struct pc_range){0, UINTPTR_MAX});
    node = node ? LIST_NEXT(node, buffer_link) : LIST_FIRST(&index->buffered_nodes);
    return node ? node : (struct pc_index_node *)pc_tree_find_first(&index->tree, 0, UINTPTR_MAX);
}

bool pc_index_is_valid(const struct pc_index *index)
{
    const struct pc_index_node *node = nullptr;
    size_t node_count = 0, total_bytes = 0;

    while ((node = pc_index_get_next_node(index, node))) {
        if (node->is_buffered && !buffered_node_is_valid(index, node))
            return false;
        node_count++;
        total_bytes += node->range.end - node->range.start;
    }
    return node_count == index->node_count && total_bytes == index->total_bytes &&
           pc_tree_is_valid(&index->tree);
}
#endif
