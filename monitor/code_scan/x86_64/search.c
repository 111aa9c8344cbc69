/*
 * Finds `syscall` and `int $0x80` without decoding all code. Their two bytes also occur inside
 * other instructions, and in tables that assembly code keeps among its functions, so the code
 * before and after each occurrence is decoded.
 */
#include "monitor/code_scan/instruction.h"

#include "util/syscall_marker.h"

#include <emmintrin.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static constexpr uint8_t SYSCALL_BYTES[] = {0x0f, 0x05};
static constexpr uint8_t INT_80_BYTES[] = {0xcd, 0x80};
static constexpr ptrdiff_t CONTEXT_BYTES = 256;
static constexpr ptrdiff_t BLOCK_BYTES = 64;
static constexpr ptrdiff_t MAX_SECTION_DISTANCE = 128 << 20; /* of a call to another section */

/* One bit for each of 15 consecutive bytes. In code, an instruction starts at one of them. */
static constexpr uint32_t ALL_OFFSETS = 0x7fff;

/* Compares the two `bytes` with each of the 16 positions from `code`. */
static __m128i match_instruction(const uint8_t *code, const uint8_t bytes[2])
{
    return _mm_cmpeq_epi8(_mm_loadu_si128((const void *)code), _mm_set1_epi8((char)bytes[0])) &
           _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(code + 1)), _mm_set1_epi8((char)bytes[1]));
}

static bool block_has_syscall_bytes(const uint8_t *block)
{
    __m128i matches = _mm_setzero_si128();

#pragma GCC unroll 4
    for (const uint8_t *code = block; code < block + BLOCK_BYTES; code += sizeof(matches))
        matches |= match_instruction(code, SYSCALL_BYTES) | match_instruction(code, INT_80_BYTES);
    return _mm_movemask_epi8(matches);
}

/* glibc's memmem() compares a two-byte string at one position at a time, which is much slower. */
static const uint8_t *find_syscall_bytes(const uint8_t *position, const uint8_t *end)
{
    while (end - position > BLOCK_BYTES && !block_has_syscall_bytes(position))
        position += BLOCK_BYTES;
    for (; end - position >= (ptrdiff_t)sizeof(SYSCALL_BYTES); position++)
        if (!memcmp(position, SYSCALL_BYTES, sizeof(SYSCALL_BYTES)) ||
            !memcmp(position, INT_80_BYTES, sizeof(INT_80_BYTES)))
            return position;
    return nullptr;
}

/*
 * Decodes from every offset at which an instruction could start, some way before `candidate`. The
 * wrong sequences soon join the right one, or end at an invalid instruction.
 */
static bool can_start_instruction(const uint8_t *start, const uint8_t *candidate,
                                  const uint8_t *end)
{
    const uint8_t *code = candidate - MIN(candidate - start, CONTEXT_BYTES);
    uint32_t offsets = code == start ? 1 : ALL_OFFSETS; /* from `code` */

    for (; code < candidate; code++, offsets >>= 1) {
        if (!(offsets & 1))
            continue;
        struct pc_instruction instruction = pc_decode_instruction(code, end);
        if (instruction.kind != PC_INSTRUCTION_INVALID)
            offsets |= 1U << instruction.length;
        else if (offsets == 1)
            offsets = ALL_OFFSETS << 1; /* this is data, and code may follow it anywhere */
    }
    return offsets & 1;
}

/* Recognizes `mov $number, %eax` before a `syscall`, even if data precedes it. */
static bool follows_number_load(const uint8_t *start, const uint8_t *candidate)
{
    return candidate[0] == SYSCALL_BYTES[0] && candidate - start >= 5 && candidate[-5] == 0xb8 &&
           candidate[-3] < 2 && !candidate[-2] && !candidate[-1];
}

/* The code after a system call that returns is valid, at least until it transfers control. */
static bool is_followed_by_code(const uint8_t *start, const uint8_t *candidate, const uint8_t *end)
{
    for (const uint8_t *code = candidate; code < end && code - candidate < CONTEXT_BYTES;) {
        struct pc_instruction instruction = pc_decode_instruction(code, end);

        if (instruction.kind == PC_INSTRUCTION_INVALID)
            return false;
        if (instruction.kind == PC_INSTRUCTION_RETURN)
            break;
        if (instruction.kind == PC_INSTRUCTION_JUMP || instruction.kind == PC_INSTRUCTION_CALL)
            return llabs(instruction.operand) < end - start + MAX_SECTION_DISTANCE;
        code += instruction.length;
    }
    return true;
}

static bool is_followed_by_marker(const uint8_t *candidate, const uint8_t *end)
{
    constexpr uint8_t opcodes[] = {0x0f, 0x05, 0x0f, 0x1f, 0x80}; /* syscall; nopl MARKER(%rax) */
    constexpr uint32_t marker = PC_SYSCALL_MARKER;

    return (size_t)(end - candidate) >= sizeof(opcodes) + sizeof(marker) &&
           memcmp(candidate, opcodes, sizeof(opcodes)) == 0 &&
           memcmp(candidate + sizeof(opcodes), &marker, sizeof(marker)) == 0;
}

const uint8_t *pc_find_syscall_instruction(const uint8_t *start, const uint8_t *position,
                                           const uint8_t *end)
{
    for (; (position = find_syscall_bytes(position, end)); position++)
        if (!is_followed_by_marker(position, end) && is_followed_by_code(start, position, end) &&
            (follows_number_load(start, position) || can_start_instruction(start, position, end)))
            return position;
    return nullptr;
}
