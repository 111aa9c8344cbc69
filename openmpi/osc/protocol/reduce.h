/* The predefined reductions, as loops that need no MPI call and accept any alignment. */
#ifndef OPENMPI_OSC_PROTOCOL_REDUCE_H
#define OPENMPI_OSC_PROTOCOL_REDUCE_H

#include "openmpi/osc/protocol/types.h"

/*
 * Combines packed `operand` elements into `count` blocks of `length` bytes, which start at `target`
 * and are `stride` bytes apart. Each block holds packed elements.
 */
typedef void pc_osc_reduce_function(char *restrict target, const char *restrict operand,
                                    size_t length, size_t count, ptrdiff_t stride);

extern const struct pc_osc_type_info {
    size_t size;
    pc_osc_reduce_function *reductions[PC_OSC_REDUCTION_COUNT];
} PC_OSC_TYPES[PC_OSC_TYPE_COUNT];

/* Returns the number of data bytes of an element. */
static inline size_t pc_osc_get_type_size(enum pc_osc_type type)
{
    return PC_OSC_TYPES[type].size;
}

/* Returns nullptr for PC_OSC_NO_OP, PC_OSC_REPLACE and reductions that `type` does not have. */
static inline pc_osc_reduce_function *pc_osc_find_reduction(enum pc_osc_type type,
                                                            enum pc_osc_reduction reduction)
{
    return PC_OSC_TYPES[type].reductions[reduction];
}

#endif
