/* Compiler attributes, and macros that C23 has no function form for. */
#ifndef UTIL_COMPILER_H
#define UTIL_COMPILER_H

#include <stddef.h>

/* The initial-exec model never allocates, so a memory hook can use such a variable. */
#define PC_THREAD_LOCAL [[gnu::tls_model("initial-exec")]] thread_local

/* Converts a pointer to `member` into a pointer to the `type` that contains it. */
#define PC_CONTAINER_OF(pointer, type, member)                                                     \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

/* Lock contracts, which clang checks with -Wthread-safety. They follow a function's parameters. */
#ifdef __clang__
#define PC_LOCK_ATTRIBUTE(...) __attribute__((__VA_ARGS__))
#else
#define PC_LOCK_ATTRIBUTE(...)
#endif

#define PC_LOCK_TYPE PC_LOCK_ATTRIBUTE(capability("mutex"))
#define PC_GUARDED_BY(lock) PC_LOCK_ATTRIBUTE(guarded_by(lock))
#define PC_REQUIRES(...) PC_LOCK_ATTRIBUTE(requires_capability(__VA_ARGS__))
#define PC_EXCLUDES(...) PC_LOCK_ATTRIBUTE(locks_excluded(__VA_ARGS__))
#define PC_ACQUIRES(...) PC_LOCK_ATTRIBUTE(acquire_capability(__VA_ARGS__))
#define PC_TRY_ACQUIRES(...) PC_LOCK_ATTRIBUTE(try_acquire_capability(__VA_ARGS__))
#define PC_RELEASES(...) PC_LOCK_ATTRIBUTE(release_capability(__VA_ARGS__))
#define PC_ASSERTS_HELD(...) PC_LOCK_ATTRIBUTE(assert_capability(__VA_ARGS__))
#define PC_NO_LOCK_ANALYSIS PC_LOCK_ATTRIBUTE(no_thread_safety_analysis)

#endif
