/* The x86-64 patch at each alignment, and foreign patches of libc that the hooks cannot follow. */
#include "monitor/hooks/patch.h"
#include "monitor/hooks/syscall_handlers.h"
#include "tests/support/fake_registrar.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static constexpr int CACHE_LINE_BYTES = 64;
static constexpr long HOOK_RESULT = 1 << 30;
static constexpr int ALL_PERMISSIONS = PROT_READ | PROT_WRITE | PROT_EXEC;

/* This program links its own copy of the patcher, whose stubs call the function below. */
uint64_t pc_hooked_syscalls[PC_SYSCALL_COUNT / 64] = {UINT64_C(1) << SYS_getpid};
uintptr_t pc_page_size = 4096;

long pc_hook_syscall(long number, const long arguments[6])
{
    __asm__ volatile("pxor %%xmm0, %%xmm0; pxor %%xmm15, %%xmm15" ::: "xmm0", "xmm15");
    return number == SYS_getpid ? HOOK_RESULT + arguments[0] : -1;
}

static long (*patched_function)(long);
static atomic_bool is_running;

static void *call_until_hooked(void *pid)
{
    long result;

    while ((result = patched_function(7)) == (long)pid)
        is_running = true;
    return (void *)result;
}

/* A function that starts with its site, as munmap does. A no-op of 5 bytes pads it. */
static const uint8_t padded_getpid[] = {0xb8, SYS_getpid, 0,    0,    0, 0x0f, 0x05,
                                        0xc3, 0x0f,       0x1f, 0x44, 0, 0};
static constexpr size_t UNPADDED_GETPID_BYTES = 8;

/* Returns two pages for functions, followed by one for a stub. */
static uint8_t *map_code(void)
{
    return mmap(nullptr, 3 * page, ALL_PERMISSIONS, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void patch_only_site(uint8_t *code, const uint8_t *expected_site)
{
    struct pc_code_segment segment = {code, code + 2 * page, PROT_READ | PROT_EXEC};
    uint8_t *site = pc_patch_find_site(code, segment.end), *stub = segment.end;

    ck_assert_ptr_eq(site, expected_site);
    pc_patch_write_syscall_stub(stub, site, (uintptr_t)pc_hook_enter);
    ck_assert_int_eq(pc_patch_redirect_site(&segment, site, stub), 0);
    ck_assert(pc_patch_is_site_redirected(site, stub));
    ck_assert_ptr_null(pc_patch_find_site(code, segment.end));
}

/* The index selects the offset in the last cache line of a page, and whether there is padding. */
START_TEST(running_code_is_patched_at_any_cache_line_offset)
{
    bool has_padding = _i < CACHE_LINE_BYTES;
    uint8_t *code = map_code(), *site = code + page - CACHE_LINE_BYTES + _i % CACHE_LINE_BYTES;
    pthread_t thread;
    void *result;

    memcpy(site, padded_getpid, has_padding ? sizeof(padded_getpid) : UNPADDED_GETPID_BYTES);
    *(void **)&patched_function = site;
    ck_assert_int_eq(pthread_create(&thread, nullptr, call_until_hooked, (void *)(long)getpid()),
                     0);
    while (!is_running)
        sched_yield();
    patch_only_site(code, site);
    pthread_join(thread, &result);
    ck_assert_int_eq((long)result, HOOK_RESULT + 7);
    if (has_padding)
        ck_assert_uint_eq(*site, padded_getpid[0]);
}
END_TEST

/* Does what the kernel does at a uprobe: executes the file's instruction, and continues after it.
 */
static void emulate_probed_instruction(int, siginfo_t *, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

    registers[REG_RAX] = SYS_getpid;
    registers[REG_RIP] += 4;
}

/* Index 0 sets the probe before the patch, and index 1 after it. */
START_TEST(hook_survives_a_uprobe_on_the_first_byte)
{
    constexpr uint8_t breakpoint = 0xcc;
    uint8_t *code = memcpy(map_code(), padded_getpid, sizeof(padded_getpid));

    sigaction(
        SIGTRAP,
        &(struct sigaction){.sa_sigaction = emulate_probed_instruction, .sa_flags = SA_SIGINFO},
        nullptr);
    *(void **)&patched_function = code;
    if (_i == 0)
        code[0] = breakpoint;
    patch_only_site(code, code);
    code[0] = breakpoint;
    ck_assert_int_eq(patched_function(7), HOOK_RESULT + 7);
    code[0] = padded_getpid[0];
    ck_assert_int_eq(patched_function(7), HOOK_RESULT + 7);
}
END_TEST

/* Another library's patch may restore the original site, but not the padding. */
START_TEST(restored_site_is_patched_again_through_the_same_padding)
{
    uint8_t *code = memcpy(map_code(), padded_getpid, sizeof(padded_getpid));

    patch_only_site(code, code);
    memcpy(code, padded_getpid, UNPADDED_GETPID_BYTES);
    patch_only_site(code, code);
    ck_assert_uint_eq(code[0], padded_getpid[0]);
    *(void **)&patched_function = code;
    ck_assert_int_eq(patched_function(7), HOOK_RESULT + 7);
}
END_TEST

START_TEST(first_bytes_of_libc_functions_are_unchanged)
{
    static const char *const names[] = {"munmap", "mmap",  "mremap", "madvise", "mprotect",
                                        "shmat",  "shmdt", "brk",    "syscall"};
    const uint8_t *entry = dlsym(dlopen(LIBC_SO, RTLD_LAZY), names[_i]);
    uint8_t first_byte = *entry;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    ck_assert(get_stats().monitors & PINCACHE_MONITOR_HOOKS);
    ck_assert_msg(*entry == first_byte, "the first byte of %s has changed", names[_i]);
}
END_TEST

START_TEST(hook_preserves_vector_registers)
{
    static const uint8_t function_code[] = {
        0x66, 0x44,       0x0f, 0x28, 0xf8, /* movapd %xmm0, %xmm15 */
        0xb8, SYS_getpid, 0,    0,    0,    /* mov $SYS_getpid, %eax */
        0x0f, 0x05,                         /* syscall */
        0xf2, 0x41,       0x0f, 0x58, 0xc7, /* addsd %xmm15, %xmm0 */
        0xc3,                               /* ret */
    };
    uint8_t *code = memcpy(map_code(), function_code, sizeof(function_code));

    patch_only_site(code, code + 5);
    ck_assert_double_eq(((double (*)(double))(uintptr_t)code)(1.5), 3.0);
}
END_TEST

/* Sets a uprobe on libc's munmap in this process. Returns a descriptor that counts the calls. */
static int open_munmap_uprobe(void)
{
    void *entry = dlsym(dlopen(LIBC_SO, RTLD_LAZY), "munmap");
    FILE *type_file = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    char type_text[16];
    Dl_info libc;

    ck_assert(type_file && fgets(type_text, sizeof(type_text), type_file) && dladdr(entry, &libc));
    fclose(type_file);
    struct perf_event_attr attributes = {
        .type = (uint32_t)strtoul(type_text, nullptr, 10),
        .size = sizeof(attributes),
        .uprobe_path = (uintptr_t)libc.dli_fname,
        .probe_offset = (uintptr_t)entry - (uintptr_t)libc.dli_fbase,
    };
    int fd = (int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
    ck_assert_int_ge(fd, 0);
    return fd;
}

static void assert_munmap_invalidates(size_t page_index)
{
    acquire_and_release(page_index, 1, 0);
    ck_assert(is_cached(page_index, 1, 0));
    ck_assert_int_eq(munmap(memory + page_index * page, page), 0);
    ck_assert(!is_cached(page_index, 1, 0));
}

/* Index 0 sets the probe before the hooks are installed, and index 1 afterwards. */
START_TEST(hooks_work_during_and_after_a_real_uprobe)
{
    int fd = _i == 0 ? open_munmap_uprobe() : -1;
    uint64_t call_count = 0;

    config.use_kernel_cache = false;
    open_fixture_cache(0);
    assert_munmap_invalidates(0);
    if (_i == 1)
        fd = open_munmap_uprobe();
    assert_munmap_invalidates(1);
    ck_assert_int_eq(read(fd, &call_count, sizeof(call_count)), sizeof(call_count));
    ck_assert_uint_gt(call_count, 0);
    close(fd);
    assert_munmap_invalidates(2);
}
END_TEST

/* A replacement for munmap with a system call that is not in the form of a site. */
static const uint8_t foreign_munmap[] = {0x6a, SYS_munmap, 0x58, 0x0f, 0x05, 0xc3};

static void write_code(uint8_t *destination, const uint8_t *bytes)
{
    uint8_t *start = destination - (uintptr_t)destination % page;

    ck_assert_int_eq(mprotect(start, page, ALL_PERMISSIONS), 0);
    memcpy(destination, bytes, sizeof(foreign_munmap));
    ck_assert_int_eq(mprotect(start, page, PROT_READ | PROT_EXEC), 0);
}

/* Bit 0 of the index: the foreign patch precedes the hooks. Bit 1: userfaultfd is off. */
START_TEST(hooks_are_inactive_while_a_foreign_patch_replaces_munmap)
{
    uint8_t *entry = dlsym(dlopen(LIBC_SO, RTLD_LAZY), "munmap"),
            saved_code[sizeof(foreign_munmap)];

    config.use_kernel_cache = !(_i & 2);
    if (!(_i & 1)) {
        open_fixture_cache(0);
        acquire_and_release(0, 1, 0);
    }
    memcpy(saved_code, entry, sizeof(saved_code));
    write_code(entry, foreign_munmap);
    if (_i & 1)
        open_fixture_cache(0);
    ck_assert(!(get_stats().monitors & PINCACHE_MONITOR_HOOKS));
    acquire_and_release(0, 1, 0);
    munmap(memory, page);
    ck_assert(!is_cached(0, 1, 0));

    write_code(entry, saved_code);
    ck_assert(get_stats().monitors & PINCACHE_MONITOR_HOOKS);
    ck_assert_uint_eq(acquire_and_release(2, 1, 0), acquire_and_release(2, 1, 0));
    munmap(memory + 2 * page, page);
    ck_assert(!is_cached(2, 1, 0));
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("patch");
    TCase *tcase = add_cache_tcase(suite, "patch");

    tcase_add_loop_test(tcase, running_code_is_patched_at_any_cache_line_offset, 0,
                        2 * CACHE_LINE_BYTES);
    tcase_add_loop_test(tcase, hook_survives_a_uprobe_on_the_first_byte, 0, 2);
    tcase_add_test(tcase, restored_site_is_patched_again_through_the_same_padding);
    tcase_add_loop_test(tcase, first_bytes_of_libc_functions_are_unchanged, 0, 9);
    tcase_add_test(tcase, hook_preserves_vector_registers);
    tcase_add_loop_test(tcase, hooks_are_inactive_while_a_foreign_patch_replaces_munmap, 0, 4);
    /* A real uprobe needs root, which only the emulated guest guarantees. */
    if (getenv("SOFTROCE_GUEST"))
        tcase_add_loop_test(add_cache_tcase(suite, "uprobe"),
                            hooks_work_during_and_after_a_real_uprobe, 0, 2);
    return run_suite(suite);
}
