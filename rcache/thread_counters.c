#include "rcache/thread_counters.h"

#include "rcache/lock.h"
#include "util/clock.h"
#include "util/futex.h"
#include "util/page_alloc.h"
#include "util/raw_syscall.h"

#include <assert.h>
#include <errno.h>
#include <linux/membarrier.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

/* A power of two that is a multiple of each slab's share of a table. */
constexpr size_t MIN_TABLE_SIZE = 4096;

/* Far longer than any processor takes to drain its store buffer. */
constexpr uint64_t STORE_DRAIN_NS = 2'000'000;

struct counter_table {
    SLIST_ENTRY(counter_table) group_link;
    struct pincache_hit_counter *counters;
    size_t size; /* in bytes */
    unsigned group;
    bool has_thread;
};

struct thread_group {
    SLIST_HEAD(, counter_table) tables;
    struct counter_table *idle_table; /* one without a thread, with the counts of exited threads */
    unsigned thread_count;            /* the tables that have a thread */
};

[[gnu::visibility("default")]] PC_THREAD_LOCAL struct pincache_hit_thread pincache_hit_thread_state;
PC_THREAD_LOCAL static struct counter_table *own_table;

/* The process lock guards it. */
static struct thread_group groups[32 - PC_STATE_GROUP_SHIFT];

/* Constant after pc_counters_init(). */
static pthread_key_t exit_key;
static bool has_exit_key, has_membarrier;

#define FOR_EACH_GROUP(group, thread_mask)                                                         \
    for (uint32_t remaining = (thread_mask) >> PC_STATE_GROUP_SHIFT, (group);                      \
         remaining && ((group) = (uint32_t)__builtin_ctzg(remaining), true);                       \
         remaining &= remaining - 1)

#define FOR_EACH_TABLE(table, thread_mask)                                                         \
    FOR_EACH_GROUP (group, thread_mask)                                                            \
        for (struct counter_table * (table) = SLIST_FIRST(&groups[group].tables); table;           \
             (table) = SLIST_NEXT(table, group_link))

/* Adds the counters of `source` to those of `destination`, which is at least as large. */
static void merge_table(struct counter_table *destination, const struct counter_table *source)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    /* Skipping the zeros leaves the unused pages of a large table unallocated. */
    for (size_t i = 0; i < source->size / sizeof(*source->counters); i++) {
        struct pincache_hit_counter counter = source->counters[i], *sum = &destination->counters[i];

        if (counter.count || counter.last_use_time)
            *sum = (struct pincache_hit_counter){sum->count + counter.count,
                                                 MAX(sum->last_use_time, counter.last_use_time)};
    }
}

/* Leaves the group with one idle table, so that exited threads do not slow down later sums. */
static void on_thread_exit(void *)
{
    pc_lock_caches();
    struct thread_group *group = &groups[own_table->group];
    struct counter_table *larger = own_table, *smaller = group->idle_table;

    own_table->has_thread = false;
    own_table = nullptr;
    pincache_hit_thread_state = (struct pincache_hit_thread){};
    group->thread_count--;
    if (smaller && smaller->size > larger->size) {
        smaller = larger;
        larger = group->idle_table;
    }
    group->idle_table = larger;
    if (smaller) {
        merge_table(larger, smaller);
        SLIST_REMOVE(&group->tables, smaller, counter_table, group_link);
    }
    pc_unlock_caches();
    if (smaller)
        pc_free_pages(smaller->counters, smaller->size);
    free(smaller);
}

static void init_process(void)
{
    long commands = PC_RAW_SYSCALL(SYS_membarrier, MEMBARRIER_CMD_QUERY);

    has_membarrier = commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    /* Without the key, the tables of exited threads are not reused. */
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}

void pc_counters_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, init_process);
}

static struct thread_group *find_smallest_group(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct thread_group *smallest = groups;

    for (size_t i = 1; i < countof(groups); i++)
        if (groups[i].thread_count < smallest->thread_count)
            smallest = &groups[i];
    return smallest;
}

[[nodiscard]] static int assign_table(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct counter_table *new_table = calloc(1, sizeof(*new_table));

    if (!new_table)
        return -ENOMEM;
    pc_lock_caches();
    struct thread_group *group = find_smallest_group();
    own_table = group->idle_table;
    group->idle_table = nullptr;
    if (!own_table) {
        own_table = new_table;
        new_table = nullptr;
        own_table->group = (unsigned)(group - groups);
        SLIST_NEXT(own_table, group_link) = SLIST_FIRST(&group->tables);
        /* Pairs with pc_counters_reset_after_fork() in a child that is forked now. */
        PC_STORE_RELEASE(SLIST_FIRST(&group->tables), own_table);
    }
    own_table->has_thread = true;
    group->thread_count++;

    uint32_t bits = 1U << (PC_STATE_GROUP_SHIFT + own_table->group) |
                    (has_membarrier ? 0 : PC_STATE_NEEDS_FENCE);
    pincache_hit_thread_state = (struct pincache_hit_thread){
        .table = (char *)own_table->counters,
        .table_size = own_table->size,
        .acquire_mask =
            bits | PC_STATE_FAST_PATH | PC_STATE_SKIPS_VALIDATION | PC_STATE_NO_ATTRIBUTES,
        .release_mask = bits | PC_STATE_INLINE_RELEASE,
    };
    pc_unlock_caches();
    free(new_table);
    if (has_exit_key)
        pthread_setspecific(exit_key, own_table);
    return 0;
}

int pc_counters_grow_table(size_t offset)
{
    size_t size = MIN_TABLE_SIZE;

    if (!own_table && assign_table() < 0)
        return -ENOMEM;
    if (pc_thread_has_counter(offset))
        return 0;
    while (size <= offset)
        size *= 2;
    struct pincache_hit_counter *counters = pc_alloc_pages(size);
    if (!counters)
        return -ENOMEM;

    pc_lock_caches();
    struct counter_table old_table = *own_table;
    merge_table(&(struct counter_table){.counters = counters}, &old_table);
    own_table->counters = counters;
    /* Pairs with find_counter() in a child forked now, which must not overrun the old array. */
    PC_STORE_RELEASE(own_table->size, size);
    pincache_hit_thread_state.table = (char *)counters;
    pincache_hit_thread_state.table_size = size;
    pc_unlock_caches();
    pc_free_pages(old_table.counters, old_table.size);
    return 0;
}

bool pc_counters_has_other_threads(uint32_t thread_mask)
{
    FOR_EACH_GROUP (group, thread_mask)
        if (groups[group].thread_count > (own_table && own_table->group == group))
            return true;
    return false;
}

void pc_counters_register_membarrier(void)
{
    if (has_membarrier)
        PC_RAW_SYSCALL(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

static bool run_membarrier(void)
{
    if (PC_RAW_SYSCALL(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
        return true;
    pc_counters_register_membarrier();
    return PC_RAW_SYSCALL(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
}

void pc_counters_fence_all(uint32_t thread_mask)
{
    assert(pc_lock_is_owner(PC_PROCESS_LOCK));
    if (!pc_counters_has_other_threads(thread_mask) || (has_membarrier && run_membarrier()))
        return;
    /* Pairs with pc_thread_fence_counter(). */
    __sync_synchronize();
    /*
     * If a seccomp filter was installed after pc_counters_init(), the other threads execute no
     * fence. Waiting until their stores have drained is then the only option.
     */
    if (has_membarrier)
        for (uint64_t deadline = pc_get_time_ns() + STORE_DRAIN_NS; pc_get_time_ns() < deadline;)
            pc_futex_wait(&(const uint32_t){0}, 0, STORE_DRAIN_NS);
}

static struct pincache_hit_counter *find_counter(const struct counter_table *table, size_t offset)
{
    return offset < table->size ? &table->counters[offset / sizeof(*table->counters)] : nullptr;
}

struct pc_counter_totals pc_counters_sum(size_t offset, uint32_t thread_mask)
{
    uint64_t total_count = 0, count_bits = 0, latest_time = 0;

    FOR_EACH_TABLE (table, thread_mask) {
        const struct pincache_hit_counter *counter = find_counter(table, offset);

        if (!counter)
            continue;
        /* Pairs with the store in pincache_hit_add_count(). */
        uint64_t count = PC_LOAD_ACQUIRE(counter->count);
        uint64_t last_use_time = PC_LOAD_RELAXED(counter->last_use_time);

        total_count += count;
        count_bits |= count;
        latest_time = MAX(latest_time, last_use_time);
    }
    return (struct pc_counter_totals){(int64_t)total_count, latest_time, count_bits != 0};
}

uint64_t pc_counters_sync_clocks(size_t offset, uint64_t now)
{
    uint64_t latest_time = pc_counters_sum(offset, PC_STATE_THREAD_MASK).last_use_time;

    now = MAX(now, latest_time);
    FOR_EACH_TABLE (table, PC_STATE_THREAD_MASK) {
        struct pincache_hit_counter *counter = find_counter(table, offset);

        /* A concurrent release may overwrite this store. The next call then repeats it. */
        if (counter && table != own_table && PC_LOAD_RELAXED(counter->last_use_time))
            PC_STORE_RELAXED(counter->last_use_time, now);
    }
    return now;
}

void pc_counters_clear(size_t offset, size_t count)
{
    FOR_EACH_TABLE (table, PC_STATE_THREAD_MASK) {
        struct pincache_hit_counter *counters = find_counter(table, offset);

        assert(!counters || offset + count * sizeof(*counters) <= table->size);
        /* Skipping the zeros leaves the unused pages of a large table unallocated. */
        for (size_t i = 0; counters && i < count; i++)
            if (PC_LOAD_RELAXED(counters[i].count) || PC_LOAD_RELAXED(counters[i].last_use_time))
                counters[i] = (struct pincache_hit_counter){};
    }
}

/*
 * Another thread may have been changing a group at the fork, so this recounts them. Tables that
 * have a thread are not freed: the caller may not be the thread that forked, which still has one.
 */
void pc_counters_reset_after_fork(void)
{
    FOR_EACH_GROUP (group, PC_STATE_THREAD_MASK)
        groups[group] = (struct thread_group){.tables = groups[group].tables};
    FOR_EACH_TABLE (table, PC_STATE_THREAD_MASK) {
        groups[table->group].thread_count += table->has_thread;
        if (!table->has_thread)
            groups[table->group].idle_table = table;
    }
}
