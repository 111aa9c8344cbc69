/*
 * Hooked calls, the subscriber list and forks. A memory call that a test makes while it holds the
 * process lock takes the same path as one in a signal handler that has interrupted the lock's
 * owner.
 */

/*
 * This copy replaces the monitor's own, and renames the two functions that the tests intercept.
 * The linker's --wrap would miss the calls that -flto resolves.
 */
#define pc_libc_has_patched_loader has_patched_real_loader
#define pc_libc_test_hooks test_real_hooks
#include "monitor/hooks/libc.c" /* NOLINT(bugprone-suspicious-include): see above. */
#undef pc_libc_has_patched_loader
#undef pc_libc_test_hooks

#include "monitor/changes.h"
#include "monitor/classify.h"
#include "monitor/vma_map.h"
#include "tests/monitor/fake_subscriber.h"
#include "tests/support/resource_usage.h"
#include "tests/support/syscall_paths.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/lib-names.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static constexpr int MORE_THAN_ANY_TABLE = 2000;

static void map_page(size_t index, enum call_path path, int type)
{
    ck_assert_ptr_eq(
        call_mmap(path, get_page(index), pc_page_size, type | MAP_ANONYMOUS | MAP_FIXED, -1),
        get_page(index));
}

static void begin_drop(struct pc_change *change, size_t index)
{
    pc_change_begin(change, PC_CHANGE_DROP_PAGES, get_page_range(index).start,
                    get_page_range(index).end);
}

static void *find_libc_munmap(void)
{
    return dlsym(dlopen(LIBC_SO, RTLD_LAZY), "munmap");
}

/* Index 1: the call begins without the process lock. */
START_TEST(range_of_a_call_in_flight_is_not_cacheable)
{
    struct pc_change change;

    start_monitor(ALL_BACKENDS);
    cache_page(4);
    if (_i) {
        pc_monitor_acquire_lock();
        begin_drop(&change, 4);
        pc_monitor_release_lock();
    } else {
        begin_drop(&change, 4);
    }
    ck_assert(!has_region(&subscriber, 4));
    ck_assert_int_eq(query_page(4).uncached_reason, PC_UNCACHED_RACED);
    ck_assert_uint_eq(query_page(2).extent.end, change.range.start);
    ck_assert_uint_eq(query_page(6).extent.start, change.range.end);
    pc_change_end(&change, change.range.end);
    cache_page(4);
}
END_TEST

START_TEST(call_without_a_slot_prevents_all_caching)
{
    static struct pc_change changes[MORE_THAN_ANY_TABLE];

    start_monitor(PINCACHE_MONITOR_HOOKS);
    for (int i = 0; i < MORE_THAN_ANY_TABLE; i++)
        begin_drop(&changes[i], i == MORE_THAN_ANY_TABLE - 1);
    ck_assert_int_eq(query_page(1).uncached_reason, PC_UNCACHED_RACED);
    for (int i = 0; i < MORE_THAN_ANY_TABLE; i++)
        pc_change_end(&changes[i], changes[i].range.end);
    cache_page(0);
    cache_page(1);
}
END_TEST

START_TEST(queued_event_prevents_caching)
{
    struct pc_range_info info;

    start_monitor(PINCACHE_MONITOR_HOOKS);
    pc_monitor_acquire_lock();
    madvise(memory, pc_page_size, MADV_DONTNEED);
    int ret = pc_monitor_query_range(&subscriber.base, get_page_range(0), &info);
    pc_monitor_release_lock();
    ck_assert_int_eq(ret, 0);
    ck_assert_int_eq(info.uncached_reason, PC_UNCACHED_RACED);
}
END_TEST

START_TEST(mapping_replaced_without_the_lock_is_classified_again)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    cache_page(0);
    cache_page(1);
    pc_monitor_acquire_lock();
    map_page(0, VIA_LIBC, MAP_SHARED);
    pc_monitor_release_lock();
    ck_assert(!has_region(&subscriber, 0));
    ck_assert(has_region(&subscriber, 1));
    ck_assert_int_eq(query_page(0).uncached_reason, PC_UNCACHED_SHARED);
}
END_TEST

START_TEST(queue_overflow_invalidates_and_reclassifies_all_memory)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    cache_page(1);
    pc_monitor_acquire_lock();
    for (int i = 0; i < MORE_THAN_ANY_TABLE; i++)
        madvise(memory, pc_page_size, MADV_DONTNEED);
    map_page(1, VIA_LIBC, MAP_SHARED);
    pc_monitor_release_lock();
    ck_assert(!has_region(&subscriber, 1));
    ck_assert_int_eq(query_page(1).uncached_reason, PC_UNCACHED_SHARED);
    ck_assert(!(pc_monitor_get_status() & PC_STATUS_HOOKS_BYPASSED));
}
END_TEST

/* The events of the munmap, and of the mmap that follows it, do not fit in the queue. */
START_TEST(queue_overflow_leaves_no_slow_mode)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    munmap(get_page(1), pc_page_size);
    pc_monitor_acquire_lock();
    for (int i = 0; i < MORE_THAN_ANY_TABLE; i++)
        madvise(memory, pc_page_size, MADV_DONTNEED);
    map_page(1, VIA_LIBC, MAP_PRIVATE);
    pc_monitor_release_lock();
    cache_page(1);
    ck_assert_uint_eq(subscriber.validation_flags[1], PC_REQUIRES_HOOKS);
    ck_assert_int_eq(pc_monitor_enter(), 0);
    ck_assert_uint_eq(pc_monitor_get_status(), PC_STATUS_READY);
}
END_TEST

START_TEST(queue_overflow_reaches_only_the_owner_that_lost_a_report)
{
    static struct fake_subscriber owner = {.has_region[1] = true}, other = {.has_region[1] = true};

    start_monitor(PINCACHE_MONITOR_HOOKS);
    add_subscriber(&owner, 0);
    add_subscriber(&other, 0);
    pc_monitor_acquire_lock();
    for (int i = 0; i < MORE_THAN_ANY_TABLE; i++)
        pc_monitor_report_change(&owner.base, get_page_range(0));
    pc_monitor_report_change(&owner.base, get_page_range(1));
    pc_monitor_release_lock();
    ck_assert(!has_region(&owner, 1));
    ck_assert(has_region(&other, 1));
}
END_TEST

START_TEST(subscriber_receives_only_its_own_changes)
{
    static struct fake_subscriber owner = {.has_region = {true, true, true}};

    start_monitor(PINCACHE_MONITOR_HOOKS);
    add_subscriber(&owner, 0);
    cache_page(1);
    munmap(memory, pc_page_size);
    ck_assert(has_region(&owner, 0));

    pc_monitor_acquire_lock();
    pc_monitor_report_change(&owner.base, get_page_range(1));
    pc_monitor_release_lock();
    ck_assert(!has_region(&owner, 1));
    ck_assert(has_region(&subscriber, 1));

    /* A queued report can outlive its subscriber. */
    remove_subscriber(&owner);
    pc_monitor_acquire_lock();
    pc_monitor_report_change(&owner.base, get_page_range(2));
    pc_monitor_release_lock();
    ck_assert(has_region(&owner, 2));
}
END_TEST

/* The region is marked as trusted by hand, because userfaultfd would report the unmap first. */
START_TEST(new_mapping_over_a_trusted_region_reveals_a_bypass)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    cache_page(0);
    subscriber.validation_flags[0] = 0;
    call_munmap(VIA_INLINE, memory, pc_page_size);
    ck_assert_ptr_eq(call_mmap(VIA_LIBC, memory, pc_page_size,
                               MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1),
                     memory);
    ck_assert(!has_region(&subscriber, 0));
    ck_assert(pc_monitor_get_status() & PC_STATUS_HOOKS_BYPASSED);
    ck_assert_int_eq(query_page(0).uncached_reason, PC_UNCACHED_SHARED);
}
END_TEST

START_TEST(mapping_created_without_the_lock_replaces_old_entries)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    cache_page(0);
    call_munmap(VIA_INLINE, memory, pc_page_size);
    pc_monitor_acquire_lock();
    char *address = call_mmap(VIA_LIBC, memory, pc_page_size,
                              MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
    pc_monitor_release_lock();
    ck_assert_ptr_eq(address, memory);
    ck_assert(!has_region(&subscriber, 0));
    ck_assert_int_eq(query_page(0).uncached_reason, PC_UNCACHED_SHARED);
}
END_TEST

static bool is_loader_unpatched;

bool pc_libc_has_patched_loader(void)
{
    return !is_loader_unpatched && has_patched_real_loader();
}

/* Page 1 follows a writable file mapping, as a library's .bss does. Index 1: no loader patch. */
START_TEST(library_memory_is_trusted_only_if_the_loader_is_hooked)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    ck_assert_ptr_eq(call_mmap(VIA_LIBC, memory, pc_page_size, MAP_PRIVATE | MAP_FIXED,
                               memfd_create("data", MFD_CLOEXEC)),
                     memory);
    is_loader_unpatched = _i;
    pid_t pid = fork();
    if (pid == 0) {
        ck_assert_int_eq(pc_monitor_enter(), 0);
        add_subscriber(&subscriber, PINCACHE_MONITOR_HOOKS);
        _exit(query_page(1).uncached_reason != (_i ? PC_UNCACHED_UNMONITORED : PC_CACHEABLE));
    }
    assert_child_succeeds(pid);
}
END_TEST

static void set_libc_writable(bool is_writable)
{
    ck_assert_int_eq(mprotect((void *)pc_align_page_down((uintptr_t)find_libc_munmap()),
                              pc_page_size, PROT_READ | PROT_EXEC | (is_writable ? PROT_WRITE : 0)),
                     0);
}

START_TEST(writable_libc_suspends_the_hooks_until_they_are_retested)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    ck_assert_uint_eq(query_page(0).validation_flags, PC_REQUIRES_HOOKS);
    set_libc_writable(true);
    ck_assert(!has_region(&subscriber, 0));
    map_page(0, VIA_INLINE, MAP_SHARED);

    /* The second patch begins before the test that the first has requested. */
    set_libc_writable(false);
    set_libc_writable(true);
    ck_assert_int_eq(pc_monitor_enter(), 0);
    ck_assert_int_eq(query_page(1).uncached_reason, PC_UNCACHED_UNMONITORED);

    set_libc_writable(false);
    ck_assert_uint_eq(get_active_backends(), 0);
    ck_assert_int_eq(pc_monitor_enter(), 0);
    ck_assert_uint_eq(pc_monitor_get_status(), PC_STATUS_READY);
    ck_assert_int_eq(query_page(0).uncached_reason, PC_UNCACHED_SHARED);
    cache_page(1);
}
END_TEST

START_TEST(overwritten_hook_is_installed_again)
{
    char *code = find_libc_munmap(), original_code[16];

    memcpy(original_code, code, sizeof(original_code));
    start_monitor(PINCACHE_MONITOR_HOOKS);
    ck_assert_mem_ne(code, original_code, sizeof(original_code));
    set_libc_writable(true);
    memcpy(code, original_code, sizeof(original_code));
    __builtin___clear_cache(code, code + sizeof(original_code));
    set_libc_writable(false);

    ck_assert_int_eq(pc_monitor_enter(), 0);
    cache_page(0);
    munmap(memory, pc_page_size);
    ck_assert(!has_region(&subscriber, 0));
}
END_TEST

static bool patches_during_test;

bool pc_libc_test_hooks(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    bool has_passed = test_real_hooks();

    if (patches_during_test)
        set_libc_writable(true);
    return has_passed;
}

START_TEST(foreign_patch_during_a_test_voids_its_result)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    set_libc_writable(false);
    patches_during_test = true;
    ck_assert_int_eq(pc_monitor_enter(), 0);
    ck_assert_uint_eq(get_active_backends(), 0);
}
END_TEST

START_TEST(hits_are_validated_while_the_hooks_are_suspended)
{
    start_monitor(ALL_BACKENDS);
    cache_page(0);
    ck_assert_int_eq(pc_monitor_validate_hit(&subscriber.base, 0), 0);
    set_libc_writable(true);
    ck_assert_int_eq(pc_monitor_validate_hit(&subscriber.base, 0), 1);
    ck_assert(subscriber.has_region[0]);
}
END_TEST

START_TEST(incomplete_vma_map_prevents_caching_until_it_is_rebuilt)
{
    struct pc_range_info info;
    struct rlimit saved_limit;

    start_monitor(PINCACHE_MONITOR_HOOKS);
    cache_page(0);
    ck_assert_int_eq(getrlimit(RLIMIT_DATA, &saved_limit), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_DATA, &(struct rlimit){1, saved_limit.rlim_max}), 0);
    pc_monitor_acquire_lock();
    for (uintptr_t address = 0; address < 20000; address += 2)
        pc_vma_update((struct pc_range){address, address + 1}, 0, PC_VMA_DROPPED);
    int ret = pc_classify_range(get_page_range(0), (struct pc_coverage){.has_hooks = true}, &info);
    pc_monitor_release_lock();
    ck_assert_int_eq(setrlimit(RLIMIT_DATA, &saved_limit), 0);
    ck_assert_int_eq(ret, 0);
    ck_assert_int_eq(info.uncached_reason, PC_UNCACHED_UNMONITORED);
    while (query_page(0).uncached_reason != PC_CACHEABLE)
        usleep(1000);
}
END_TEST

/* The child starts with the process lock unlocked, although its parent holds it. */
[[noreturn]] static void check_child_and_exit(size_t descriptor_count)
{
    ck_assert_uint_eq(pc_monitor_get_status(), 0);
    ck_assert_int_eq(pc_monitor_enter(), 0);
    ck_assert(!subscriber.has_region[0]);
    ck_assert_uint_eq(count_descriptors(), descriptor_count);
    add_subscriber(&subscriber, PINCACHE_MONITOR_HOOKS);
    cache_page(1);
    cache_page(2);

    pc_monitor_acquire_lock();
    pc_monitor_report_change(&subscriber.base, get_page_range(1));
    pc_monitor_release_lock();
    ck_assert(has_region(&subscriber, 2));
    ck_assert_uint_eq(pc_monitor_get_status(), PC_STATUS_READY);
    _exit(0);
}

/*
 * Index 0: a fork that runs no fork handler. Index 1: an ordinary fork on a system that ignores
 * MADV_WIPEONFORK. The parent holds the lock, and has a call in flight and a queued event.
 */
START_TEST(forked_child_discards_the_state_of_its_parent)
{
    size_t descriptor_count = count_descriptors();
    struct pc_change change;

    start_monitor(ALL_BACKENDS);
    cache_page(0);
    begin_drop(&change, 1);
    if (_i)
        ck_assert_int_eq(madvise(pc_process, pc_page_size, MADV_KEEPONFORK), 0);
    pc_monitor_acquire_lock();
    pc_monitor_report_change(&subscriber.base, get_page_range(2));
    pid_t pid = call_fork(_i ? VIA_LIBC : VIA_INLINE);
    if (pid == 0)
        check_child_and_exit(descriptor_count);
    pc_monitor_release_lock();
    assert_child_succeeds(pid);
    ck_assert(has_region(&subscriber, 0));
}
END_TEST

START_TEST(call_from_the_owner_of_the_lock_fails)
{
    start_monitor(PINCACHE_MONITOR_HOOKS);
    pc_process->lock.owner = &pc_thread_identity;
    ck_assert_int_eq(pc_monitor_enter(), -EDEADLK);
    pc_process->lock.owner = nullptr;
}
END_TEST

int main(void)
{
    TCase *tcase = tcase_create("changes");

    tcase_add_loop_test(tcase, range_of_a_call_in_flight_is_not_cacheable, 0, 2);
    tcase_add_test(tcase, call_without_a_slot_prevents_all_caching);
    tcase_add_test(tcase, queued_event_prevents_caching);
    tcase_add_test(tcase, mapping_replaced_without_the_lock_is_classified_again);
    tcase_add_test(tcase, queue_overflow_invalidates_and_reclassifies_all_memory);
    tcase_add_test(tcase, queue_overflow_leaves_no_slow_mode);
    tcase_add_test(tcase, queue_overflow_reaches_only_the_owner_that_lost_a_report);
    tcase_add_test(tcase, subscriber_receives_only_its_own_changes);
    tcase_add_test(tcase, new_mapping_over_a_trusted_region_reveals_a_bypass);
    tcase_add_test(tcase, mapping_created_without_the_lock_replaces_old_entries);
    tcase_add_loop_test(tcase, library_memory_is_trusted_only_if_the_loader_is_hooked, 0, 2);
    tcase_add_test(tcase, writable_libc_suspends_the_hooks_until_they_are_retested);
    tcase_add_test(tcase, overwritten_hook_is_installed_again);
    tcase_add_test(tcase, foreign_patch_during_a_test_voids_its_result);
    tcase_add_test(tcase, hits_are_validated_while_the_hooks_are_suspended);
    tcase_add_test(tcase, incomplete_vma_map_prevents_caching_until_it_is_rebuilt);
    tcase_add_loop_test(tcase, forked_child_discards_the_state_of_its_parent, 0, 2);
    tcase_add_test(tcase, call_from_the_owner_of_the_lock_fails);
    return run_monitor_tcase("changes", tcase);
}
