#include "tests/windows/layouts.h"

#include "tests/mpi/harness.h"
#include "tests/windows/random.h"

#include <stdlib.h>
#include <sys/param.h>

enum constructor : uint8_t {
    CONTIGUOUS,
    VECTOR,
    HVECTOR,
    INDEXED,
    HINDEXED,
    INDEXED_BLOCK,
    HINDEXED_BLOCK,
    SUBARRAY,
    RESIZED,
    DUPLICATE,
    STRUCT,
    CONSTRUCTOR_COUNT
};

/* A datatype under construction. Its bounds are in elements. */
struct node {
    struct layout layout;
    int lower_bound, extent;
};

/* Appends `count` consecutive copies of `child`, the first at `displacement` elements. */
static void append_copies(struct layout *layout, const struct node *child, int displacement,
                          int count)
{
    int total = layout->element_count + count * child->layout.element_count;

    if (total > layout->capacity) {
        int *indices = realloc(layout->indices, 2 * sizeof(int) * total);

        EXPECT(indices);
        layout->indices = indices;
        layout->capacity = 2 * total;
    }
    for (int copy = 0; copy < count; copy++) {
        for (int i = 0; i < child->layout.element_count; i++) {
            int index = displacement + copy * child->extent + child->layout.indices[i];

            layout->indices[layout->element_count++] = index;
            layout->begin = MIN(layout->begin, index);
            layout->end = MAX(layout->end, index + 1);
        }
    }
}

static struct node create_leaf(const struct element_type *type)
{
    return (struct node){.layout = create_contiguous_layout(type, 1), .extent = 1};
}

/* The stride may be negative. */
static void build_vector(struct layout *layout, const struct node *child, bool has_byte_stride,
                         int block_count, int block_length, MPI_Aint child_bytes, uint64_t *random)
{
    int stride = block_length + get_random_between(random, 0, 2);

    /* Open MPI's vector constructors take a stride of -1 byte to mean "contiguous". */
    if (is_random_one_in(random, 6) && stride * child_bytes != 1)
        stride = -stride;
    for (int block = 0; block < block_count; block++)
        append_copies(layout, child, block * stride * child->extent, block_length);
    if (has_byte_stride)
        MPI_Type_create_hvector(block_count, block_length, stride * child_bytes,
                                child->layout.datatype, &layout->datatype);
    else
        MPI_Type_vector(block_count, block_length, stride, child->layout.datatype,
                        &layout->datatype);
}

/* Divides `copy_count` copies into blocks, which may be empty, adjacent or in descending order. */
static void build_indexed(struct layout *layout, const struct node *child,
                          enum constructor constructor, int copy_count, MPI_Aint child_bytes,
                          uint64_t *random)
{
    bool has_equal_lengths = constructor == INDEXED_BLOCK || constructor == HINDEXED_BLOCK;
    bool is_descending = is_random_one_in(random, 4);
    int max_length = get_random_between(random, 1, is_random_one_in(random, 2) ? 3 : copy_count);
    int *lengths = allocate_buffer(2 * copy_count * sizeof(int));
    int *displacements = allocate_buffer(2 * copy_count * sizeof(int));
    MPI_Aint *byte_displacements = allocate_buffer(2 * copy_count * sizeof(MPI_Aint));
    MPI_Datatype child_type = child->layout.datatype;
    int block_count = 0;

    while (has_equal_lengths && copy_count % max_length != 0)
        max_length--;
    for (int position = 0; copy_count > 0; block_count++) {
        int length = get_random_between(random, block_count % 2 == 0, max_length);

        length = has_equal_lengths ? max_length : MIN(length, copy_count);
        position += get_random_between(random, 0, 2);
        lengths[block_count] = length;
        displacements[block_count] = is_descending ? -position - length : position;
        byte_displacements[block_count] = displacements[block_count] * child_bytes;
        append_copies(layout, child, displacements[block_count] * child->extent, length);
        position += length;
        copy_count -= length;
    }
    if (constructor == INDEXED)
        MPI_Type_indexed(block_count, lengths, displacements, child_type, &layout->datatype);
    else if (constructor == HINDEXED)
        MPI_Type_create_hindexed(block_count, lengths, byte_displacements, child_type,
                                 &layout->datatype);
    else if (constructor == INDEXED_BLOCK)
        MPI_Type_create_indexed_block(block_count, max_length, displacements, child_type,
                                      &layout->datatype);
    else
        MPI_Type_create_hindexed_block(block_count, max_length, byte_displacements, child_type,
                                       &layout->datatype);
    free(lengths);
    free(displacements);
    free(byte_displacements);
}

static void build_subarray(struct layout *layout, const struct node *child, int row_count,
                           int row_length, uint64_t *random)
{
    int first_row = get_random_between(random, 0, 1);
    int first_column = get_random_between(random, 0, 2);
    int stride = first_column + row_length + get_random_between(random, 0, 1);
    int order = is_random_one_in(random, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int outer = order == MPI_ORDER_FORTRAN, inner = !outer, sizes[2], subsizes[2], starts[2];

    sizes[outer] = first_row + row_count, sizes[inner] = stride;
    subsizes[outer] = row_count, subsizes[inner] = row_length;
    starts[outer] = first_row, starts[inner] = first_column;
    for (int row = first_row; row < first_row + row_count; row++)
        append_copies(layout, child, (row * stride + first_column) * child->extent, row_length);
    MPI_Type_create_subarray(2, sizes, subsizes, starts, order, child->layout.datatype,
                             &layout->datatype);
}

/* `copy_count` - 1 copies of `child`, followed by one element that is below them in memory. */
static void build_struct(struct layout *layout, const struct element_type *type,
                         const struct node *child, int copy_count)
{
    struct node leaf = create_leaf(type);
    int displacement = 2 - child->lower_bound;

    append_copies(layout, child, displacement, copy_count - 1);
    append_copies(layout, &leaf, 0, 1);
    MPI_Type_create_struct(
        2, (int[]){copy_count - 1, 1}, (MPI_Aint[]){displacement * type->representation->extent, 0},
        (MPI_Datatype[]){child->layout.datatype, type->datatype}, &layout->datatype);
    free_layout(&leaf.layout);
}

/*
 * Sets the bounds of `node`. If MPI's bounds do not contain all elements, as in a struct with a
 * resized member, it resizes the datatype so that consecutive copies do not overlap.
 */
static void set_bounds(struct node *node, int element_extent)
{
    struct layout *layout = &node->layout;
    MPI_Aint lower_bound, extent;

    MPI_Type_get_extent(layout->datatype, &lower_bound, &extent);
    node->lower_bound = (int)(lower_bound / element_extent);
    node->extent = (int)(extent / element_extent);
    bool is_valid = lower_bound % element_extent == 0 && extent % element_extent == 0;
    for (int i = 0; i < layout->element_count; i++)
        is_valid &= layout->indices[i] >= node->lower_bound &&
                    layout->indices[i] < node->lower_bound + node->extent;
    if (is_valid)
        return;

    MPI_Datatype unbounded_type = layout->datatype;
    node->lower_bound = layout->begin;
    node->extent = layout->end - layout->begin;
    MPI_Type_create_resized(unbounded_type, node->lower_bound * element_extent,
                            node->extent * element_extent, &layout->datatype);
    MPI_Type_free(&unbounded_type);
}

/* Applies a random constructor to at most `max_copies` copies of `child`, and frees `child`. */
static struct node wrap_node(const struct element_type *type, struct node child, int max_copies,
                             uint64_t *random)
{
    enum constructor constructor = get_random_between(random, 0, CONSTRUCTOR_COUNT - 1);
    int element_extent = type->representation->extent;
    int block_length = get_random_between(
        random, 1, is_random_one_in(random, 2) ? MIN(max_copies, 3) : max_copies);
    int block_count = get_random_between(random, 1, max_copies / block_length);
    MPI_Aint child_bytes = child.extent * element_extent;
    struct node node = {.layout = {.count = 1, .is_derived = true, .end = 1}};
    struct layout *layout = &node.layout;

    if (constructor == CONTIGUOUS) {
        append_copies(layout, &child, 0, block_length);
        MPI_Type_contiguous(block_length, child.layout.datatype, &layout->datatype);
    } else if (constructor == VECTOR || constructor == HVECTOR) {
        build_vector(layout, &child, constructor == HVECTOR, block_count, block_length, child_bytes,
                     random);
    } else if (constructor == SUBARRAY) {
        build_subarray(layout, &child, block_count, block_length, random);
    } else if (constructor == STRUCT) {
        build_struct(layout, type, &child, block_length);
    } else if (constructor == RESIZED) {
        append_copies(layout, &child, 0, 1);
        MPI_Type_create_resized(child.layout.datatype, (child.lower_bound - 1) * element_extent,
                                child_bytes + 2 * element_extent, &layout->datatype);
    } else if (constructor == DUPLICATE) {
        append_copies(layout, &child, 0, 1);
        MPI_Type_dup(child.layout.datatype, &layout->datatype);
    } else {
        build_indexed(layout, &child, constructor, block_count * block_length, child_bytes, random);
    }
    set_bounds(&node, element_extent);
    free_layout(&child.layout);
    return node;
}

struct layout create_contiguous_layout(const struct element_type *type, int element_count)
{
    struct layout layout = {.datatype = type->datatype,
                            .count = element_count,
                            .element_count = element_count,
                            .indices = allocate_buffer(element_count * sizeof(int)),
                            .end = MAX(element_count, 1)};

    for (int i = 0; i < element_count; i++)
        layout.indices[i] = i;
    return layout;
}

struct layout create_random_layout(const struct element_type *type, int max_count, uint64_t *random)
{
    struct node node = create_leaf(type);

    for (int depth = get_random_between(random, 0, 3); depth > 0; depth--) {
        int max_copies = max_count / node.layout.element_count;

        node = wrap_node(type, node, depth > 1 ? MIN(max_copies, 6) : max_copies, random);
    }

    struct layout layout = {
        .datatype = node.layout.datatype, .is_derived = node.layout.is_derived, .end = 1};
    layout.count = get_random_between(random, 1, max_count / node.layout.element_count);
    append_copies(&layout, &node, 0, layout.count);
    free(node.layout.indices);
    if (layout.is_derived)
        MPI_Type_commit(&layout.datatype);
    return layout;
}

struct layout create_matching_layout(const struct element_type *type, const struct layout *other,
                                     uint64_t *random)
{
    struct layout layout = {.count = 1, .is_derived = true, .end = 1};
    int count = other->element_count, extent = type->representation->extent;

    if (count == 0 || is_random_one_in(random, 2))
        return create_contiguous_layout(type, count);

    struct node leaf = create_leaf(type);
    if (is_random_one_in(random, 2)) {
        build_indexed(&layout, &leaf, get_random_between(random, INDEXED, HINDEXED_BLOCK), count,
                      extent, random);
    } else {
        int block_length = get_random_between(random, 1, count);

        while (count % block_length != 0)
            block_length--;
        build_vector(&layout, &leaf, false, count / block_length, block_length, extent, random);
    }
    free_layout(&leaf.layout);
    MPI_Type_commit(&layout.datatype);
    return layout;
}

void free_layout(struct layout *layout)
{
    if (layout->is_derived)
        MPI_Type_free(&layout->datatype);
    layout->is_derived = false;
    free(layout->indices);
    layout->indices = nullptr;
}
