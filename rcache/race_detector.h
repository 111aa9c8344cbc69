/*
 * A program that is built with ThreadSanitizer cannot see the atomic accesses in this library.
 * These calls tell it of the ordering that those provide. In other programs, each costs one branch.
 */
#ifndef RCACHE_RACE_DETECTOR_H
#define RCACHE_RACE_DETECTOR_H

/* ThreadSanitizer's runtime defines these. */
[[gnu::weak]] void __tsan_acquire(void *address);
[[gnu::weak]] void __tsan_release(void *address);

/* If the library itself is instrumented, annotations could only hide its own races. */
#ifdef __SANITIZE_THREAD__
constexpr bool PC_NEEDS_ANNOTATIONS = false;
#else
constexpr bool PC_NEEDS_ANNOTATIONS = true;
#endif

static inline void pc_annotate_acquire(void *address)
{
    if (PC_NEEDS_ANNOTATIONS && __builtin_expect(!!__tsan_acquire, 0))
        __tsan_acquire(address);
}

static inline void pc_annotate_release(void *address)
{
    if (PC_NEEDS_ANNOTATIONS && __builtin_expect(!!__tsan_release, 0))
        __tsan_release(address);
}

#endif
