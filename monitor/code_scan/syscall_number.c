/*
 * A *state* has one bit for each register that holds an allowed constant on all paths. The analysis
 * decodes the code in address order, and repeats that until the state at each jump target is final.
 *
 * No symbols are needed. Code that no visible instruction leads to, such as a function's entry or a
 * case of a jump table, starts with no bits. A jump from outside the analyzed range is not seen.
 */
#include "monitor/code_scan/syscall_number.h"

#include "monitor/code_scan/instruction.h"

#include <string.h>
#include <sys/param.h>

/* In a state: some path leads here. No register has this bit. */
static constexpr uint32_t REACHED = 1U << 31;

struct analysis {
    const uint8_t *start, *end, *syscall;
    bool (*is_allowed)(int number);
    uint32_t *jump_states; /* for each byte, the merged states of all jumps to it */
    bool has_changed;
};

static uint32_t merge_states(uint32_t first, uint32_t second)
{
    return first && second ? first & second : first | second;
}

static void record_jump(struct analysis *analysis, ptrdiff_t target_offset, uint32_t state)
{
    if (target_offset < 0 || target_offset >= analysis->end - analysis->start)
        return;
    uint32_t *jump_state = &analysis->jump_states[target_offset];

    state = merge_states(*jump_state, state);
    analysis->has_changed |= state != *jump_state;
    *jump_state = state;
}

/* Returns the state in which `instruction` reaches the next one, or 0 if it never does. */
static uint32_t apply_instruction(struct analysis *analysis, struct pc_instruction instruction,
                                  ptrdiff_t offset, uint32_t state)
{
    uint32_t next_state = (state & ~instruction.written_registers) | REACHED;

    switch (instruction.kind) {
    case PC_INSTRUCTION_LOAD_CONSTANT:
        /* The kernel ignores the upper 32 bits of the number. */
        return next_state |
               (analysis->is_allowed((int)instruction.operand) ? instruction.written_registers : 0);
    case PC_INSTRUCTION_COPY:
        return next_state | (state >> instruction.operand & 1 ? instruction.written_registers : 0);
    case PC_INSTRUCTION_BRANCH:
    case PC_INSTRUCTION_JUMP:
        record_jump(analysis, offset + instruction.operand, next_state);
        return instruction.kind == PC_INSTRUCTION_JUMP ? 0 : next_state;
    case PC_INSTRUCTION_CALL:
        if (instruction.operand)
            record_jump(analysis, offset + instruction.operand, REACHED);
        return next_state;
    case PC_INSTRUCTION_RETURN:
    case PC_INSTRUCTION_INVALID:
        return 0;
    default:
        return next_state;
    }
}

/* Decodes all code once, and returns the state at the system call. */
static uint32_t run_pass(struct analysis *analysis)
{
    uint32_t state = 0, syscall_state = 0;

    analysis->has_changed = false;
    for (ptrdiff_t offset = 0; offset < analysis->end - analysis->start;) {
        const uint8_t *code = analysis->start + offset;
        struct pc_instruction instruction = pc_decode_instruction(code, analysis->end);
        uint32_t jump_state = analysis->jump_states[offset];

        /* A jump to code that follows a return may be a tail call, and other callers may exist. */
        state = state ? merge_states(state, jump_state) : jump_state & ~pc_first_argument_registers;
        if (!state && instruction.kind != PC_INSTRUCTION_PADDING)
            state = REACHED;
        if (code == analysis->syscall)
            syscall_state = state;
        if (state)
            state = apply_instruction(analysis, instruction, offset, state);
        offset += instruction.length;
    }
    return syscall_state;
}

bool pc_is_syscall_number_allowed(const uint8_t *start, const uint8_t *instruction,
                                  const uint8_t *end, bool (*is_allowed)(int number),
                                  struct pc_analysis_buffer *buffer)
{
    struct analysis analysis = {
        .start = instruction - MIN(instruction - start, PC_ANALYSIS_RADIUS),
        .end = instruction + MIN(end - instruction, PC_ANALYSIS_RADIUS),
        .syscall = instruction,
        .is_allowed = is_allowed,
        .jump_states = memset(buffer->jump_states, 0, sizeof(buffer->jump_states)),
    };
    uint32_t state;

    if (pc_decode_instruction(instruction, end).kind == PC_INSTRUCTION_SYSCALL_32)
        return false;
    /* The first pass only finds the jump targets, so that none is mistaken for an entry. */
    run_pass(&analysis);
    for (size_t i = 0; i < 2 * PC_ANALYSIS_RADIUS; i++)
        buffer->jump_states[i] = buffer->jump_states[i] ? UINT32_MAX : 0;
    do
        state = run_pass(&analysis);
    while (analysis.has_changed && (state & pc_syscall_number_register));
    return state & pc_syscall_number_register;
}
