#include "monitor/hooks/libc.h"

#include "monitor/hooks/patch.h"
#include "monitor/hooks/syscall_handlers.h"
#include "monitor/proc_maps.h"
#include "util/raw_syscall.h"
#include "util/symbol.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/lib-names.h>
#include <stdcountof.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/param.h>

static constexpr size_t MAX_STUBS = 64;
static constexpr int MAX_MAP_ATTEMPTS = 8;
static constexpr long INVALID_ADDRESS = 1;
static constexpr long INVALID_ID = -1;

struct libc_function {
    const char *name;
    long test_arguments[2]; /* of a call that has no effect, or 0 for no test; the rest are 0 */
    /*
     * Whether to wrap another library's replacement of the function. UCX's brk makes the system
     * call directly, so no hook would see it. brk and sbrk also have no test call, since any call
     * writes libc's copy of the program break.
     */
    enum : uint8_t { CHAIN_NONE, CHAIN_BRK, CHAIN_SBRK } chain;
    bool is_patched;
    struct pc_range code; /* empty if this libc lacks the function */
};

static struct libc_function functions[] = {
    {.name = "munmap", .test_arguments = {INVALID_ADDRESS}},
    {.name = "mmap", .test_arguments = {INVALID_ADDRESS}},
    {.name = "mremap", .test_arguments = {INVALID_ADDRESS}},
    {.name = "remap_file_pages", .test_arguments = {INVALID_ADDRESS}},
    {.name = "madvise", .test_arguments = {INVALID_ADDRESS}},
    {.name = "posix_madvise", .test_arguments = {INVALID_ADDRESS}},
    {.name = "process_madvise", .test_arguments = {INVALID_ID}},
    {.name = "mprotect", .test_arguments = {INVALID_ADDRESS}},
    {.name = "pkey_mprotect"},
    {.name = "shmat", .test_arguments = {INVALID_ID}},
    {.name = "shmdt", .test_arguments = {INVALID_ADDRESS}},
    {.name = "syscall", .test_arguments = {SYS_munmap, INVALID_ADDRESS}},
    {.name = "brk", .chain = CHAIN_BRK},
    {.name = "sbrk", .chain = CHAIN_SBRK},
};

static const struct libc_function *const munmap_function = &functions[0];

/* The smallest range that contains all of those functions. */
static struct pc_range libc_text = {.start = UINTPTR_MAX};

/* An ELF object whose code is patched. */
struct patched_object {
    struct pc_code_segment code; /* whole pages */
    /*
     * One page of stubs near the code, and the site or foreign function that each serves. A stub is
     * never reassigned, because another library may save a jump to it and restore that jump later.
     * They are written under the process lock.
     */
    uint8_t *stubs;
    const uint8_t *stub_keys[MAX_STUBS];
};

/* The dynamic loader has its own copies of mmap and other functions, which have no symbols. */
static struct patched_object libc, loader;
static bool has_patched_loader;

PC_THREAD_LOCAL static enum : uint8_t { TEST_IDLE, TEST_RUNNING, TEST_PASSED } test_state;

/* Sets the code of `libc` or `loader` if `object` is one of them. */
static int find_code_segment(struct dl_phdr_info *object, size_t, void *)
{
    for (const ElfW(Phdr) *header = object->dlpi_phdr;
         header < object->dlpi_phdr + object->dlpi_phnum; header++) {
        uintptr_t start = object->dlpi_addr + header->p_vaddr, end = start + header->p_memsz;

        if (header->p_type != PT_LOAD || !(header->p_flags & PF_X))
            continue;
        /* pc_page_size is not set yet. */
        uintptr_t page_mask = getauxval(AT_PAGESZ) - 1;
        struct pc_code_segment code = {(uint8_t *)(start & ~page_mask),
                                       (uint8_t *)((end + page_mask) & ~page_mask),
                                       pc_patch_get_code_protection(object)};
        if (start <= libc_text.start && libc_text.end <= end)
            libc.code = code;
        else if (start <= _r_debug.r_brk && _r_debug.r_brk < end)
            loader.code = code;
    }
    return 0;
}

/* Runs at load time, because dlopen must not be called under one of this library's locks. */
[[gnu::constructor]] static void find_functions(void)
{
    void *handle = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);

    if (!handle)
        return;
    for (size_t i = 0; i < countof(functions); i++) {
        struct pc_range code = functions[i].code =
            pc_get_symbol_extent(dlsym(handle, functions[i].name));

        if (code.start)
            libc_text =
                (struct pc_range){MIN(libc_text.start, code.start), MAX(libc_text.end, code.end)};
    }
    dlclose(handle);
    dl_iterate_phdr(find_code_segment, nullptr);
    dlerror(); /* clears the error of a missing symbol */
}

bool pc_libc_overlaps_range(uintptr_t start, uintptr_t end)
{
    return start < libc_text.end && end > libc_text.start;
}

static bool has_page(const struct patched_object *object, const uint8_t *page)
{
    return (page >= object->code.start && page < object->code.end) ||
           page == PC_LOAD_RELAXED(object->stubs);
}

bool pc_libc_is_hooked_code(struct pc_range range)
{
    for (uintptr_t page = range.start; page < range.end; page += pc_page_size)
        if (!has_page(&libc, (const uint8_t *)page) && !has_page(&loader, (const uint8_t *)page))
            return false;
    return true;
}

bool pc_libc_has_patched_loader(void)
{
    return PC_LOAD_RELAXED(has_patched_loader);
}

static uintptr_t get_distance(uintptr_t first, uintptr_t second)
{
    return MAX(first, second) - MIN(first, second);
}

struct gap_search {
    uintptr_t target, previous_end, nearest_page;
};

/* Considers the unmapped gap below `mapping`, at its end that is nearer to the target. */
static bool update_nearest_gap(const struct pc_mapping *mapping, void *context)
{
    struct gap_search *search = context;
    uintptr_t start = mapping->range.start,
              page = start <= search->target ? start - pc_page_size : search->previous_end;

    if (search->previous_end < start &&
        get_distance(page, search->target) < get_distance(search->nearest_page, search->target))
        search->nearest_page = page;
    search->previous_end = mapping->range.end;
    return true;
}

/* Maps the stubs of `object` within the range of a jump from its code, unless it has them. */
static int map_stub_page(struct patched_object *object) PC_REQUIRES(PC_PROCESS_LOCK)
{
    /* Another thread may map the chosen gap first. */
    for (int attempt = 0; !object->stubs && attempt < MAX_MAP_ATTEMPTS; attempt++) {
        struct gap_search search = {.target = (uintptr_t)object->code.start};

        pc_maps_for_each(update_nearest_gap, &search);
        long page = PC_RAW_SYSCALL(SYS_mmap, (long)search.nearest_page, (long)pc_page_size,
                                   PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        if (pc_is_syscall_error(page))
            return (int)page;
        if (get_distance((uintptr_t)page, search.target) <= pc_patch_max_distance)
            PC_STORE_RELAXED(object->stubs, (uint8_t *)page);
        else
            PC_RAW_SYSCALL(SYS_munmap, page, (long)pc_page_size);
    }
    return object->stubs ? 0 : -ERANGE;
}

/* The code stays executable, because other threads may be running it. */
static int set_code_writable(const struct pc_code_segment *code, bool is_writable)
{
    return (int)PC_RAW_SYSCALL(SYS_mprotect, (long)code->start, code->end - code->start,
                               code->protection | (is_writable ? PROT_WRITE : 0));
}

/* Returns the stub for `key`, which `write_stub` creates at the first call, or nullptr. */
static const uint8_t *get_stub(struct patched_object *object, const uint8_t *key,
                               void (*write_stub)(uint8_t *, const uint8_t *, uintptr_t),
                               uintptr_t hook) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_code_segment page = {object->stubs, object->stubs + pc_page_size,
                                   PROT_READ | PROT_EXEC};

    for (size_t i = 0; i < MAX_STUBS; i++) {
        if (!object->stub_keys[i]) {
            if (set_code_writable(&page, true) < 0)
                return nullptr;
            write_stub(object->stubs + i * PC_STUB_BYTES, key, hook);
            set_code_writable(&page, false);
            object->stub_keys[i] = key;
        }
        if (object->stub_keys[i] == key)
            return object->stubs + i * PC_STUB_BYTES;
    }
    return nullptr;
}

/* Calls `redirect`, one of the functions of patch.h, while the pages around `site` are writable. */
static int write_patch(const struct patched_object *object, uint8_t *site, const uint8_t *stub,
                       typeof(pc_patch_redirect_site) *redirect)
{
    struct pc_code_segment pages = {
        (uint8_t *)pc_align_page_down((uintptr_t)site),
        MIN((uint8_t *)pc_align_page_up((uintptr_t)site + PC_MAX_PATCH_EXTENT), object->code.end),
        object->code.protection};

    if (!stub || set_code_writable(&pages, true) < 0)
        return -EACCES;
    int ret = redirect(&pages, site, stub);
    set_code_writable(&pages, false);
    return ret;
}

static int patch_site(struct patched_object *object, uint8_t *site,
                      const struct pc_hook_entry_points *entry_points) PC_REQUIRES(PC_PROCESS_LOCK)
{
    return write_patch(
        object, site,
        get_stub(object, site, pc_patch_write_syscall_stub, (uintptr_t)entry_points->syscall_hook),
        pc_patch_redirect_site);
}

static bool jumps_to_stub(const uint8_t *code) PC_REQUIRES(PC_PROCESS_LOCK)
{
    return (uintptr_t)pc_patch_get_jump_target(code) - (uintptr_t)libc.stubs < pc_page_size;
}

static bool is_hooked_syscall(int number)
{
    return number >= 0 && number < PC_SYSCALL_COUNT &&
           (pc_hooked_syscalls[number / 64] >> number % 64 & 1);
}

static int patch_function(struct libc_function *function,
                          const struct pc_hook_entry_points *entry_points)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    uint8_t *start = (uint8_t *)function->code.start, *end = (uint8_t *)function->code.end;
    const uint8_t *foreign_function = pc_patch_get_jump_target(start);
    int ret = 0;

    if (function->chain && foreign_function && !jumps_to_stub(start))
        ret = write_patch(
            &libc, start,
            get_stub(&libc, foreign_function, pc_patch_write_chain_stub,
                     (uintptr_t)(function->chain == CHAIN_BRK ? entry_points->brk_hook
                                                              : entry_points->sbrk_hook)),
            pc_patch_redirect_jump);
    for (uint8_t *site = start; ret == 0 && (site = pc_patch_find_site(site, end)); site++) {
        int number = pc_patch_get_syscall_number(site);

        if (number == PC_VARIABLE_SYSCALL || is_hooked_syscall(number))
            ret = patch_site(&libc, site, entry_points);
    }

    bool is_patched = jumps_to_stub(start);
    for (size_t i = 0; i < MAX_STUBS; i++)
        is_patched |=
            libc.stub_keys[i] >= start && libc.stub_keys[i] < end &&
            pc_patch_is_site_redirected(libc.stub_keys[i], libc.stubs + i * PC_STUB_BYTES);
    PC_STORE_RELAXED(function->is_patched, is_patched);
    return ret;
}

/* A failure leaves libc's hooks usable, and pc_libc_has_patched_loader() reports it. */
static void patch_loader(const struct pc_hook_entry_points *entry_points)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    bool has_mmap = false, has_mprotect = false, has_munmap = false;

    if (!loader.code.start || loader.stubs || map_stub_page(&loader) < 0)
        return;
    for (uint8_t *site = loader.code.start; (site = pc_patch_find_site(site, loader.code.end));
         site++) {
        int number = pc_patch_get_syscall_number(site);

        if (is_hooked_syscall(number) && patch_site(&loader, site, entry_points) < 0)
            return;
        has_mmap |= number == SYS_mmap;
        has_mprotect |= number == SYS_mprotect;
        has_munmap |= number == SYS_munmap;
    }
    PC_STORE_RELAXED(has_patched_loader, has_mmap && has_mprotect && has_munmap);
}

int pc_libc_patch(const struct pc_hook_entry_points *entry_points)
{
    if (!pc_patch_max_distance || !libc_text.end || !libc.code.start)
        return -EOPNOTSUPP;
    int ret = map_stub_page(&libc);

    for (size_t i = 0; ret == 0 && i < countof(functions); i++)
        if (functions[i].code.start)
            ret = patch_function(&functions[i], entry_points);
    if (ret == 0)
        patch_loader(entry_points);
    return ret;
}

static bool test_function(const struct libc_function *function)
{
    /* libc's sbrk makes no system call: it calls brk. */
    if (!function->code.start || function->chain == CHAIN_SBRK)
        return true;
    /*
     * A foreign patch of brk that cannot be chained to is accepted if munmap has one too. It is
     * assumed to call syscall(2), as munmap's must have done to pass its test.
     */
    if (function->chain == CHAIN_BRK)
        return PC_LOAD_RELAXED(function->is_patched) ||
               !PC_LOAD_RELAXED(munmap_function->is_patched);
    /* No other library patches pkey_mprotect, and systemd's filters kill a process that calls it.
     */
    if (!function->test_arguments[0])
        return true;
    test_state = TEST_RUNNING;
    ((long (*)(long, long, long, long, long, long))function->code.start)(
        function->test_arguments[0], function->test_arguments[1], 0, 0, 0, 0);
    return test_state == TEST_PASSED;
}

bool pc_libc_test_hooks(void)
{
    int saved_errno = errno;
    bool has_passed = true;

    for (size_t i = 0; has_passed && i < countof(functions); i++)
        has_passed = test_function(&functions[i]);
    test_state = TEST_IDLE;
    errno = saved_errno;
    return has_passed;
}

bool pc_libc_intercept_test_call(long number, const long arguments[6])
{
    /* A signal handler or a foreign hook may make real calls during a test, with valid arguments.
     */
    if (test_state != TEST_RUNNING || (arguments[1] != 0 && number != SYS_shmdt) ||
        (arguments[0] != INVALID_ADDRESS && (int)arguments[0] != INVALID_ID))
        return false;
    test_state = TEST_PASSED;
    return true;
}
