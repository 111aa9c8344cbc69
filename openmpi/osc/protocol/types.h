/* The element types, reductions and memory layouts that one-sided operations use. */
#ifndef OPENMPI_OSC_PROTOCOL_TYPES_H
#define OPENMPI_OSC_PROTOCOL_TYPES_H

#include <stddef.h>
#include <stdint.h>

/* Bytes, characters and logical values are integers of their size. */
enum pc_osc_type : uint8_t {
    PC_OSC_INT8,
    PC_OSC_INT16,
    PC_OSC_INT32,
    PC_OSC_INT64,
    PC_OSC_UINT8,
    PC_OSC_UINT16,
    PC_OSC_UINT32,
    PC_OSC_UINT64,
    PC_OSC_FLOAT,
    PC_OSC_DOUBLE,
    PC_OSC_LONG_DOUBLE,
    PC_OSC_FLOAT128,
    PC_OSC_FLOAT_COMPLEX,
    PC_OSC_DOUBLE_COMPLEX,
    PC_OSC_LONG_DOUBLE_COMPLEX,
    PC_OSC_FLOAT128_COMPLEX,

    /* Pairs of a value and an index, laid out as a C struct. Their size excludes the padding. */
    PC_OSC_SHORT_INT,
    PC_OSC_INT_INT,
    PC_OSC_LONG_INT,
    PC_OSC_FLOAT_INT,
    PC_OSC_DOUBLE_INT,
    PC_OSC_LONG_DOUBLE_INT,
    PC_OSC_FLOAT_FLOAT,
    PC_OSC_DOUBLE_DOUBLE,
    PC_OSC_TYPE_COUNT
};

enum pc_osc_reduction : uint8_t {
    PC_OSC_NO_OP,
    PC_OSC_REPLACE,
    PC_OSC_SUM,
    PC_OSC_PROD,
    PC_OSC_MAX,
    PC_OSC_MIN,
    PC_OSC_LAND,
    PC_OSC_LOR,
    PC_OSC_LXOR,
    PC_OSC_BAND,
    PC_OSC_BOR,
    PC_OSC_BXOR,
    PC_OSC_MAXLOC,
    PC_OSC_MINLOC,
    PC_OSC_REDUCTION_COUNT
};

/* `count` blocks of `length` bytes, of which block i starts at `offset + i * stride`. */
struct pc_osc_run {
    int64_t offset;
    uint64_t length; /* above 0 */
    uint64_t count;  /* above 0 */
    int64_t stride;  /* may be negative; ignored if `count` is 1 */
};

/*
 * A flattened datatype: the data bytes of one item, in the order of its type map, without padding.
 *
 * In an accumulate call, each block of the target's layout must hold whole elements. The exception
 * is PC_OSC_SHORT_INT, whose inner padding splits each element over two blocks.
 */
struct pc_osc_layout {
    const struct pc_osc_run *runs;
    size_t run_count;
    uint64_t size;  /* the sum of `length * count` over the runs */
    int64_t extent; /* the distance from one item to the next */

    /* The offset of the lowest data byte, and the offset just past the highest one. */
    int64_t lower_bound, upper_bound;
};

#endif
