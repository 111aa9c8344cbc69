/* Random derived datatypes, each with a type map that is computed without MPI. */
#ifndef TESTS_WINDOWS_LAYOUTS_H
#define TESTS_WINDOWS_LAYOUTS_H

#include "tests/windows/elements.h"

/* The count and datatype arguments of one buffer. No element occurs twice in it. */
struct layout {
    MPI_Datatype datatype;
    int count;
    bool is_derived;
    int element_count;
    int *indices;   /* the type map, in elements from the buffer's address; may be negative */
    int capacity;   /* of `indices`, while the layout is built */
    int begin, end; /* [begin, end) contains 0 and all indices */
};

struct layout create_contiguous_layout(const struct element_type *type, int element_count);

/* Returns a layout of 1 to `max_count` elements, from up to three nested type constructors. */
struct layout create_random_layout(const struct element_type *type, int max_count,
                                   uint64_t *random);

/* Returns a random layout that has the same type signature as `other`. */
struct layout create_matching_layout(const struct element_type *type, const struct layout *other,
                                     uint64_t *random);

/* Frees the datatype and the type map. The other fields stay valid. */
void free_layout(struct layout *layout);

#endif
