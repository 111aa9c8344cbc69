#include "tools/check/pattern.h"

#include <string.h>
#include <sys/param.h>

static uint64_t compute_word(uint64_t seed, size_t offset)
{
    constexpr uint64_t ODD_MULTIPLIER = 0x9e37'79b9'7f4a'7c15;
    uint64_t word = (seed + 1) * ODD_MULTIPLIER + offset;

    word = (word ^ word >> 32) * ODD_MULTIPLIER;
    return word ^ word >> 32;
}

void write_pattern(void *buffer, size_t size, uint64_t seed)
{
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        uint64_t word = compute_word(seed, offset);

        memcpy((char *)buffer + offset, &word, MIN(sizeof(word), size - offset));
    }
}

size_t find_mismatch(const void *buffer, size_t size, uint64_t seed)
{
    const unsigned char *bytes = buffer;

    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        uint64_t word = compute_word(seed, offset);

        for (size_t i = 0; i < MIN(sizeof(word), size - offset); i++)
            if (bytes[offset + i] != ((unsigned char *)&word)[i])
                return offset + i;
    }
    return size;
}
