/* A site is an `svc #0`, which the architecture allows a branch to replace while it is executed. */
#include "monitor/hooks/patch.h"

#include "monitor/code_scan/instruction.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

static constexpr uint32_t SVC_INSTRUCTION = 0xd4000001;
static constexpr ptrdiff_t MAX_NUMBER_DISTANCE = 32; /* from the load of x8 to its `svc` */

/* HWCAP2_BTI and PROT_BTI, which the headers of glibc before 2.32 lack. */
static constexpr unsigned long BTI_CAPABILITY = 1 << 17;
static constexpr int BTI_PROTECTION = 0x10;

const uintptr_t pc_patch_max_distance = 120 << 20;

static uint32_t encode_branch(const uint8_t *from, const uint8_t *to)
{
    return 0x14000000 | ((((uintptr_t)to - (uintptr_t)from) >> 2) & 0x03ffffff);
}

/* Returns whether the note of a PT_GNU_PROPERTY segment marks its object as compatible with BTI. */
static bool has_bti_property(const uint32_t *words, size_t word_count)
{
    /* The note's header has 4 words. A property has a type, a size, and data padded to 8 bytes. */
    for (size_t i = 4; i + 2 < word_count; i += 2 + (words[i + 1] + 7) / 8 * 2)
        if (words[i] == GNU_PROPERTY_AARCH64_FEATURE_1_AND)
            return words[i + 2] & GNU_PROPERTY_AARCH64_FEATURE_1_BTI;
    return false;
}

int pc_patch_get_code_protection(const struct dl_phdr_info *object)
{
    for (const ElfW(Phdr) *header = object->dlpi_phdr;
         header < object->dlpi_phdr + object->dlpi_phnum; header++)
        if (header->p_type == PT_GNU_PROPERTY && (getauxval(AT_HWCAP2) & BTI_CAPABILITY) &&
            has_bti_property((const uint32_t *)(object->dlpi_addr + header->p_vaddr),
                             header->p_memsz / sizeof(uint32_t)))
            return PROT_READ | PROT_EXEC | BTI_PROTECTION;
    return PROT_READ | PROT_EXEC;
}

int pc_patch_get_syscall_number(const uint8_t *site)
{
    for (const uint8_t *code = site - 4; site - code <= MAX_NUMBER_DISTANCE; code -= 4) {
        struct pc_instruction instruction = pc_decode_instruction(code, site);

        if (instruction.written_registers & pc_syscall_number_register)
            return instruction.kind == PC_INSTRUCTION_LOAD_CONSTANT ? (int)instruction.operand
                                                                    : PC_VARIABLE_SYSCALL;
    }
    return PC_VARIABLE_SYSCALL;
}

uint8_t *pc_patch_find_site(uint8_t *code, const uint8_t *end)
{
    for (code += -(uintptr_t)code % 4; code + 4 <= end; code += 4)
        if (memcmp(code, &(uint32_t){SVC_INSTRUCTION}, 4) == 0)
            return code;
    return nullptr;
}

void pc_patch_write_syscall_stub(uint8_t *stub, const uint8_t *site, uintptr_t hook)
{
    /* `hook` sets x16 to 0 if it has made the system call. Otherwise the stub makes it. */
    constexpr uint32_t restore = 0xa8c17bf0; /* ldp x16, x30, [sp], #16 */
    struct {
        uint32_t instructions[10];
        uint64_t hook, return_address; /* stub.S reads the latter for its unwind information */
    } code = {{
                  0xa9bf7bf0, /* stp x16, x30, [sp, #-16]! */
                  0x58000130, /* ldr x16, hook */
                  0xd63f0200, /* blr x16 */
                  0xb4000090, /* cbz x16, the second restore */
                  restore,
                  SVC_INSTRUCTION,
                  encode_branch(stub + 24, site + 4),
                  restore,
                  encode_branch(stub + 32, site + 4),
              },
              hook,
              (uintptr_t)site + 4};

    memcpy(stub, &code, sizeof(code));
    __builtin___clear_cache((char *)stub, (char *)stub + sizeof(code));
}

void pc_patch_write_chain_stub(uint8_t *stub, const uint8_t *foreign_function, uintptr_t hook)
{
    struct {
        uint32_t instructions[4];
        uint64_t foreign_function, hook;
    } code = {{
                  0x58000081, /* ldr x1, foreign_function */
                  0x580000b0, /* ldr x16, hook */
                  0xd61f0200, /* br x16 */
              },
              (uintptr_t)foreign_function,
              hook};

    memcpy(stub, &code, sizeof(code));
    __builtin___clear_cache((char *)stub, (char *)stub + sizeof(code));
}

const uint8_t *pc_patch_get_jump_target(const uint8_t *code)
{
    uint32_t instruction;

    memcpy(&instruction, code, sizeof(instruction));
    return instruction >> 26 == 5 ? code + ((int32_t)(instruction << 6) >> 4) : nullptr;
}

int pc_patch_redirect_jump(const struct pc_code_segment *, uint8_t *jump, const uint8_t *stub)
{
    /* The cache maintenance after the stub was written has already made it visible. */
    __atomic_store_n((uint32_t *)(void *)jump, encode_branch(jump, stub), __ATOMIC_RELAXED);
    __builtin___clear_cache((char *)jump, (char *)jump + 4);
    return 0;
}

/* A function loads x8 before its `svc`, so a site is never its first instruction. */
int pc_patch_redirect_site(const struct pc_code_segment *segment, uint8_t *site,
                           const uint8_t *stub)
{
    return pc_patch_redirect_jump(segment, site, stub);
}

bool pc_patch_is_site_redirected(const uint8_t *site, const uint8_t *stub)
{
    return pc_patch_get_jump_target(site) == stub;
}
