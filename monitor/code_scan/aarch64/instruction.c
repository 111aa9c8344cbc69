#include "monitor/code_scan/instruction.h"

#include "util/syscall_marker.h"

#include <string.h>

static constexpr uint8_t INSTRUCTION_BYTES = 4;
static constexpr uint32_t CALL_CLOBBERED_REGISTERS = 0x4007ffff; /* x0 to x18, and x30 */

const uint32_t pc_syscall_number_register = 1U << 8;
const uint32_t pc_first_argument_registers = 1U << 0;

static uint32_t read_word(const uint8_t *code)
{
    uint32_t word;

    memcpy(&word, code, sizeof(word));
    return word;
}

/* The kernel ignores the immediate operand of `svc`. */
static bool is_svc(uint32_t word)
{
    return (word & 0xffe0001f) == 0xd4000001;
}

/* Returns the bit of the register whose number is in the 5 bits of `word` from `shift`. */
static uint32_t get_register_bit(uint32_t word, int shift)
{
    return (1U << (word >> shift & 31)) & ~(1U << 31); /* 31 is the stack pointer or zero */
}

/* Returns the distance in bytes that is encoded in the `width` bits of `word` from `shift`. */
static int64_t get_distance(uint32_t word, int shift, int width)
{
    return (int64_t)((int32_t)(word << (32 - shift - width)) >> (32 - width)) * INSTRUCTION_BYTES;
}

static uint32_t get_registers_written_by_load_or_store(uint32_t word)
{
    uint32_t target = get_register_bit(word, 0), base = get_register_bit(word, 5),
             second_target = get_register_bit(word, 10), status = get_register_bit(word, 16);
    bool is_vector = word >> 26 & 1;

    if ((word & 0x3a000000) == 0x28000000) /* a pair; bit 23 selects writeback, and bit 22 a load */
        return (word >> 23 & 1 ? base : 0) |
               (!is_vector && (word >> 22 & 1) ? target | second_target : 0);
    if ((word & 0x3b000000) == 0x39000000) /* an unsigned offset; bits 22 and 23 are 0 in a store */
        return !is_vector && (word >> 22 & 3) ? target : 0;
    if ((word & 0x3f000000) == 0x08000000) /* exclusive or ordered; `casp` writes two registers */
        return target | second_target | status | status << 1;
    return target | base | status;
}

static struct pc_instruction decode_word(uint32_t word)
{
    uint32_t destination = get_register_bit(word, 0);

    if (is_svc(word))
        return (struct pc_instruction){.written_registers = 1};
    if (word == 0xd503201f) /* nop */
        return (struct pc_instruction){.kind = PC_INSTRUCTION_PADDING};
    if ((word & 0x7fe00000) == 0x52800000) /* movz without a shift */
        return (struct pc_instruction){PC_INSTRUCTION_LOAD_CONSTANT, 0, destination,
                                       word >> 5 & 0xffff};
    if ((word & 0x7fe0ffe0) == 0x2a0003e0) /* mov between registers */
        return (struct pc_instruction){PC_INSTRUCTION_COPY, 0, destination, word >> 16 & 31};
    if ((word & 0xfc000000) == 0x14000000) /* b */
        return (struct pc_instruction){PC_INSTRUCTION_JUMP, 0, 0, get_distance(word, 0, 26)};
    if ((word & 0xfc000000) == 0x94000000) /* bl */
        return (struct pc_instruction){PC_INSTRUCTION_CALL, 0, CALL_CLOBBERED_REGISTERS,
                                       get_distance(word, 0, 26)};
    if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) /* b.cond, cbz */
        return (struct pc_instruction){PC_INSTRUCTION_BRANCH, 0, 0, get_distance(word, 5, 19)};
    if ((word & 0x7e000000) == 0x36000000) /* tbz */
        return (struct pc_instruction){PC_INSTRUCTION_BRANCH, 0, 0, get_distance(word, 5, 14)};
    if ((word & 0xfee00000) == 0xd6200000) /* blr */
        return (struct pc_instruction){PC_INSTRUCTION_CALL, 0, CALL_CLOBBERED_REGISTERS, 0};
    if ((word & 0xfe000000) == 0xd6000000 || (word & 0xff000000) == 0xd4000000) /* br, ret, brk */
        return (struct pc_instruction){.kind = PC_INSTRUCTION_RETURN};
    if (word >> 16 == 0) /* udf */
        return (struct pc_instruction){.kind = PC_INSTRUCTION_INVALID};
    if ((word & 0x0a000000) == 0x08000000)
        return (struct pc_instruction){.written_registers =
                                           get_registers_written_by_load_or_store(word)};
    return (struct pc_instruction){.written_registers = destination};
}

struct pc_instruction pc_decode_instruction(const uint8_t *code, const uint8_t *end)
{
    struct pc_instruction instruction =
        decode_word(end - code < INSTRUCTION_BYTES ? 0 : read_word(code));

    instruction.length = INSTRUCTION_BYTES;
    return instruction;
}

const uint8_t *pc_find_syscall_instruction(const uint8_t *, const uint8_t *position,
                                           const uint8_t *end)
{
    for (position += -(uintptr_t)position % INSTRUCTION_BYTES; end - position >= INSTRUCTION_BYTES;
         position += INSTRUCTION_BYTES)
        if (is_svc(read_word(position)) &&
            (end - position < 2L * INSTRUCTION_BYTES ||
             read_word(position + INSTRUCTION_BYTES) != PC_SYSCALL_MARKER))
            return position;
    return nullptr;
}
