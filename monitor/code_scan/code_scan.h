/*
 * Decides whether anything in this process can change mappings without passing the hooks, which is
 * called a *bypass*. In case of doubt it reports one.
 *
 * pc_code_scan_start() examines the code that is already mapped. All later code is mapped by a call
 * that passes the hooks, since they cover the dynamic loader too, and is examined before that call
 * returns. A bypass is thus reported before its code can run. It is never withdrawn, and a forked
 * child inherits it.
 */
#ifndef MONITOR_CODE_SCAN_CODE_SCAN_H
#define MONITOR_CODE_SCAN_CODE_SCAN_H

#include "util/process.h"

enum pc_bypass : unsigned {
    /* An object has a system-call instruction whose number may be that of a memory call. */
    PC_BYPASS_INSTRUCTION = 1,
    /* Memory other than a stack or an ELF file's code is executable, as with a JIT compiler. */
    PC_BYPASS_GENERATED_CODE = 2,
    /* Code other than the BTL can create an io_uring, and so submit IORING_OP_MADVISE. */
    PC_BYPASS_IO_URING = 4,
    /* Some code could not be read, or the dynamic loader could not be patched. */
    PC_BYPASS_UNKNOWN = 8,
};

/*
 * Examines the existing mappings, and returns pc_code_scan_get_bypasses(). Call it with the startup
 * mutex held, after pc_libc_patch() has succeeded and before anything is cached. It allocates and
 * reads files. Calls after the first, also in a forked child, only return the result.
 */
unsigned pc_code_scan_start(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * For the hook, after each mmap, mprotect, pkey_mprotect, shmat and io_uring_setup, and before it
 * returns `result` to the program. That includes calls before pc_code_scan_start(), and calls in a
 * forked child that has not used a cache. Any other `number` is ignored.
 *
 * Returns nonzero if the call has added code or an io_uring, and the process has a bypass. Before
 * the hook returns, the caller must then stop hits on all regions that only the hooks cover.
 *
 * It takes no lock, does not allocate, preserves errno and is async-signal-safe. It reads the file
 * of an executable mapping, so the caller should not hold the process lock.
 */
unsigned pc_code_scan_check_syscall(long number, const long arguments[6], long result);

/* Returns the pc_bypass bits found so far. It is one atomic load, and needs no lock. */
unsigned pc_code_scan_get_bypasses(void);

/*
 * Returns a clause for messages about the first bypass, such as "the process uses io_uring, which
 * can run madvise", or "" if there is none. The string is never freed or changed.
 */
const char *pc_code_scan_describe_bypass(void);

#endif
