/* The entry point of a hooked system call on AArch64. */
#include "util/syscall_marker.h"

#include <sys/syscall.h>

    .text

/*
 * Replaces an `svc #0`. Like that instruction, it preserves the flags, v0 to v31, and every general
 * register but x0. The stub saves x16 and x30.
 *
 * It sets x16 to 0 if it has made the system call. It leaves clone and sigreturn to the stub, because
 * they must run on the caller's stack frame.
 *
 * A stub has no unwind information, so this function's describes the site as its caller. Column 16
 * holds the address after the site, and x30 is the site's own, which a leaf function has not saved.
 */
    .globl pc_hook_enter
    .hidden pc_hook_enter
    .type pc_hook_enter, %function
pc_hook_enter:
    .cfi_startproc
    .cfi_return_column 16
    .cfi_undefined 16
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -8
    hint 34 /* bti c */
    sub sp, sp, #192
    .cfi_def_cfa_offset 208
    ldr x16, [sp, #200]
    stp x29, x16, [sp] /* the frame record */
    .cfi_offset x29, -208
    mov x29, sp
    .cfi_def_cfa_register x29
    ldr x16, [x30, #36] /* the stub's return_address */
    stp x16, x30, [sp, #176]
    .cfi_offset 16, -32
    stp x17, x18, [sp, #144]
    lsr w16, w8, #9
    cbnz w16, 3f
    adrp x16, pc_hooked_syscalls
    add x16, x16, :lo12:pc_hooked_syscalls
    lsr w17, w8, #6
    ldr x16, [x16, x17, lsl #3]
    lsr x16, x16, x8
    tbnz x16, #0, 2f
    .irp number, SYS_clone, SYS_clone3, SYS_rt_sigreturn
    sub w16, w8, #\number
    cbz w16, 4f
    .endr
3:  svc #0
    .inst PC_SYSCALL_MARKER
    mov x16, #0
    b 1f
4:  mov x16, #1
    b 1f

2:  stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    stp x4, x5, [sp, #48]
    stp x6, x7, [sp, #64]
    stp x8, x9, [sp, #80]
    stp x10, x11, [sp, #96]
    stp x12, x13, [sp, #112]
    stp x14, x15, [sp, #128]
    mrs x9, nzcv
    str x9, [sp, #160]
    mov w0, w8
    add x1, sp, #16
    sub sp, sp, #512
    mov x9, sp
    st1 {v0.2d-v3.2d}, [x9], #64
    st1 {v4.2d-v7.2d}, [x9], #64
    st1 {v8.2d-v11.2d}, [x9], #64
    st1 {v12.2d-v15.2d}, [x9], #64
    st1 {v16.2d-v19.2d}, [x9], #64
    st1 {v20.2d-v23.2d}, [x9], #64
    st1 {v24.2d-v27.2d}, [x9], #64
    st1 {v28.2d-v31.2d}, [x9], #64
    bl pc_hook_syscall
    mov x9, sp
    ld1 {v0.2d-v3.2d}, [x9], #64
    ld1 {v4.2d-v7.2d}, [x9], #64
    ld1 {v8.2d-v11.2d}, [x9], #64
    ld1 {v12.2d-v15.2d}, [x9], #64
    ld1 {v16.2d-v19.2d}, [x9], #64
    ld1 {v20.2d-v23.2d}, [x9], #64
    ld1 {v24.2d-v27.2d}, [x9], #64
    ld1 {v28.2d-v31.2d}, [x9], #64
    add sp, sp, #512
    ldr x9, [sp, #160]
    msr nzcv, x9
    ldr x1, [sp, #24]
    ldp x2, x3, [sp, #32]
    ldp x4, x5, [sp, #48]
    ldp x6, x7, [sp, #64]
    ldp x8, x9, [sp, #80]
    ldp x10, x11, [sp, #96]
    ldp x12, x13, [sp, #112]
    ldp x14, x15, [sp, #128]
    mov x16, #0

1:  ldp x17, x18, [sp, #144]
    ldr x30, [sp, #184]
    ldr x29, [sp], #192
    .cfi_def_cfa sp, 16
    .cfi_restore x29
    .cfi_undefined 16
    ret
    .cfi_endproc
    .size pc_hook_enter, . - pc_hook_enter

/*
 * The linker marks the library as compatible with BTI, PAC and GCS only if every file is. This one
 * is compatible with all three: GNU_PROPERTY_AARCH64_FEATURE_1_AND has the value 7.
 */
    .section .note.gnu.property, "a"
    .balign 8
    .long 4, 16, 5 /* the sizes of the name and of the property, and NT_GNU_PROPERTY_TYPE_0 */
    .asciz "GNU"
    .long 0xc0000000, 4, 7, 0

    .section .note.GNU-stack, "", %progbits
