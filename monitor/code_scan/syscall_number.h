/* Proves which numbers a system-call instruction can have, by data-flow analysis of nearby code. */
#ifndef MONITOR_CODE_SCAN_SYSCALL_NUMBER_H
#define MONITOR_CODE_SCAN_SYSCALL_NUMBER_H

#include <stddef.h>
#include <stdint.h>

/* The analysis covers this many bytes before the instruction, and as many after it. */
static constexpr ptrdiff_t PC_ANALYSIS_RADIUS = 2048;

/* Working memory, which is too large for the stack of a hook. It needs no initialization. */
struct pc_analysis_buffer {
    uint32_t jump_states[2 * PC_ANALYSIS_RADIUS];
};

/*
 * Returns whether, on every path to the system call at `instruction`, its number is a constant that
 * `is_allowed` accepts. [start, end) is the code that contains it.
 */
bool pc_is_syscall_number_allowed(const uint8_t *start, const uint8_t *instruction,
                                  const uint8_t *end, bool (*is_allowed)(int number),
                                  struct pc_analysis_buffer *buffer);

#endif
