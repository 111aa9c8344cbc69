/* Translates each hooked system call into the changes that it makes to the address space. */
#ifndef MONITOR_HOOKS_SYSCALL_HANDLERS_H
#define MONITOR_HOOKS_SYSCALL_HANDLERS_H

#include <stdint.h>

/* Each stub.S has this number too. */
static constexpr int PC_SYSCALL_COUNT = 512;

/* One bit for each system call that pc_hook_syscall() handles. pc_hook_enter() reads it. */
[[gnu::visibility("hidden")]] extern uint64_t pc_hooked_syscalls[PC_SYSCALL_COUNT / 64];

/* Fills that bitmap. Must precede the first patch. */
void pc_hook_init_syscall_bitmap(void);

/* Makes the system call and returns the kernel's result. Runs inside malloc and signal handlers. */
[[gnu::visibility("hidden")]] long pc_hook_syscall(long number, const long arguments[6]);

/* These wrap another library's replacements of brk and sbrk. */
long pc_hook_brk(long address, long (*foreign_function)(long));
long pc_hook_sbrk(long increment, long (*foreign_function)(long));

#endif
