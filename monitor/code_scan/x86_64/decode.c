/*
 * Decodes the length of every x86-64 instruction, and the effect of those that compilers use to
 * load a system call's number. For any other, `written_registers` may have more bits than needed.
 */
#include "monitor/code_scan/instruction.h"

#include <string.h>
#include <sys/param.h>

static constexpr ptrdiff_t MAX_INSTRUCTION_BYTES = 15;

enum register_bit : uint32_t {
    RAX = 1 << 0,
    RCX = 1 << 1,
    RDX = 1 << 2,
    RBX = 1 << 3,
    RBP = 1 << 5,
    RSI = 1 << 6,
    RDI = 1 << 7,
    R11 = 1 << 11,
    CALL_CLOBBERED_REGISTERS = RAX | RCX | RDX | RSI | RDI | 0xf00 /* and r8 to r11 */
};

enum rex_bit : uint8_t { REX_B = 1, REX_R = 4, REX_W = 8 };

const uint32_t pc_syscall_number_register = RAX;
const uint32_t pc_first_argument_registers = RDI | RAX; /* in C and in Go */

/*
 * The operands that follow each opcode, with 16 opcodes in a row:
 *
 *   .  none            m  ModRM                b  8 bits      B  ModRM and 8 bits
 *   w  16 bits         z  16 or 32 bits        Z  ModRM and z
 *   d  32 bits         v  16, 32 or 64 bits    a  an address  e  24 bits
 *   x  the opcode is invalid, privileged, or a prefix
 */
static const char one_byte_operands[] = "mmmmbzxxmmmmbzxx"
                                        "mmmmbzxxmmmmbzxx"
                                        "mmmmbzxxmmmmbzxx"
                                        "mmmmbzxxmmmmbzxx"
                                        "xxxxxxxxxxxxxxxx"
                                        "................"
                                        "xxxmxxxxzZbBxxxx"
                                        "bbbbbbbbbbbbbbbb"
                                        "BZxBmmmmmmmmmmmm"
                                        "..........x....."
                                        "aaaa....bz......"
                                        "bbbbbbbbvvvvvvvv"
                                        "BBw.xxBZe.xx.bxx"
                                        "mmmmxxx.mmmmmmmm"
                                        "bbbbxxxxddxbxxxx"
                                        "xxxx..mm..xx..mm";
static const char two_byte_operands[] = "mmmmx.xxxxx.xm.B"
                                        "mmmmmmmmmmmmmmmm"
                                        "xxxxxxxxmmmmmmmm"
                                        "x.x..xxxxxxxxxxx"
                                        "mmmmmmmmmmmmmmmm"
                                        "mmmmmmmmmmmmmmmm"
                                        "mmmmmmmmmmmmmmmm"
                                        "BBBBmmm.mmmmmmmm"
                                        "dddddddddddddddd"
                                        "mmmmmmmmmmmmmmmm"
                                        "...mBmmm..xmBmmm"
                                        "mmmmmmmmmmBmmmmm"
                                        "mmBmBBBm........"
                                        "mmmmmmmmmmmmmmmm"
                                        "mmmmmmmmmmmmmmmm"
                                        "mmmmmmmmmmmmmmmm";

/* The fields of an instruction. */
struct encoding {
    bool has_16_bit_operand, has_32_bit_address, has_vector_prefix;
    uint8_t rex;
    uint8_t map; /* 0 for a one-byte opcode, 1 after 0f, 2 after 0f 38, 3 after 0f 3a */
    uint8_t opcode, modrm;
    int64_t immediate;
};

/* Each of the parsers returns the address after the bytes that it has read. */
static const uint8_t *parse_prefixes(const uint8_t *code, struct encoding *encoding)
{
    for (const uint8_t *end = code + MAX_INSTRUCTION_BYTES; code < end; code++) {
        switch (*code) {
        case 0x40 ... 0x4f:
            encoding->rex = *code;
            continue;
        case 0x66:
            encoding->has_16_bit_operand = true;
            break;
        case 0x67:
            encoding->has_32_bit_address = true;
            break;
        case 0x26:
        case 0x2e:
        case 0x36:
        case 0x3e:
        case 0x64:
        case 0x65:
        case 0xf0:
        case 0xf2:
        case 0xf3:
            break;
        default:
            return code;
        }
        encoding->rex = 0; /* it applies only directly before the opcode */
    }
    return code;
}

static const uint8_t *parse_opcode(const uint8_t *code, struct encoding *encoding)
{
    bool is_xop = code[0] == 0x8f && (code[1] & 0x1f) >= 8;

    if (code[0] == 0x0f) {
        encoding->map = code[1] == 0x38 ? 2 : code[1] == 0x3a ? 3 : 1;
        code += encoding->map == 1 ? 1 : 2;
    } else if (code[0] == 0xc5 || code[0] == 0xc4 || code[0] == 0x62 || is_xop) {
        /* VEX of two or three bytes, EVEX, or XOP. They have REX's bits R and B inverted. */
        encoding->has_vector_prefix = true;
        encoding->map = code[0] == 0xc5 ? 1 : code[1] & (code[0] == 0x62 ? 0x07 : 0x1f);
        encoding->rex = (uint8_t)~code[1] >> 5 & (code[0] == 0xc5 ? REX_R : REX_R | REX_B);
        code += code[0] == 0xc5 ? 2 : code[0] == 0x62 ? 4 : 3;
    }
    encoding->opcode = *code;
    return code + 1;
}

static char get_operand_format(const struct encoding *encoding)
{
    switch (encoding->map) {
    case 0:
        return encoding->has_vector_prefix ? 'x' : one_byte_operands[encoding->opcode];
    case 1:
        return two_byte_operands[encoding->opcode];
    case 2:
    case 5:
    case 6:
    case 9:
        return 'm';
    case 3:
    case 8:
        return 'B';
    default:
        return 'x';
    }
}

static const uint8_t *parse_modrm(const uint8_t *code, struct encoding *encoding)
{
    uint8_t modrm = encoding->modrm = *code++, mode = modrm >> 6, base = modrm & 7;

    if (mode == 3)
        return code;
    if (base == 4)
        base = *code++ & 7;
    return code + (mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
}

/* Returns ModRM's `reg` field, which in some instructions extends the opcode. */
static int get_opcode_extension(const struct encoding *encoding)
{
    return encoding->modrm >> 3 & 7;
}

static int get_immediate_bytes(const struct encoding *encoding, char format)
{
    int operand_bytes = encoding->rex & REX_W ? 8 : encoding->has_16_bit_operand ? 2 : 4;

    if (encoding->map == 0 && (encoding->opcode | 1) == 0xf7 && get_opcode_extension(encoding) < 2)
        format = encoding->opcode == 0xf6 ? 'b' : 'z'; /* test */
    switch (format) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'e':
        return 3;
    case 'd':
        return 4;
    case 'z':
    case 'Z':
        return MIN(operand_bytes, 4);
    case 'v':
        return operand_bytes;
    case 'a':
        return encoding->has_32_bit_address ? 4 : 8;
    default:
        return 0;
    }
}

static const uint8_t *parse_immediate(const uint8_t *code, struct encoding *encoding, char format)
{
    int byte_count = get_immediate_bytes(encoding, format), unused_bits = 64 - 8 * byte_count;
    uint64_t word;

    memcpy(&word, code, sizeof(word));
    encoding->immediate = byte_count ? (int64_t)(word << unused_bits) >> unused_bits : 0;
    return code + byte_count;
}

static int get_reg_number(const struct encoding *encoding)
{
    return get_opcode_extension(encoding) | (encoding->rex & REX_R ? 8 : 0);
}

/* Returns the number of the register in the low 3 bits of `field`: ModRM or the opcode. */
static int get_base_number(const struct encoding *encoding, uint8_t field)
{
    return (field & 7) | (encoding->rex & REX_B ? 8 : 0);
}

static bool has_register_operand(const struct encoding *encoding)
{
    return encoding->modrm >> 6 == 3;
}

static uint32_t get_rm_bit(const struct encoding *encoding)
{
    return has_register_operand(encoding) ? 1U << get_base_number(encoding, encoding->modrm) : 0;
}

/* Without REX, the byte registers 4 to 7 are ah to bh, which are parts of the registers 0 to 3. */
static uint32_t add_high_byte_registers(const struct encoding *encoding, uint32_t registers)
{
    return encoding->rex ? registers : registers | registers >> 4;
}

static uint32_t get_registers_written_by_one_byte_opcode(const struct encoding *encoding)
{
    uint32_t reg = 1U << get_reg_number(encoding), rm = get_rm_bit(encoding), registers;
    uint8_t opcode = encoding->opcode;

    switch (opcode) {
    case 0x38 ... 0x3d: /* cmp */
    case 0x50 ... 0x57: /* push */
    case 0x84 ... 0x85: /* test */
    case 0xa8 ... 0xa9:
        return 0;
    case 0x58 ... 0x5f: /* pop */
        return 1U << get_base_number(encoding, opcode);
    case 0x90 ... 0x97: /* xchg with rax */
        return RAX | 1U << get_base_number(encoding, opcode);
    case 0xb0 ... 0xbf: /* mov of an immediate */
        return add_high_byte_registers(encoding, 1U << get_base_number(encoding, opcode));
    case 0x63: /* movsxd */
    case 0x69: /* imul */
    case 0x6b:
    case 0x8d: /* lea */
        return reg;
    case 0x00 ... 0x37: /* arithmetic */
    case 0x88 ... 0x8b: /* mov */
        registers = opcode & 4 ? RAX : opcode & 2 ? reg : rm;
        break;
    case 0x80 ... 0x83: /* arithmetic or cmp with an immediate */
        registers = get_opcode_extension(encoding) == 7 ? 0 : rm;
        break;
    case 0x86 ... 0x87: /* xchg */
        registers = reg | rm;
        break;
    case 0xc0 ... 0xc1: /* shifts */
    case 0xd0 ... 0xd3:
    case 0xc6 ... 0xc7: /* mov of an immediate */
    case 0xfe ... 0xff: /* inc, dec, push */
        registers = rm;
        break;
    case 0xf6 ... 0xf7: /* test, not, neg, mul, div */
        registers = get_opcode_extension(encoding) < 2 ? 0 : rm | RAX | RDX;
        break;
    default:
        return reg | rm | RAX | RCX | RDX | RSI | RDI | RBP;
    }
    return opcode & 1 ? registers : add_high_byte_registers(encoding, registers);
}

static uint32_t get_registers_written_by_longer_opcode(const struct encoding *encoding)
{
    uint32_t reg = 1U << get_reg_number(encoding), rm = get_rm_bit(encoding);

    /* BMI instructions can write a register that only their VEX prefix names. */
    if (encoding->has_vector_prefix && encoding->map != 1 && encoding->opcode >= 0xf0)
        return UINT32_MAX;
    switch (encoding->map == 1 ? encoding->opcode : 0) {
    case 0x05: /* syscall */
        return RAX | RCX | R11;
    case 0x18 ... 0x1f: /* prefetches, endbr64, rdssp */
        return rm;
    case 0x40 ... 0x4f: /* cmov */
    case 0xb6 ... 0xb7: /* movzx, movsx */
    case 0xbe ... 0xbf:
        return reg;
    case 0xc8 ... 0xcf: /* bswap */
        return 1U << get_base_number(encoding, encoding->opcode);
    case 0xa2: /* cpuid */
        return RAX | RBX | RCX | RDX;
    default:
        return add_high_byte_registers(encoding, reg | rm) | RAX | RCX | RDX;
    }
}

static struct pc_instruction classify_one_byte_opcode(const struct encoding *encoding, int length)
{
    struct pc_instruction other = {.written_registers =
                                       get_registers_written_by_one_byte_opcode(encoding)};
    int64_t distance = length + encoding->immediate;
    int reg = get_reg_number(encoding), rm = get_base_number(encoding, encoding->modrm),
        extension = get_opcode_extension(encoding);

    switch (encoding->opcode) {
    case 0x70 ... 0x7f:
        return (struct pc_instruction){PC_INSTRUCTION_BRANCH, 0, 0, distance};
    case 0xe0 ... 0xe3: /* loop, jrcxz */
        return (struct pc_instruction){PC_INSTRUCTION_BRANCH, 0, RCX, distance};
    case 0xe9:
    case 0xeb:
        return (struct pc_instruction){PC_INSTRUCTION_JUMP, 0, 0, distance};
    case 0xe8:
        return (struct pc_instruction){PC_INSTRUCTION_CALL, 0, CALL_CLOBBERED_REGISTERS, distance};
    case 0xc2 ... 0xc3:
    case 0xcc: /* int3 */
    case 0xf4: /* hlt */
        return (struct pc_instruction){.kind = PC_INSTRUCTION_RETURN};
    case 0xcd: /* int */
        return (struct pc_instruction){PC_INSTRUCTION_SYSCALL_32, 0, UINT32_MAX, 0};
    case 0xff:
        if (extension == 2)
            return (struct pc_instruction){PC_INSTRUCTION_CALL, 0, CALL_CLOBBERED_REGISTERS, 0};
        if (extension > 2 && extension != 6)
            other.kind = extension == 4 ? PC_INSTRUCTION_RETURN : PC_INSTRUCTION_INVALID;
        return other;
    case 0xc6 ... 0xc7: /* mov, or with the ModRM f8, xabort and xbegin */
        if (extension != 0 && encoding->modrm != 0xf8)
            return (struct pc_instruction){.kind = PC_INSTRUCTION_INVALID};
        break;
    case 0x90:
        return encoding->rex & REX_B ? other
                                     : (struct pc_instruction){.kind = PC_INSTRUCTION_PADDING};
    default:
        break;
    }
    /* A 16-bit write keeps the register's other bits. */
    if (encoding->has_16_bit_operand)
        return other;
    if ((encoding->opcode & 0xf8) == 0xb8)
        return (struct pc_instruction){PC_INSTRUCTION_LOAD_CONSTANT, 0,
                                       1U << get_base_number(encoding, encoding->opcode),
                                       encoding->immediate};
    if (!has_register_operand(encoding))
        return other;
    if ((encoding->opcode == 0xc7 && extension == 0) ||
        ((encoding->opcode | 2) == 0x33 && reg == rm)) /* xor of a register with itself */
        return (struct pc_instruction){PC_INSTRUCTION_LOAD_CONSTANT, 0, 1U << rm,
                                       encoding->immediate};
    if ((encoding->opcode | 2) == 0x8b)
        return (struct pc_instruction){PC_INSTRUCTION_COPY, 0, other.written_registers,
                                       encoding->opcode == 0x8b ? rm : reg};
    return other;
}

static struct pc_instruction classify_longer_opcode(const struct encoding *encoding, int length)
{
    switch (encoding->map == 1 && !encoding->has_vector_prefix ? encoding->opcode : 0) {
    case 0x0b: /* ud2 */
        return (struct pc_instruction){.kind = PC_INSTRUCTION_RETURN};
    case 0x1f:
        return (struct pc_instruction){.kind = PC_INSTRUCTION_PADDING};
    case 0x80 ... 0x8f:
        return (struct pc_instruction){PC_INSTRUCTION_BRANCH, 0, 0, length + encoding->immediate};
    default:
        return (struct pc_instruction){.written_registers =
                                           get_registers_written_by_longer_opcode(encoding)};
    }
}

struct pc_instruction pc_decode_instruction(const uint8_t *code, const uint8_t *end)
{
    /* The parsers check no bounds, and read less than this many bytes. */
    uint8_t padded_code[40] = {};
    ptrdiff_t max_length = MIN(end - code, MAX_INSTRUCTION_BYTES);
    struct encoding encoding = {};

    if (end - code < (ptrdiff_t)sizeof(padded_code))
        code = memcpy(padded_code, code, (size_t)max_length);
    const uint8_t *next = parse_opcode(parse_prefixes(code, &encoding), &encoding);
    char format = get_operand_format(&encoding);
    if (format == 'm' || format == 'B' || format == 'Z')
        next = parse_modrm(next, &encoding);
    int length = (int)(parse_immediate(next, &encoding, format) - code);

    /* Two zero bytes are `add %al, (%rax)`, which occurs only in data. */
    if (format == 'x' || length > max_length || (code[0] == 0 && code[1] == 0))
        return (struct pc_instruction){.kind = PC_INSTRUCTION_INVALID, .length = 1};
    struct pc_instruction instruction = encoding.map ? classify_longer_opcode(&encoding, length)
                                                     : classify_one_byte_opcode(&encoding, length);
    instruction.length = (uint8_t)length;
    return instruction;
}
