/* Patches the memory functions of libc and its dynamic loader, and tests that they reach the hooks.
 */
#ifndef MONITOR_HOOKS_LIBC_H
#define MONITOR_HOOKS_LIBC_H

#include "util/process.h"
#include "util/range.h"

/* Wraps another library's replacement of brk or sbrk, which it receives as `foreign_function`. */
typedef long pc_chain_hook(long argument, long (*foreign_function)(long));

/* The code that patched functions jump to. */
struct pc_hook_entry_points {
    void (*syscall_hook)(void);
    pc_chain_hook *brk_hook, *sbrk_hook;
};

/*
 * Patches each site that is not patched, so a second call repairs overwritten hooks. The bitmap
 * pc_hooked_syscalls must be set. Returns 0,
 * -EOPNOTSUPP for an unsupported architecture or libc, or another negative errno.
 */
[[nodiscard]] int pc_libc_patch(const struct pc_hook_entry_points *entry_points)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns whether [start, end) overlaps the part of libc's code that has the patched functions. */
bool pc_libc_overlaps_range(uintptr_t start, uintptr_t end);

/*
 * Returns whether all of `range` is code whose memory calls pass the hooks: libc's, the dynamic
 * loader's, or stubs. It needs no lock.
 */
bool pc_libc_is_hooked_code(struct pc_range range);

/* Returns whether the dynamic loader's own mmap, mprotect and munmap pass the hooks. */
bool pc_libc_has_patched_loader(void);

/*
 * Calls each function with invalid arguments, and returns whether all calls reached the hooks.
 * Other libraries' hooks run too.
 */
bool pc_libc_test_hooks(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/* For the hook: returns whether this call is such a test, and if so records that it has passed. */
bool pc_libc_intercept_test_call(long number, const long arguments[6]);

#endif
