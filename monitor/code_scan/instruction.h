/* The architecture-specific part of the code scan: finding and decoding instructions. */
#ifndef MONITOR_CODE_SCAN_INSTRUCTION_H
#define MONITOR_CODE_SCAN_INSTRUCTION_H

#include <stddef.h>
#include <stdint.h>

enum pc_instruction_kind : uint8_t {
    PC_INSTRUCTION_OTHER,
    PC_INSTRUCTION_PADDING,       /* has no effect */
    PC_INSTRUCTION_LOAD_CONSTANT, /* sets the written register to `operand` */
    PC_INSTRUCTION_COPY,          /* sets the written register to register number `operand` */
    PC_INSTRUCTION_BRANCH,        /* may jump `operand` bytes from its own start */
    PC_INSTRUCTION_JUMP,          /* always does so */
    PC_INSTRUCTION_CALL,          /* `operand` is as for a jump, or 0 for an indirect call */
    PC_INSTRUCTION_RETURN,        /* also an indirect jump or a trap */
    PC_INSTRUCTION_SYSCALL_32,    /* a 32-bit system call, whose numbers are different */
    PC_INSTRUCTION_INVALID        /* undefined, truncated, or not used by application code */
};

struct pc_instruction {
    enum pc_instruction_kind kind;
    uint8_t length;
    uint32_t written_registers; /* one bit for each general register that it may change */
    int64_t operand;
};

/* The bit of the register that holds a system call's number. */
extern const uint32_t pc_syscall_number_register;

/* The bits of the registers in which a wrapper such as syscall(2) may receive that number. */
extern const uint32_t pc_first_argument_registers;

/* Decodes the instruction at `code`, reading nothing at or after `end`. Its length is never 0. */
struct pc_instruction pc_decode_instruction(const uint8_t *code, const uint8_t *end);

/*
 * Returns the first system-call instruction at or after `position` in the code [start, end), or
 * nullptr. It skips those that pc_invoke_syscall() and the hooks mark as their own.
 */
const uint8_t *pc_find_syscall_instruction(const uint8_t *start, const uint8_t *position,
                                           const uint8_t *end);

#endif
