#ifndef UTIL_CLOCK_H
#define UTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

/* CLOCK_MONOTONIC, in nanoseconds. */
static inline uint64_t pc_get_time_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1'000'000'000 + (uint64_t)time.tv_nsec;
}

/*
 * Reads the processor's constant-rate counter, which is several times faster than pc_get_time_ns().
 * Only differences are meaningful, and pc_convert_ticks_to_ns() gives their duration.
 */
static inline uint64_t pc_get_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;

    __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return pc_get_time_ns();
#endif
}

/* Returns 0 if the thread has moved to a processor whose counter is behind. */
static inline uint64_t pc_get_ticks_since(uint64_t start_ticks)
{
    uint64_t now = pc_get_ticks();

    return now > start_ticks ? now - start_ticks : 0;
}

/* One instant on both clocks. */
struct pc_tick_origin {
    uint64_t time_ns, ticks;
};

static inline struct pc_tick_origin pc_get_tick_origin(void)
{
    uint64_t time_ns = pc_get_time_ns();

    return (struct pc_tick_origin){time_ns, pc_get_ticks()};
}

/* Uses the counter's average rate since `origin`, which must precede the measured intervals. */
static inline uint64_t pc_convert_ticks_to_ns(uint64_t ticks, struct pc_tick_origin origin)
{
    double elapsed_ticks = (double)pc_get_ticks_since(origin.ticks);
    double elapsed_ns = (double)(pc_get_time_ns() - origin.time_ns);

    return elapsed_ticks > 0 ? (uint64_t)((double)ticks * elapsed_ns / elapsed_ticks) : 0;
}

#endif
