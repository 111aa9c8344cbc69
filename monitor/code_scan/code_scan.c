#include "monitor/code_scan/code_scan.h"

#include "monitor/code_scan/elf_file.h"
#include "monitor/code_scan/libffi.h"
#include "monitor/hooks/libc.h"
#include "util/atomic.h"
#include "util/range.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

static constexpr size_t MAX_PATH_BYTES = 192;
static constexpr size_t MAX_WRITABLE_CODE_COUNT = 256;
static constexpr uintptr_t MAX_STACK_GUARD_BYTES = 64 << 10;

static unsigned bypasses;

/* The thread that finds the first bypass fills this in, and then sets `is_complete`. */
static struct {
    bool is_claimed, is_complete;
    char text[MAX_PATH_BYTES + 128];
} description;

/* Whether an object names liburing as a dependency, so that its calls of liburing are visible. */
static bool is_liburing_needed;

/* The stack that this thread mapped last. pthread_create() sets its protection afterwards. */
PC_THREAD_LOCAL static struct pc_range last_stack;

unsigned pc_code_scan_get_bypasses(void)
{
    /* Pairs with the fetch-or in report_bypass(). */
    return __atomic_load_n(&bypasses, __ATOMIC_SEQ_CST);
}

const char *pc_code_scan_describe_bypass(void)
{
    /* Pairs with the release in report_bypass(). */
    if (PC_LOAD_ACQUIRE(description.is_complete))
        return description.text;
    return pc_code_scan_get_bypasses() ? "some code can bypass libc" : "";
}

/* snprintf() is not async-signal-safe, so the description is `subject` followed by `predicate`. */
static void report_bypass(enum pc_bypass bypass, const char *subject, const char *predicate)
{
    if (!__atomic_exchange_n(&description.is_claimed, true, __ATOMIC_RELAXED)) {
        char *end = mempcpy(description.text, subject, strnlen(subject, MAX_PATH_BYTES));

        memcpy(end, predicate, strnlen(predicate, sizeof(description.text) - MAX_PATH_BYTES - 1));
        /* Pairs with the acquire in pc_code_scan_describe_bypass(). */
        PC_STORE_RELEASE(description.is_complete, true);
    }
    /* Pairs with the load in pc_code_scan_get_bypasses(). */
    __atomic_fetch_or(&bypasses, bypass, __ATOMIC_SEQ_CST);
}

static void report_generated_code(void)
{
    report_bypass(PC_BYPASS_GENERATED_CODE, "the process",
                  " has executable memory outside its ELF files, as for generated code");
}

/* With no parameters, io_uring_setup fails with EFAULT unless io_uring is denied. */
static void report_io_uring_user(const char *path)
{
    if (PC_RAW_SYSCALL(SYS_io_uring_setup, 0) == -EFAULT)
        report_bypass(PC_BYPASS_IO_URING, path, " uses io_uring, which can run madvise");
}

/* Reports what `file` has found in the code of `path` at `address`, except that it is liburing. */
static void report_file(const struct pc_file_report *file, const char *path, uintptr_t address)
{
    uintptr_t data_start = address + (uintptr_t)file->libffi_data_offset;

    pc_libffi_add_data((struct pc_range){data_start, data_start + file->libffi_data_bytes});
    if (file->verdict == PC_FILE_HAS_MEMORY_SYSCALL)
        report_bypass(PC_BYPASS_INSTRUCTION, path,
                      " has its own system-call instruction, which may change mappings");
    else if (file->verdict == PC_FILE_NOT_ELF)
        report_bypass(PC_BYPASS_GENERATED_CODE, path, " is executable, but is not an ELF file");
    else if (file->verdict == PC_FILE_UNREADABLE)
        report_bypass(PC_BYPASS_UNKNOWN, path,
                      " is executable, but cannot be read to look for system-call instructions");
    if (file->creates_io_uring)
        report_io_uring_user(path);
    if (file->needs_liburing)
        PC_STORE_RELAXED(is_liburing_needed, true);
}

/* If no object needs liburing, the program has loaded it in order to call it through dlsym(). */
static void check_liburing_is_needed(void)
{
    if (!PC_LOAD_RELAXED(is_liburing_needed))
        report_io_uring_user("the process");
}

/* Once this is set, no further file can change what the monitor does. */
static bool has_found_instruction(void)
{
    return pc_code_scan_get_bypasses() & PC_BYPASS_INSTRUCTION;
}

struct maps_scan {
    struct pc_range previous_guard; /* the last mapping that could be a stack's guard */
    struct pc_range
        writable_code[MAX_WRITABLE_CODE_COUNT]; /* examined once libffi has been found */
    size_t writable_code_count;
    bool has_liburing, has_executable_main_stack, has_executable_thread_stack;
};

static void scan_path(struct maps_scan *scan, const char *path, size_t offset,
                      struct pc_range range)
{
    long fd = PC_RAW_SYSCALL(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct pc_file_report file = {.verdict = PC_FILE_UNREADABLE};

    if (fd >= 0) {
        file = pc_scan_elf_file((int)fd, offset, range.end - range.start);
        PC_RAW_SYSCALL(SYS_close, fd);
    }
    report_file(&file, path, range.start);
    scan->has_liburing |= file.is_liburing;
}

static void record_writable_code(struct maps_scan *scan, struct pc_range range)
{
    if (scan->writable_code_count == MAX_WRITABLE_CODE_COUNT)
        report_generated_code();
    else
        scan->writable_code[scan->writable_code_count++] = range;
}

static bool is_kernel_code(const char *name)
{
    return !strcmp(name, "[vdso]") || !strcmp(name, "[vsyscall]") || !strcmp(name, "[uprobes]");
}

/* The format of `line` is "start-end permissions offset device inode name". */
static void scan_mapping(struct maps_scan *scan, char *line)
{
    char permissions[5], *next;
    struct pc_range range = {.start = strtoul(line, &next, 16)};

    range.end = strtoul(next + 1, &next, 16);
    memcpy(permissions, next + 1, sizeof(permissions));
    size_t offset = strtoul(next + sizeof(permissions), &next, 16);
    uint64_t inode = strtoull(strchrnul(next + 1, ' '), &next, 10);
    char *name = next + strspn(next, " ");
    *strchrnul(name, '\n') = '\0';

    if (!strcmp(name, "anon_inode:[io_uring]"))
        report_io_uring_user("the process");
    if (!memcmp(permissions, "---p", 4) && range.end - range.start <= MAX_STACK_GUARD_BYTES)
        scan->previous_guard = range;
    if (permissions[2] != 'x' || is_kernel_code(name) || pc_libc_is_hooked_code(range))
        return;
    if (!strcmp(name, "[stack]"))
        scan->has_executable_main_stack = true;
    else if (!inode && permissions[1] == 'w' && scan->previous_guard.end == range.start)
        scan->has_executable_thread_stack = true;
    else if (!inode || permissions[1] == 'w' || permissions[3] == 's')
        record_writable_code(scan, range);
    else
        scan_path(scan, name, offset, range);
}

static void scan_existing_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "rce"); /* 'c': no cancellation points */
    struct maps_scan scan = {};
    size_t capacity = 0, line_count = 0;
    char *line = nullptr;

    for (; maps && !has_found_instruction() && getline(&line, &capacity, maps) > 0; line_count++)
        scan_mapping(&scan, line);
    if (!has_found_instruction() && (!line_count || !feof(maps)))
        report_bypass(PC_BYPASS_UNKNOWN, "/proc/self/maps", " cannot be read to find all code");
    free(line);
    if (maps)
        fclose(maps);

    for (size_t i = 0; i < scan.writable_code_count; i++)
        if (!pc_libffi_owns_range(scan.writable_code[i]))
            report_generated_code();
    if (scan.has_liburing)
        check_liburing_is_needed();
    /* Stacks are all executable or none is. They hold only trampolines of nested functions. */
    if (scan.has_executable_thread_stack && !scan.has_executable_main_stack)
        report_generated_code();
}

unsigned pc_code_scan_start(void)
{
    static bool has_started;

    if (!has_started) {
        scan_existing_mappings();
        if (!pc_libc_has_patched_loader())
            report_bypass(PC_BYPASS_UNKNOWN, "the dynamic loader",
                          " cannot be patched to report the objects that it loads");
        has_started = true;
    }
    return pc_code_scan_get_bypasses();
}

/* Writes the path of the open file `fd` to `path`, which must be zeroed. */
static void get_path(int fd, char path[MAX_PATH_BYTES])
{
    char link[32] = "/proc/self/fd/", *digit = link + strlen(link);

    for (int remaining = fd; remaining >= 10; remaining /= 10)
        digit++;
    for (; *digit != '/'; fd /= 10)
        *digit-- = (char)('0' + fd % 10);
    if (PC_RAW_SYSCALL(SYS_readlinkat, AT_FDCWD, (long)link, (long)path, MAX_PATH_BYTES - 1) < 0)
        memcpy(path, "a mapped file", sizeof("a mapped file"));
}

static void scan_descriptor(int fd, size_t offset, uintptr_t address, size_t length)
{
    struct pc_file_report file = pc_scan_elf_file(fd, offset, length);
    char path[MAX_PATH_BYTES] = "";

    if (file.verdict != PC_FILE_HARMLESS || file.creates_io_uring)
        get_path(fd, path);
    report_file(&file, path, address);
    if (file.is_liburing)
        check_liburing_is_needed();
}

/* Each of these returns whether its call has added code. */

/* mmap(address, length, protection, flags, fd, offset) */
static bool check_mmap(const long *arguments, uintptr_t address)
{
    long protection = arguments[2], flags = arguments[3];

    if ((flags & MAP_STACK) && (flags & MAP_ANONYMOUS)) {
        last_stack = (struct pc_range){address, address + (size_t)arguments[1]};
        return false;
    }
    if (!(protection & PROT_EXEC))
        return false;
    if (pc_libffi_is_allocating())
        return false;
    if ((protection & PROT_WRITE) || (flags & (MAP_TYPE | MAP_ANONYMOUS)) != MAP_PRIVATE)
        report_generated_code();
    else if (!has_found_instruction())
        scan_descriptor((int)arguments[4], (size_t)arguments[5], address, (size_t)arguments[1]);
    return true;
}

/* mprotect(address, length, protection). The memory may have been written, so no file shows it. */
static bool check_mprotect(const long *arguments)
{
    struct pc_range range = {(uintptr_t)arguments[0],
                             (uintptr_t)arguments[0] + (size_t)arguments[1]};
    bool is_stack = (arguments[2] & PROT_GROWSDOWN) ||
                    (range.start >= last_stack.start && range.end == last_stack.end);

    if (!(arguments[2] & PROT_EXEC) || is_stack || pc_libc_is_hooked_code(range))
        return false;
    report_generated_code();
    return true;
}

static bool check_syscall(long number, const long *arguments, long result)
{
    switch (number) {
    case SYS_mmap:
        return check_mmap(arguments, (uintptr_t)result);
    case SYS_munmap:
        pc_libffi_remove_data((struct pc_range){(uintptr_t)arguments[0],
                                                (uintptr_t)arguments[0] + (size_t)arguments[1]});
        return false;
    case SYS_mprotect:
    case SYS_pkey_mprotect:
        return check_mprotect(arguments);
    case SYS_shmat:
        if (arguments[2] & SHM_EXEC)
            report_generated_code();
        return arguments[2] & SHM_EXEC;
    case SYS_io_uring_setup:
        report_io_uring_user("the process");
        return true;
    default:
        return false;
    }
}

unsigned pc_code_scan_check_syscall(long number, const long arguments[6], long result)
{
    int saved_errno = errno;
    bool has_added_code = !pc_is_syscall_error(result) && check_syscall(number, arguments, result);

    errno = saved_errno;
    return has_added_code ? pc_code_scan_get_bypasses() : 0;
}
