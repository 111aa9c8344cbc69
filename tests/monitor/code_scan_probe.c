/*
 * A library for LD_PRELOAD that runs the patcher and the code scan without the rest of the monitor,
 * and prints each new result as "code scan: BYPASSES DESCRIPTION".
 */
#include "monitor/code_scan/code_scan.h"
#include "monitor/hooks/libc.h"
#include "monitor/hooks/patch.h"
#include "monitor/hooks/syscall_handlers.h"
#include "monitor/proc_maps.h"
#include "util/raw_syscall.h"

#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

uint64_t pc_hooked_syscalls[PC_SYSCALL_COUNT / 64];
uintptr_t pc_page_size;

/* With no mappings listed, the kernel chooses the address of the stubs. */
int pc_maps_for_each(bool (*)(const struct pc_mapping *, void *), void *)
{
    return 0;
}

bool __real_pc_libc_is_hooked_code(struct pc_range range);
bool __wrap_pc_libc_is_hooked_code(struct pc_range range);

/* Hides the anonymous page in which qemu-aarch64 keeps `mov x8, #SYS_rt_sigreturn; svc #0`. */
bool __wrap_pc_libc_is_hooked_code(struct pc_range range)
{
    return __real_pc_libc_is_hooked_code(range) ||
           (range.end - range.start == pc_page_size &&
            *(const uint64_t *)range.start == 0xd4000001'd2801168);
}

static void print_new_result(unsigned bypasses)
{
    static unsigned printed_bypasses = ~0U;

    if (bypasses != printed_bypasses) {
        printed_bypasses = bypasses;
        dprintf(STDERR_FILENO, "code scan: %u %s\n", bypasses, pc_code_scan_describe_bypass());
    }
}

long pc_hook_syscall(long number, const long arguments[6])
{
    long result = pc_invoke_syscall(number, arguments);
    unsigned bypasses = pc_code_scan_check_syscall(number, arguments, result);

    if (bypasses)
        print_new_result(bypasses);
    return result;
}

long pc_hook_brk(long address, long (*foreign_function)(long))
{
    return foreign_function(address);
}

/* code_scan.sh links this file last, so the constructor of libc.c has run. */
[[gnu::constructor]] static void start_probe(void) PC_NO_LOCK_ANALYSIS
{
    static const struct pc_hook_entry_points entry_points = {pc_hook_enter, pc_hook_brk,
                                                             pc_hook_brk};
    static const int numbers[] = {SYS_mmap,  SYS_munmap,        SYS_mprotect,
                                  SYS_shmat, SYS_pkey_mprotect, SYS_io_uring_setup};

    unsetenv("LD_PRELOAD"); /* a child, such as Open MPI's daemon, is not under test */
    pc_page_size = (uintptr_t)getpagesize();
    for (size_t i = 0; i < countof(numbers); i++)
        pc_hooked_syscalls[numbers[i] / 64] |= UINT64_C(1) << numbers[i] % 64;
    if (pc_libc_patch(&entry_points) < 0)
        abort();
    print_new_result(pc_code_scan_start());
}
