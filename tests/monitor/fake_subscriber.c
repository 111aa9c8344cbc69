#include "tests/monitor/fake_subscriber.h"

#include "tests/support/memory.h"

#include <pincache/rcache.h>

#include <errno.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct fake_subscriber subscriber;
char *memory;
_Atomic(void (*)(void)) on_schedule_dispatch;

char *get_page(size_t index)
{
    return memory + index * pc_page_size;
}

struct pc_range get_page_range(size_t index)
{
    return (struct pc_range){(uintptr_t)get_page(index), (uintptr_t)get_page(index + 1)};
}

static bool invalidate_range(struct pc_subscriber *base, struct pc_range range,
                             unsigned required_flags)
{
    struct fake_subscriber *self = PC_CONTAINER_OF(base, struct fake_subscriber, base);
    bool removed_trusted_region = false;

    for (size_t i = 0; i < PAGE_COUNT; i++) {
        if (self->has_region[i] && get_page_range(i).start < range.end &&
            get_page_range(i).end > range.start &&
            (self->validation_flags[i] & required_flags) == required_flags) {
            self->has_region[i] = false;
            removed_trusted_region |= !self->validation_flags[i];
        }
    }
    return removed_trusted_region;
}

static void review_regions(struct pc_subscriber *base, pc_range_reviewer *)
{
    base->invalidate_range(base, (struct pc_range){0, UINTPTR_MAX}, PC_REQUIRES_HOOKS);
}

static bool has_non_evictable_region(struct pc_subscriber *, struct pc_range)
{
    return false;
}

static void discard_regions(void)
{
    for (size_t i = 0; i < PAGE_COUNT; i++)
        subscriber.has_region[i] = false;
}

static void schedule_dispatch(void)
{
    void (*callback)(void) = on_schedule_dispatch;

    if (callback)
        callback();
}

void add_subscriber(struct fake_subscriber *self, unsigned backend_mask)
{
    self->base = (struct pc_subscriber){.invalidate_range = invalidate_range,
                                        .review_regions = review_regions,
                                        .has_non_evictable_region = has_non_evictable_region,
                                        .ignores_backends = !backend_mask};
    pthread_mutex_lock(&pc_process->startup_mutex);
    pc_monitor_add_subscriber(&self->base, backend_mask);
    pthread_mutex_unlock(&pc_process->startup_mutex);
}

void remove_subscriber(struct fake_subscriber *self)
{
    pthread_mutex_lock(&pc_process->startup_mutex);
    pc_monitor_remove_subscriber(&self->base);
    pthread_mutex_unlock(&pc_process->startup_mutex);
}

unsigned get_active_backends(void)
{
    pc_monitor_acquire_lock();
    unsigned mask = pc_monitor_get_active_backends(&subscriber.base);
    pc_monitor_release_lock();
    return mask;
}

void start_monitor(unsigned backend_mask)
{
    static const struct pc_process_callbacks callbacks = {discard_regions, schedule_dispatch};

    ck_assert_int_eq(pc_process_init(), 0);
    pc_monitor_set_process_callbacks(&callbacks);
    ck_assert_int_eq(pc_monitor_enter(), 0);
    add_subscriber(&subscriber, backend_mask);
    ck_assert_uint_eq(get_active_backends(), backend_mask);

    /* An inaccessible page on each side keeps the kernel from merging the mapping. */
    memory = (char *)map_pages((PAGE_COUNT + 2) * pc_page_size) + pc_page_size;
    ck_assert_int_eq(mprotect(memory - pc_page_size, pc_page_size, PROT_NONE), 0);
    ck_assert_int_eq(mprotect(get_page(PAGE_COUNT), pc_page_size, PROT_NONE), 0);
}

struct pc_range_info query_page(size_t index)
{
    struct pc_range_info info;

    pc_monitor_wait_for_events();
    pc_monitor_acquire_lock();
    int ret = pc_monitor_query_range(&subscriber.base, get_page_range(index), &info);
    subscriber.has_region[index] = ret == 0 && info.uncached_reason == PC_CACHEABLE;
    subscriber.validation_flags[index] = info.validation_flags;
    pc_monitor_release_lock();
    ck_assert_int_eq(ret, 0);
    return info;
}

void cache_page(size_t index)
{
    ck_assert_int_eq(query_page(index).uncached_reason, PC_CACHEABLE);
}

bool has_region(const struct fake_subscriber *self, size_t index)
{
    ck_assert_int_ge(pc_monitor_validate_hit(&self->base, 0), 0);
    return self->has_region[index];
}

void assert_child_succeeds(pid_t pid)
{
    int status;

    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    ck_assert_int_eq(status, 0);
}

int run_monitor_tcase(const char *name, TCase *tcase)
{
    int status;

    /* A child probes, so that each test starts in a process that has never had a monitor. */
    if (fork() == 0)
        _exit(pincache_monitor_probe(PINCACHE_MONITOR_HOOKS) == -EOPNOTSUPP ||
              pincache_monitor_probe(PINCACHE_MONITOR_USERFAULTFD) == -EOPNOTSUPP);
    if (wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status))
        return skip_suite("these tests need both the hooks and userfaultfd");

    Suite *suite = suite_create(name);
    tcase_set_timeout(tcase, 30);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
