/*
 * Installs the hooks, and tracks whether they work. They are never removed, because another library
 * that patches libc may have saved the patched bytes and may restore them later.
 */
#ifndef MONITOR_HOOKS_INSTALL_H
#define MONITOR_HOOKS_INSTALL_H

#include "monitor/hooks/libc.h"

/* Returns 0, or a negative errno with an error message. `entry_points` must stay valid. */
[[nodiscard]] int pc_hooks_install(const struct pc_hook_entry_points *entry_points)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Suspends the hooks because another library is about to write to libc's code. If it `has_finished`
 * writing, this patches libc again and requests a test.
 */
void pc_hooks_handle_foreign_patch(bool has_finished);

/* Makes the backend active if every hooked function reaches its hook. */
void pc_hooks_test(void) PC_EXCLUDES(PC_PROCESS_LOCK);

void pc_hooks_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
