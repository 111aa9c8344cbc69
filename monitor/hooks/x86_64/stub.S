/* The entry point of a hooked system call on x86-64. */
#include <cet.h> /* marks this file as compatible with CET if the C files are */

    .text

/*
 * Replaces the `syscall` instruction whose address is in r11. The surrounding code may keep values
 * in any register that the instruction preserves, so this preserves xmm0 to xmm15 and every general
 * register but rax, rcx and r11. It does not preserve the flags, which inline assembly always
 * clobbers on x86, or the AVX extensions of the vector registers.
 *
 * A system call that is not hooked returns to the original instruction, because clone and sigreturn
 * must run on the caller's stack frame.
 */
    .globl pc_hook_enter
    .hidden pc_hook_enter
    .type pc_hook_enter, @function
pc_hook_enter:
    .cfi_startproc
    .cfi_def_cfa %rsp, 0
    .cfi_register %rip, %r11
    endbr64
    cmp $512, %eax
    jae 1f
    bt %eax, pc_hooked_syscalls(%rip)
    jc 2f
1:  notrack jmp *%r11

2:  lea -128(%rsp), %rsp /* past the red zone */
    .cfi_def_cfa_offset 128
    push %r11
    .cfi_def_cfa_offset 136
    .cfi_offset %rip, -136
    push %rbp
    .cfi_def_cfa_offset 144
    .cfi_offset %rbp, -144
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    and $-16, %rsp
    sub $256, %rsp
    .irp index, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps %xmm\index, 16 * \index(%rsp)
    .endr
    push %r9
    push %r8
    push %r10
    push %rdx
    push %rsi
    push %rdi
    mov %eax, %edi
    mov %rsp, %rsi
    call pc_hook_syscall
    pop %rdi
    pop %rsi
    pop %rdx
    pop %r10
    pop %r8
    pop %r9
    .irp index, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps 16 * \index(%rsp), %xmm\index
    .endr
    mov 8(%rbp), %r11
    lea 144(%rbp), %rcx
    mov (%rbp), %rbp
    .cfi_def_cfa %rcx, 0
    .cfi_register %rip, %r11
    .cfi_restore %rbp
    mov %rcx, %rsp
    add $2, %r11
    notrack jmp *%r11
    .cfi_endproc
    .size pc_hook_enter, . - pc_hook_enter

    .section .note.GNU-stack, "", @progbits
