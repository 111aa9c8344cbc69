#include "monitor/hooks/install.h"

#include "monitor/backend.h"
#include "monitor/code_scan/code_scan.h"
#include "monitor/coverage.h"
#include "monitor/hooks/initial_scan.h"
#include "monitor/lock.h"
#include "monitor/subscribers.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"

#include <pincache/error.h>

#include <errno.h>
#include <string.h>

static struct {
    const struct pc_hook_entry_points *entry_points; /* nullptr before the first install */
    bool has_scanned;      /* the VMA map has the mappings that predate the hooks */
    bool is_libc_writable; /* another library is writing to libc's code */
    unsigned foreign_patch_count;
} hooks PC_GUARDED_BY(PC_PROCESS_LOCK);

void pc_hooks_test(void)
{
    pc_monitor_acquire_lock();
    unsigned foreign_patch_count = hooks.foreign_patch_count;
    bool is_testable = hooks.has_scanned && !hooks.is_libc_writable &&
                       !(pc_active_backends & PINCACHE_MONITOR_HOOKS);
    pc_monitor_release_lock();

    if (!is_testable || !pc_libc_test_hooks())
        return;
    pc_monitor_acquire_lock();
    if (hooks.foreign_patch_count == foreign_patch_count) {
        pc_active_backends |= PINCACHE_MONITOR_HOOKS;
        pc_status_clear_bits(PC_STATUS_HOOKS_SUSPENDED);
    }
    pc_monitor_release_lock();
}

/* While the hooks are inactive, any memory that is not watched can be replaced unnoticed. */
static void invalidate_unwatched_memory(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range remaining = PC_ALL_ADDRESSES;

    pc_coverage_review_regions();
    for (const struct pc_vma *vma; (vma = pc_vma_find(remaining, 0));) {
        remaining.start = vma->node.end;
        if (!(vma->flags & PC_VMA_WATCHED))
            pc_vma_update((struct pc_range){vma->node.start, vma->node.end}, PC_VMA_CLASSIFICATION,
                          0);
    }
}

/* A library that removes its patch restores the bytes that it found, which may predate the hooks.
 */
void pc_hooks_handle_foreign_patch(bool has_finished)
{
    if (pc_lock_is_owner(PC_PROCESS_LOCK))
        return;
    /* This waits without a timeout, because a queued event could not patch libc in time. */
    pc_monitor_acquire_lock();
    hooks.foreign_patch_count++;
    hooks.is_libc_writable = !has_finished;
    if (pc_active_backends & PINCACHE_MONITOR_HOOKS) {
        pc_active_backends &= ~PINCACHE_MONITOR_HOOKS;
        pc_status_set_bits(PC_STATUS_HOOKS_SUSPENDED);
        invalidate_unwatched_memory();
    }
    if (has_finished && pc_libc_patch(hooks.entry_points) == 0)
        pc_status_set_bits(PC_STATUS_RETEST_NEEDED);
    pc_monitor_release_lock();
}

int pc_hooks_install(const struct pc_hook_entry_points *entry_points)
{
    int ret = 0;

    pc_monitor_acquire_lock();
    bool has_scanned = hooks.has_scanned;
    if (!has_scanned) {
        hooks.entry_points = entry_points;
        ret = pc_libc_patch(entry_points);
        invalidate_unwatched_memory();
    }
    pc_monitor_release_lock();
    if (ret == -EOPNOTSUPP)
        return pincache_fail(ret, "the hooks need a dynamically linked glibc on x86-64 or arm64");
    if (ret < 0)
        return pincache_fail(ret,
                             "cannot patch libc (%s): check for an SELinux, seccomp or "
                             "MemoryDenyWriteExecute rule against writable code",
                             strerror(-ret));
    if (has_scanned)
        return 0;

    pc_code_scan_start();
    pc_monitor_acquire_lock();
    pc_scan_existing_mappings();
    if (pc_code_scan_get_bypasses())
        pc_watch_report_bypass(pc_code_scan_describe_bypass());
    hooks.has_scanned = true;
    pc_monitor_release_lock();
    pc_hooks_test();
    return 0;
}

void pc_hooks_reset_after_fork(void)
{
    hooks.has_scanned = hooks.is_libc_writable = false;
}
