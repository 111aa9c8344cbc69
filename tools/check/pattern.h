/* Test data that differs for each rank, transfer and offset, so that misplaced data is detected. */
#ifndef TOOLS_CHECK_PATTERN_H
#define TOOLS_CHECK_PATTERN_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t make_seed(int rank, unsigned sequence_number)
{
    return (uint64_t)rank << 32 | sequence_number;
}

void write_pattern(void *buffer, size_t size, uint64_t seed);

/* Returns the offset of the first byte that differs from the pattern, or `size` if none does. */
size_t find_mismatch(const void *buffer, size_t size, uint64_t seed);

#endif
