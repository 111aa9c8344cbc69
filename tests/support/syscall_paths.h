/*
 * Memory system calls, each made through the call path `path`. On failure, each returns what libc's
 * wrapper returns and sets errno.
 */
#ifndef TESTS_SUPPORT_SYSCALL_PATHS_H
#define TESTS_SUPPORT_SYSCALL_PATHS_H

#include "tests/support/libc_compat.h"

#include <sys/mman.h>
#include <sys/types.h>

/* These constants are missing from older system headers. */
#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#define MADV_GUARD_REMOVE 103
#endif

/* libc's wrapper function, syscall(2), or an inline system call instruction, which no hook sees. */
enum call_path { VIA_LIBC, VIA_SYSCALL, VIA_INLINE, CALL_PATH_COUNT };

extern const char *const call_path_names[CALL_PATH_COUNT];

/* A flag for call_mmap(): map with PROT_NONE instead of PROT_READ | PROT_WRITE. */
static constexpr int INACCESSIBLE = 1 << 24;

char *call_mmap(enum call_path path, void *address, size_t length, int flags, int fd);
int call_munmap(enum call_path path, void *address, size_t length);
char *call_mremap(enum call_path path, void *old_address, size_t length, size_t new_length,
                  int flags, void *new_address);
int call_mprotect(enum call_path path, void *address, size_t length, int protection);
int call_madvise(enum call_path path, void *address, size_t length, int advice);
/* Applies `advice` to this process, with the two halves of the range as separate iovecs. */
ssize_t call_process_madvise(enum call_path path, void *address, size_t length, int advice);
int call_brk(enum call_path path, void *end);
char *call_shmat(enum call_path path, int segment, void *address, int flags);
int call_shmdt(enum call_path path, void *address);
int call_remap_file_pages(enum call_path path, void *address, size_t length, size_t first_page);
int call_fallocate(enum call_path path, int fd, int mode, off_t offset, off_t length);
int call_ftruncate(enum call_path path, int fd, off_t length);

/* Only VIA_LIBC runs the atfork handlers. */
pid_t call_fork(enum call_path path);

#endif
