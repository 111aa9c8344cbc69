/*
 * The constants of Linux that RHEL 8's headers lack. A library that is built there may run on a
 * newer kernel, so it must know them. Add any constant that is newer than Linux 4.18.
 */
#ifndef UTIL_LINUX_ABI_H
#define UTIL_LINUX_ABI_H

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* Since Linux 5.1, a system call has one number on all architectures but Alpha and MIPS. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_process_madvise
#define SYS_process_madvise 440
#endif

#ifndef MADV_COLD
#define MADV_COLD 20
#endif
#ifndef MADV_PAGEOUT
#define MADV_PAGEOUT 21
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#endif
