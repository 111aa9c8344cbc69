#include "tests/support/syscall_paths.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

const char *const call_path_names[CALL_PATH_COUNT] = {"libc", "syscall", "inline"};

/* Returns the kernel's result, which is a negative errno on failure. */
static long execute_syscall_instruction(long number, const long args[static 6])
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = args[3], r8 __asm__("r8") = args[4],
                      r9 __asm__("r9") = args[5];

    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(args[0]), "S"(args[1]), "d"(args[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = args[0], x1 __asm__("x1") = args[1],
                     x2 __asm__("x2") = args[2], x3 __asm__("x3") = args[3],
                     x4 __asm__("x4") = args[4], x5 __asm__("x5") = args[5];

    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#else
    /* pincache has no hooks on other architectures, so syscall(2) is equivalent there. */
    long ret = syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);

    return ret == -1 ? -errno : ret;
#endif
}

/* Makes system call `number` by VIA_SYSCALL or VIA_INLINE. */
static long call_directly(enum call_path path, long number, const long args[static 6])
{
    if (path == VIA_SYSCALL)
        return syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
    long ret = execute_syscall_instruction(number, args);
    if (ret >= 0 || ret < -4095)
        return ret;
    errno = (int)-ret;
    return -1;
}

#define CALL_DIRECTLY(name, ...) call_directly(path, SYS_##name, (const long[6]){__VA_ARGS__})

char *call_mmap(enum call_path path, void *address, size_t length, int flags, int fd)
{
    int protection = flags & INACCESSIBLE ? PROT_NONE : PROT_READ | PROT_WRITE;

    flags &= ~INACCESSIBLE;
    if (path == VIA_LIBC)
        return mmap(address, length, protection, flags, fd, 0);
    return (char *)CALL_DIRECTLY(mmap, (long)address, (long)length, protection, flags, fd);
}

int call_munmap(enum call_path path, void *address, size_t length)
{
    return path == VIA_LIBC ? munmap(address, length)
                            : (int)CALL_DIRECTLY(munmap, (long)address, (long)length);
}

char *call_mremap(enum call_path path, void *old_address, size_t length, size_t new_length,
                  int flags, void *new_address)
{
    if (path == VIA_LIBC)
        return mremap(old_address, length, new_length, flags, new_address);
    return (char *)CALL_DIRECTLY(mremap, (long)old_address, (long)length, (long)new_length, flags,
                                 (long)new_address);
}

int call_mprotect(enum call_path path, void *address, size_t length, int protection)
{
    if (path == VIA_LIBC)
        return mprotect(address, length, protection);
    return (int)CALL_DIRECTLY(mprotect, (long)address, (long)length, protection);
}

int call_madvise(enum call_path path, void *address, size_t length, int advice)
{
    if (path == VIA_LIBC)
        return madvise(address, length, advice);
    return (int)CALL_DIRECTLY(madvise, (long)address, (long)length, advice);
}

ssize_t call_process_madvise(enum call_path path, void *address, size_t length, int advice)
{
    struct iovec halves[] = {{address, length / 2}, {(char *)address + length / 2, length / 2}};
    int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    ssize_t ret = path == VIA_LIBC ? process_madvise(pidfd, halves, 2, advice, 0)
                                   : CALL_DIRECTLY(process_madvise, pidfd, (long)halves, 2, advice);

    close(pidfd);
    return ret;
}

int call_brk(enum call_path path, void *end)
{
    if (path == VIA_LIBC)
        return brk(end);
    return CALL_DIRECTLY(brk, (long)end) == (long)end ? 0 : -1;
}

char *call_shmat(enum call_path path, int segment, void *address, int flags)
{
    if (path == VIA_LIBC)
        return shmat(segment, address, flags);
    return (char *)CALL_DIRECTLY(shmat, segment, (long)address, flags);
}

int call_shmdt(enum call_path path, void *address)
{
    return path == VIA_LIBC ? shmdt(address) : (int)CALL_DIRECTLY(shmdt, (long)address);
}

int call_remap_file_pages(enum call_path path, void *address, size_t length, size_t first_page)
{
    if (path == VIA_LIBC)
        return remap_file_pages(address, length, 0, first_page, 0);
    return (int)CALL_DIRECTLY(remap_file_pages, (long)address, (long)length, 0, (long)first_page);
}

int call_fallocate(enum call_path path, int fd, int mode, off_t offset, off_t length)
{
    if (path == VIA_LIBC)
        return fallocate(fd, mode, offset, length);
    return (int)CALL_DIRECTLY(fallocate, fd, mode, offset, length);
}

int call_ftruncate(enum call_path path, int fd, off_t length)
{
    return path == VIA_LIBC ? ftruncate(fd, length) : (int)CALL_DIRECTLY(ftruncate, fd, length);
}

pid_t call_fork(enum call_path path)
{
    return path == VIA_LIBC ? fork() : (pid_t)CALL_DIRECTLY(clone, SIGCHLD);
}
