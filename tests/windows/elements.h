/*
 * MPI's predefined datatypes and operations, with a reference implementation of the operations
 * that uses neither pincache nor Open MPI. No function requires an aligned address.
 */
#ifndef TESTS_WINDOWS_ELEMENTS_H
#define TESTS_WINDOWS_ELEMENTS_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

/* The operations before OP_REPLACE are commutative. */
enum operation : uint8_t {
    OP_SUM,
    OP_PROD,
    OP_MAX,
    OP_MIN,
    OP_LAND,
    OP_LOR,
    OP_LXOR,
    OP_BAND,
    OP_BOR,
    OP_BXOR,
    OP_MAXLOC,
    OP_MINLOC,
    OP_REPLACE,
    OP_NO_OP,
    OPERATION_COUNT
};

struct operation_info {
    MPI_Op handle;
    const char *name;
};

extern const struct operation_info operations[OPERATION_COUNT];

/* The C representation that one or more datatypes share. */
struct representation {
    int extent;
    int value_size;
    int index_offset, index_size; /* the second member of a pair type; otherwise 0 */
    /* Writes a value for which any order of a few sums or products gives the same result. */
    void (*generate)(void *element, uint64_t *random);
    void (*reduce)(enum operation operation, const void *operand, void *element);
    /* Gives equal values equal bytes: clears a long double's padding, and the sign of zero. */
    void (*normalize)(void *element);
};

struct element_type {
    MPI_Datatype datatype;
    const char *name;
    const struct representation *representation;
    unsigned operation_mask; /* bit N is set if MPI defines the commutative operation N */
};

extern const struct element_type element_types[];
extern const int element_type_count;

bool supports_operation(const struct element_type *type, enum operation operation);
bool supports_compare_and_swap(const struct element_type *type);

/* Leaves the padding of a pair type unchanged, because it is not part of the type map. */
void apply_operation(const struct element_type *type, enum operation operation, const void *operand,
                     void *element);

/* Returns `count` random elements with random padding, for free(). */
char *generate_elements(const struct element_type *type, int count, uint64_t *random);

/*
 * Returns the index of the first element that differs in value or in the padding of a pair type,
 * or -1 if none does.
 */
int find_different_element(const struct element_type *type, const char *actual,
                           const char *expected, int count);

#endif
