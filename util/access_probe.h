/* Testing whether an access to this process's memory would fault, without a signal handler. */
#ifndef UTIL_ACCESS_PROBE_H
#define UTIL_ACCESS_PROBE_H

#include <errno.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Has the kernel access the word at `address` through a futex operation, which fails with EFAULT
 * instead of raising a signal. The write test ORs the word with 0 atomically, so it changes
 * nothing. Both tests make the page resident.
 */
static inline bool pc_is_word_accessible(uintptr_t address, bool is_write)
{
    uintptr_t word = address & ~(uintptr_t)3;
    uint32_t unused_futex = 0;
    long ret = is_write
                   ? syscall(SYS_futex, &unused_futex, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                             FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0xfff))
                   : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &unused_futex, 0);

    return ret >= 0 || errno != EFAULT;
}

#endif
