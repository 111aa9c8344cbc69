/* A seeded generator (SplitMix64), which gives every rank the same sequence for the same state. */
#ifndef TESTS_WINDOWS_RANDOM_H
#define TESTS_WINDOWS_RANDOM_H

#include <stdint.h>

static inline uint64_t get_random_word(uint64_t *state)
{
    uint64_t word = *state += 0x9e3779b97f4a7c15;

    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

/* Returns a number from `min` to `max`, both included. */
static inline int get_random_between(uint64_t *state, int min, int max)
{
    return min + (int)(get_random_word(state) % (uint64_t)(max - min + 1));
}

/* Returns true with a probability of 1 / `denominator`. */
static inline bool is_random_one_in(uint64_t *state, int denominator)
{
    return get_random_between(state, 1, denominator) == 1;
}

#endif
