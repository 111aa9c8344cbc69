/* The functions of glibc that the tests call, and that RHEL 8 or 9 lacks. */
#ifndef TESTS_SUPPORT_LIBC_COMPAT_H
#define TESTS_SUPPORT_LIBC_COMPAT_H

#include "util/linux_abi.h"

#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

#if !__GLIBC_PREREQ(2, 33)
/* Both the struct and the function. The fields have the same names, but only 32 bits. */
#define mallinfo2 mallinfo
#endif

/* These are macros, since a distribution may have backported the declarations. */
#if !__GLIBC_PREREQ(2, 34)
#define close_range(first, last, flags) syscall(SYS_close_range, first, last, flags)
#define closefrom(first) close_range(first, ~0U, 0)
#define _Fork() ((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))
#endif
#if !__GLIBC_PREREQ(2, 36)
#define process_madvise(...) syscall(SYS_process_madvise, __VA_ARGS__)
#endif

#endif
