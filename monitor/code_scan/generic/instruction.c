/* For architectures without hooks, on which the code scan never starts. */
#include "monitor/code_scan/instruction.h"

const uint32_t pc_syscall_number_register = 0, pc_first_argument_registers = 0;

struct pc_instruction pc_decode_instruction(const uint8_t *, const uint8_t *)
{
    return (struct pc_instruction){.kind = PC_INSTRUCTION_INVALID, .length = 1};
}

const uint8_t *pc_find_syscall_instruction(const uint8_t *, const uint8_t *, const uint8_t *)
{
    return nullptr;
}
