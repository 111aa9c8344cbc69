#include "util/raw_syscall.h"
#include "util/syscall_marker.h"

#include <errno.h>
#include <unistd.h>

/* A sanitizer's check of `arguments` is a call, which would overwrite the register variables. */
#define NOT_INSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

#if defined(__x86_64__) && defined(__LP64__)

NOT_INSTRUMENTED long pc_invoke_syscall(long number, const long arguments[6])
{
    register long r10 __asm__("r10") = arguments[3], r8 __asm__("r8") = arguments[4],
                      r9 __asm__("r9") = arguments[5];

    __asm__ volatile("syscall; nopl %c[marker](%%rax)"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8),
                       "r"(r9), [marker] "i"(PC_SYSCALL_MARKER)
                     : "rcx", "r11", "memory");
    return number;
}

#elif defined(__aarch64__) && defined(__LP64__)

NOT_INSTRUMENTED long pc_invoke_syscall(long number, const long arguments[6])
{
    register long x0 __asm__("x0") = arguments[0], x1 __asm__("x1") = arguments[1],
                     x2 __asm__("x2") = arguments[2], x3 __asm__("x3") = arguments[3],
                     x4 __asm__("x4") = arguments[4], x5 __asm__("x5") = arguments[5],
                     x8 __asm__("x8") = number;

    __asm__ volatile("svc #0; .inst %c[marker]"
                     : "+r"(x0)
                     : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5),
                       "r"(x8), [marker] "i"((long)PC_SYSCALL_MARKER)
                     : "memory");
    return x0;
}

#else

/* The monitor installs no hook on other architectures, so libc's syscall() cannot re-enter it. */
long pc_invoke_syscall(long number, const long arguments[6])
{
    int saved_errno = errno;
    long result = syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
                          arguments[4], arguments[5]);

    result = result == -1 ? -errno : result;
    errno = saved_errno;
    return result;
}

#endif
