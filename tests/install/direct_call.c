/* A system call that bypasses libc. It is a separate object, since loading it starts userfaultfd.
 */
#include <stddef.h>

long call_directly(long number, void *address, size_t length)
{
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(address), "S"(length) : "rcx", "r11", "memory");
    return number;
#else
    register long x0 __asm__("x0") = (long)address, x1 __asm__("x1") = (long)length,
                     x8 __asm__("x8") = number;

    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x8) : "memory");
    return x0;
#endif
}
