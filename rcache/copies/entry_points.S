/*
 * The public symbols of libpincache. Each jumps through its entry of pc_public_calls, which points
 * to this copy's definition until forward.c has found an earlier copy in the process.
 */
#include "rcache/copies/note.h"

#ifdef __x86_64__
#include <cet.h> /* marks this file as compatible with CET if the C files are */

    .macro jump_through pointer
    endbr64
    jmp *\pointer(%rip)
    .endm
#else
    .macro jump_through pointer
    hint 34 /* bti c */
    adrp x16, \pointer
    ldr x16, [x16, :lo12:\pointer]
    br x16
    .endm

/* Marks this file as compatible with BTI, PAC and GCS, as monitor/hooks/aarch64/stub.S explains. */
    .section .note.gnu.property, "a"
    .balign 8
    .long 4, 16, 5
    .asciz "GNU"
    .long 0xc0000000, 4, 7, 0
#endif

/* Defines the stub `name`, and appends its struct pc_public_call to the table. */
    .macro define_public_call name
    .text
    .balign 16
    .globl \name
    .type \name, %function
\name:
    .cfi_startproc
    jump_through .Lfunction_\name
    .cfi_endproc
    .size \name, . - \name

    .section .rodata
.Lname_\name:
    .asciz "\name"

    .data
    .quad .Lname_\name
.Lfunction_\name:
    .quad pc_own_\name
    .endm

/* The table is on the path of each call, so it shares no cache line with data that changes. */
    .data
    .balign 64
    .globl pc_public_calls
    .hidden pc_public_calls
pc_public_calls:
#define PC_PUBLIC_CALL(name) define_public_call name
#include "rcache/copies/public_calls.inc"
    .quad 0, 0
    .balign 64

    .section .note.pincache, "a", %note
    .balign 4
    .long 2f - 1f, 4, PC_NOTE_TYPE
1:  .asciz PC_NOTE_NAME
2:  .balign 4
    .long pc_published_calls - .

    .section .note.GNU-stack, "", %progbits
