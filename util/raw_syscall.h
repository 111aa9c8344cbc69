/*
 * System calls that bypass libc, and with it the monitor's hooks and those of other libraries. They
 * return a negative errno, leave `errno` unchanged, and are not cancellation points.
 */
#ifndef UTIL_RAW_SYSCALL_H
#define UTIL_RAW_SYSCALL_H

#include "util/linux_abi.h"

long pc_invoke_syscall(long number, const long arguments[6]);

/* Omitted arguments are 0. */
#define PC_RAW_SYSCALL(number, ...) pc_invoke_syscall(number, (const long[6]){__VA_ARGS__})

/* For calls such as mmap, whose successful results can be negative as a long. */
static inline bool pc_is_syscall_error(long result)
{
    return (unsigned long)result > -4096UL;
}

#endif
