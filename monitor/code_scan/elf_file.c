/*
 * The scan uses its own mapping of the file. The program's mapping lacks the section headers, which
 * separate code from constants, and may extend past the end of the file or be unmapped at any time.
 */
#include "monitor/code_scan/elf_file.h"

#include "monitor/code_scan/instruction.h"
#include "monitor/code_scan/syscall_number.h"
#include "util/raw_syscall.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

struct scan {
    const uint8_t *file;
    size_t file_size;
    size_t start_offset, end_offset; /* of the executable part */
    const char *soname;              /* "" if the file has none */
    struct pc_analysis_buffer *buffer;
    struct pc_file_report report;
};

/* Returns whether the system call `number` neither replaces pages nor makes memory executable. */
static bool is_harmless_or_io_uring_setup(int number)
{
    switch (number) {
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_remap_file_pages:
    case SYS_madvise:
    case SYS_process_madvise:
    case SYS_brk:
    case SYS_shmat:
    case SYS_shmdt:
    case SYS_mprotect:
    case SYS_pkey_mprotect:
        return false;
    default:
        return true;
    }
}

static bool is_harmless(int number)
{
    return number != SYS_io_uring_setup && is_harmless_or_io_uring_setup(number);
}

static bool is_harmless_or_brk(int number)
{
    return number == SYS_brk || is_harmless(number);
}

/* Returns the table of `count` entries at `offset`, or nullptr if the file cannot contain it. */
static const void *get_table(const struct scan *scan, size_t offset, size_t count,
                             size_t entry_size)
{
    return offset <= scan->file_size && count <= (scan->file_size - offset) / entry_size &&
                   offset % MIN(entry_size, sizeof(long)) == 0
               ? scan->file + offset
               : nullptr;
}

static bool has_soname(const struct scan *scan, const char *prefix)
{
    return strncmp(scan->soname, prefix, strlen(prefix)) == 0;
}

static bool is_any_number(int)
{
    return true;
}

/*
 * Before glibc 2.34, libpthread repeats setuid() and its relatives in each thread. Only those
 * system calls of that library have a number that is not a constant.
 */
static bool is_setxid_call(const struct scan *scan, const uint8_t *start, const uint8_t *code,
                           const uint8_t *end)
{
    return has_soname(scan, "libpthread.so.0") &&
           !pc_is_syscall_number_allowed(start, code, end, is_any_number, scan->buffer);
}

/* Scans the `length` bytes at `offset`, if any of them is executable. Returns whether one is. */
static bool scan_code(struct scan *scan, size_t offset, size_t length)
{
    if (offset >= scan->end_offset || offset + length <= scan->start_offset)
        return false;
    const uint8_t *start = scan->file + offset,
                  *end = start + MIN(length, scan->file_size - offset);
    /* UCX calls its own brk from its replacements of libc's brk and sbrk, which the hooks wrap. */
    bool (*is_allowed)(int) = has_soname(scan, "libucm") ? is_harmless_or_brk : is_harmless;

    for (const uint8_t *code = start; scan->report.verdict == PC_FILE_HARMLESS &&
                                      (code = pc_find_syscall_instruction(start, code, end));
         code++) {
        if (pc_is_syscall_number_allowed(start, code, end, is_allowed, scan->buffer) ||
            is_setxid_call(scan, start, code, end))
            continue;
        if (pc_is_syscall_number_allowed(start, code, end, is_harmless_or_io_uring_setup,
                                         scan->buffer))
            scan->report.creates_io_uring = true;
        else
            scan->report.verdict = PC_FILE_HAS_MEMORY_SYSCALL;
    }
    return true;
}

static bool has_string(const char *strings, size_t string_bytes, const char *string)
{
    return memmem(strings, string_bytes, string, strlen(string));
}

/* Reads the file's own name, and how it uses liburing. */
static void read_dynamic_section(struct scan *scan, const ElfW(Shdr) * section,
                                 const ElfW(Shdr) * string_section)
{
    size_t count = section->sh_size / sizeof(ElfW(Dyn)), string_bytes = string_section->sh_size;
    const ElfW(Dyn) *entries = get_table(scan, section->sh_offset, count, sizeof(*entries));
    const char *strings = get_table(scan, string_section->sh_offset, string_bytes, 1);

    if (!entries || !strings || !string_bytes || strings[string_bytes - 1])
        return;
    for (size_t i = 0; i < count; i++) {
        const char *name = strings + MIN(entries[i].d_un.d_val, string_bytes - 1);

        if (entries[i].d_tag == DT_SONAME)
            scan->soname = name;
        else if (entries[i].d_tag == DT_NEEDED && strstr(name, "liburing"))
            scan->report.needs_liburing = true;
    }
    scan->report.is_liburing = has_soname(scan, "liburing");
    /* The BTL's own rings run no memory call. */
    if (!scan->report.is_liburing && !has_soname(scan, "libpincache-btl.so"))
        scan->report.creates_io_uring = has_string(strings, string_bytes, "io_uring_queue_init") ||
                                        has_string(strings, string_bytes, "io_uring_setup");
}

static void find_libffi_data(struct scan *scan, const ElfW(Shdr) * sections, size_t count)
{
    uintptr_t mapped_address = 0; /* of the executable part, in the file's own addresses */

    /* The code sections precede .bss. */
    for (const ElfW(Shdr) *section = sections; section < sections + count; section++) {
        if (section->sh_flags & SHF_EXECINSTR) {
            mapped_address = section->sh_addr - section->sh_offset + scan->start_offset;
        } else if (section->sh_type == SHT_NOBITS && !(section->sh_flags & SHF_TLS)) {
            scan->report.libffi_data_offset = (ptrdiff_t)(section->sh_addr - mapped_address);
            scan->report.libffi_data_bytes = section->sh_size;
        }
    }
}

static void scan_sections(struct scan *scan)
{
    const ElfW(Ehdr) *header = get_table(scan, 0, 1, sizeof(*header));

    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0) {
        scan->report.verdict = PC_FILE_NOT_ELF;
        return;
    }
    const ElfW(Shdr) *sections =
        get_table(scan, header->e_shoff, header->e_shnum, sizeof(*sections));
    size_t count = sections ? header->e_shnum : 0;

    for (size_t i = 0; i < count; i++)
        if (sections[i].sh_type == SHT_DYNAMIC && sections[i].sh_link < count)
            read_dynamic_section(scan, &sections[i], &sections[sections[i].sh_link]);
    if (has_soname(scan, "libffi"))
        find_libffi_data(scan, sections, count);
    /* liburing maps and unmaps only its own rings and tables. What matters is who calls it. */
    if (scan->report.is_liburing)
        return;

    bool has_code_section = false;
    for (size_t i = 0; i < count; i++)
        if (sections[i].sh_flags & SHF_EXECINSTR)
            has_code_section |= scan_code(scan, sections[i].sh_offset, sections[i].sh_size);
    if (!has_code_section)
        scan_code(scan, scan->start_offset, scan->end_offset - scan->start_offset);
}

struct pc_file_report pc_scan_elf_file(int fd, size_t offset, size_t length)
{
    struct stat status = {};

    /* Mapping a device could have side effects. */
    if (fstat(fd, &status) == 0 && !S_ISREG(status.st_mode))
        return (struct pc_file_report){.verdict = PC_FILE_NOT_ELF};
    size_t file_size = (size_t)status.st_size;
    long file = PC_RAW_SYSCALL(SYS_mmap, 0, (long)file_size, PROT_READ, MAP_PRIVATE, fd),
         buffer = PC_RAW_SYSCALL(SYS_mmap, 0, sizeof(struct pc_analysis_buffer),
                                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    struct scan scan = {
        .file = (const uint8_t *)file,
        .file_size = file_size,
        .start_offset = MIN(offset, file_size),
        .end_offset = MIN(offset + length, file_size),
        .soname = "",
        .buffer = (struct pc_analysis_buffer *)buffer,
    };

    if (pc_is_syscall_error(file) || pc_is_syscall_error(buffer))
        scan.report.verdict = PC_FILE_UNREADABLE;
    else
        scan_sections(&scan);
    if (!pc_is_syscall_error(file))
        PC_RAW_SYSCALL(SYS_munmap, file, (long)file_size);
    if (!pc_is_syscall_error(buffer))
        PC_RAW_SYSCALL(SYS_munmap, buffer, sizeof(struct pc_analysis_buffer));
    return scan.report;
}
