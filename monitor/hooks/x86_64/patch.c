/*
 * A site is a five-byte instruction followed by `syscall`. A patch replaces exactly one of the two,
 * so no thread's instruction pointer can be inside it:
 *
 * - `syscall` becomes a two-byte jump to unused padding, which holds a jump to the stub. That keeps
 *   the first instruction, with which munmap and other functions start.
 * - In syscall(2), or if no padding is near, a jump to the stub replaces the first instruction.
 */
#include "monitor/hooks/patch.h"

#include "monitor/code_scan/instruction.h"
#include "util/process.h"
#include "util/raw_syscall.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

static constexpr uint8_t JUMP_OPCODE = 0xe9;
static constexpr uint8_t SHORT_JUMP_OPCODE = 0xeb;
static constexpr uint8_t LOAD_EAX_OPCODE = 0xb8;
static constexpr uint8_t BREAKPOINT_OPCODE = 0xcc;
static constexpr uint8_t RETURN_OPCODE = 0xc3;
static constexpr uint8_t NOP_OPCODE = 0x90;
static constexpr size_t JUMP_BYTES = 5;
static constexpr size_t SITE_BYTES = 7;
static constexpr size_t CACHE_LINE_BYTES = 64;

const uintptr_t pc_patch_max_distance = INT32_MAX - (16 << 20);

int pc_patch_get_code_protection(const struct dl_phdr_info *)
{
    return PROT_READ | PROT_EXEC;
}

/* Recognizes `mov $number, %eax`, also while a uprobe or a debugger has replaced its first byte. */
static bool loads_number(const uint8_t *code)
{
    return (code[0] == LOAD_EAX_OPCODE || code[0] == BREAKPOINT_OPCODE) && !code[3] && !code[4];
}

static bool is_site(const uint8_t *code)
{
    static const uint8_t load_sixth_argument[] = {0x4c, 0x8b, 0x4c, 0x24, 0x08}; /* syscall(2) */

    return code[JUMP_BYTES] == 0x0f && code[JUMP_BYTES + 1] == 0x05 &&
           (loads_number(code) || memcmp(code, load_sixth_argument, JUMP_BYTES) == 0);
}

int pc_patch_get_syscall_number(const uint8_t *site)
{
    return loads_number(site) ? site[1] | site[2] << 8 : PC_VARIABLE_SYSCALL;
}

uint8_t *pc_patch_find_site(uint8_t *code, const uint8_t *end)
{
    /* The displacement of a foreign jump could be mistaken for the start of a site. */
    if (code[0] == JUMP_OPCODE)
        code += JUMP_BYTES;
    for (; code + SITE_BYTES <= end; code++)
        if (is_site(code))
            return code;
    return nullptr;
}

/* Writes `movabs $value, %register`, given by its two opcode bytes, and a jump to `target`. */
static void write_load_and_jump(uint8_t *destination, uint8_t prefix, uint8_t opcode,
                                uintptr_t value, uintptr_t target)
{
    struct [[gnu::packed]] {
        uint8_t load[2];
        uint64_t value;
        uint8_t indirect_jump[6];
        uint64_t target;
    } code = {{prefix, opcode}, value, {0xff, 0x25}, target};

    memcpy(destination, &code, sizeof(code));
}

void pc_patch_write_syscall_stub(uint8_t *stub, const uint8_t *site, uintptr_t hook)
{
    /* The site's first instruction runs first. `hook` expects the address of `syscall` in r11. */
    memcpy(stub, site, JUMP_BYTES);
    if (loads_number(site))
        stub[0] = LOAD_EAX_OPCODE;
    write_load_and_jump(stub + JUMP_BYTES, 0x49, 0xbb /* r11 */, (uintptr_t)site + JUMP_BYTES,
                        hook);
}

void pc_patch_write_chain_stub(uint8_t *stub, const uint8_t *foreign_function, uintptr_t hook)
{
    write_load_and_jump(stub, 0x48, 0xbe /* rsi */, (uintptr_t)foreign_function, hook);
}

const uint8_t *pc_patch_get_jump_target(const uint8_t *code)
{
    const uint8_t *target = nullptr;
    int32_t distance;

    if (code[0] == JUMP_OPCODE) {
        memcpy(&distance, code + 1, sizeof(distance));
        return (const uint8_t *)((uintptr_t)code + JUMP_BYTES + (uintptr_t)distance);
    }
    /* A far jump loads its target into rax or r11, and then jumps to that register. */
    if ((!memcmp(code, "\x48\xb8", 2) && !memcmp(code + 10, "\xff\xe0", 2)) ||
        (!memcmp(code, "\x49\xbb", 2) && !memcmp(code + 10, "\x41\xff\xe3", 3)))
        memcpy(&target, code + 2, sizeof(target));
    return target;
}

/* Writes `count` bytes, which must lie within one cache line, with one store. */
static void store_atomically(uint8_t *destination, const uint8_t *bytes, size_t count)
{
    uintptr_t line_end = ((uintptr_t)destination | (CACHE_LINE_BYTES - 1)) + 1;
    uint8_t *window = (uint8_t *)MIN((uintptr_t)destination, line_end - sizeof(uint64_t));
    uint64_t word;

    memcpy(&word, window, sizeof(word));
    memcpy((uint8_t *)&word + (destination - window), bytes, count);
    __asm__ volatile("movq %1, (%0)" : : "r"(window), "r"(word) : "memory");
}

/*
 * Processors fetch code by cache lines, so no store changes two lines at once. This instead changes
 * a copy of the pages, and moves the copy over them. The copy belongs to no file, so a uprobe
 * cannot be set in it.
 */
static int replace_pages(const struct pc_code_segment *segment, uint8_t *destination,
                         const uint8_t *bytes, size_t count)
{
    uintptr_t start = pc_align_page_down((uintptr_t)destination);
    long length = (long)(pc_align_page_up((uintptr_t)destination + count) - start),
         copy = PC_RAW_SYSCALL(SYS_mmap, 0, length, segment->protection | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1);

    if (pc_is_syscall_error(copy))
        return (int)copy;
    memcpy((void *)copy, (const void *)start, (size_t)length);
    memcpy((uint8_t *)copy + ((uintptr_t)destination - start), bytes, count);
    long result = PC_RAW_SYSCALL(SYS_mremap, copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED,
                                 (long)start);
    if (!pc_is_syscall_error(result))
        return 0;
    PC_RAW_SYSCALL(SYS_munmap, copy, length);
    return (int)result;
}

/* Replaces an instruction, so that other threads execute either all old bytes or all new ones. */
static int replace_instruction(const struct pc_code_segment *segment, uint8_t *destination,
                               const uint8_t *bytes, size_t count)
{
    if ((uintptr_t)destination % CACHE_LINE_BYTES + count > CACHE_LINE_BYTES)
        return replace_pages(segment, destination, bytes, count);
    store_atomically(destination, bytes, count);
    return 0;
}

static void encode_jump(uint8_t bytes[JUMP_BYTES], const uint8_t *from, const uint8_t *to)
{
    int32_t distance = (int32_t)((uintptr_t)to - ((uintptr_t)from + JUMP_BYTES));

    bytes[0] = JUMP_OPCODE;
    memcpy(bytes + 1, &distance, sizeof(distance));
}

int pc_patch_redirect_jump(const struct pc_code_segment *segment, uint8_t *jump,
                           const uint8_t *stub)
{
    uint8_t bytes[JUMP_BYTES];

    encode_jump(bytes, jump, stub);
    return replace_instruction(segment, jump, bytes, sizeof(bytes));
}

/*
 * Returns where a two-byte jump that ends at `start` can reach a jump to `stub`, or nullptr. That
 * is either such a jump, left by an earlier patch, or a long no-op that follows a return or a jump.
 */
static uint8_t *find_padding(uint8_t *start, const uint8_t *end, const uint8_t *stub)
{
    bool is_reachable = true;

    for (uint8_t *code = start; code - start <= INT8_MAX && code < end;) {
        struct pc_instruction instruction = pc_decode_instruction(code, end);

        if (instruction.kind == PC_INSTRUCTION_INVALID)
            break;
        if (!is_reachable && instruction.length >= JUMP_BYTES &&
            (instruction.kind == PC_INSTRUCTION_PADDING || pc_patch_get_jump_target(code) == stub))
            return code;
        is_reachable = instruction.kind != PC_INSTRUCTION_JUMP && code[0] != RETURN_OPCODE;
        code += instruction.length;
    }
    return nullptr;
}

/* Removing write access causes a TLB shootdown, after which other processors refetch the code. */
static void serialize_processors(const struct pc_code_segment *segment, const uint8_t *code)
{
    uintptr_t page = pc_align_page_down((uintptr_t)code);
    long length = (long)((uintptr_t)code + JUMP_BYTES - page);

    PC_RAW_SYSCALL(SYS_mprotect, (long)page, length, segment->protection);
    PC_RAW_SYSCALL(SYS_mprotect, (long)page, length, segment->protection | PROT_WRITE);
}

/* ThreadSanitizer's shadow of libc's code is read-only, so these writes are not instrumented. */
__attribute__((no_sanitize("thread"))) static void write_code(volatile uint8_t *code,
                                                              const uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        code[i] = bytes[i];
}

int pc_patch_redirect_site(const struct pc_code_segment *segment, uint8_t *site,
                           const uint8_t *stub)
{
    uint8_t *next = site + SITE_BYTES;
    /* The stub returns to `syscall` for a call that is not hooked, so a variable site keeps it. */
    uint8_t *padding = loads_number(site) ? find_padding(next, segment->end, stub) : nullptr;

    if (!padding)
        return pc_patch_redirect_jump(segment, site, stub);
    /* One-byte no-ops keep the rest of the padding decodable. */
    uint8_t bytes[16]; /* an instruction has at most 15 */
    memset(bytes, NOP_OPCODE, sizeof(bytes));
    encode_jump(bytes, padding, stub);
    write_code(padding, bytes, pc_decode_instruction(padding, segment->end).length);
    serialize_processors(segment, padding);
    return replace_instruction(segment, site + JUMP_BYTES,
                               (const uint8_t[]){SHORT_JUMP_OPCODE, (uint8_t)(padding - next)}, 2);
}

bool pc_patch_is_site_redirected(const uint8_t *site, const uint8_t *stub)
{
    if (site[JUMP_BYTES] == SHORT_JUMP_OPCODE && loads_number(site))
        site += SITE_BYTES + site[JUMP_BYTES + 1];
    return pc_patch_get_jump_target(site) == stub;
}
