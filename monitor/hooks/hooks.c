/*
 * The backend that intercepts libc's memory calls, before and after their system calls.
 *
 * install.c has libc.c redirect each system-call instruction, using the architecture's patch.c. A
 * redirected call then runs the architecture's stub.S, and from there syscall_handlers.c.
 */
#include "monitor/backend.h"
#include "monitor/hooks/initial_scan.h"
#include "monitor/hooks/install.h"
#include "monitor/hooks/patch.h"
#include "monitor/hooks/syscall_handlers.h"

static int start_backend(void)
{
    static const struct pc_hook_entry_points entry_points = {pc_hook_enter, pc_hook_brk,
                                                             pc_hook_sbrk};

    pc_hook_init_syscall_bitmap();
    return pc_hooks_install(&entry_points);
}

const struct pc_monitor_backend pc_hooks_backend = {
    .mask = PINCACHE_MONITOR_HOOKS,
    .inactive_reason = "libc's memory calls do not all reach the hooks: another library has "
                       "replaced them, or this libc's code has an unknown form",
    .start_backend = start_backend,
    .retest_backend = pc_hooks_test,
    .record_mappings = pc_scan_existing_mappings,
    .reset_after_fork = pc_hooks_reset_after_fork,
};
