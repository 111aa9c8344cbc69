/* This header is for both C and assembly. */
#ifndef UTIL_SYSCALL_MARKER_H
#define UTIL_SYSCALL_MARKER_H

/*
 * Follows each of pincache's own system-call instructions, so that monitor/code_scan/ does not take
 * them for the program's. On arm64 it is `movz wzr, #0x7063`, and on x86-64 the operand of a
 * `nopl`.
 */
#define PC_SYSCALL_MARKER 0x528e0c7f

#endif
