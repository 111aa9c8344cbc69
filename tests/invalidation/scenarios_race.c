/* Scenarios in which a change of memory races with another thread's use of the cache. */
#include "tests/invalidation/scenario.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

/*
 * A race continues past its deadline until the threads have alternated this many times, so that it
 * also tests something on a loaded machine.
 */
static constexpr int MIN_HANDOFFS = 8;

enum path_policy : uint8_t { SAME_PATH, UNMAPS_INLINE, RANDOM_PATH };

struct race {
    enum path_policy path_policy;
    double deadline;
    _Atomic unsigned long handoff_count;
    _Atomic(struct worker *) last_worker;
    _Atomic bool should_stop;
};

struct worker {
    struct scenario_context context;
    struct race *race;
};

static bool should_continue(struct race *race)
{
    if (race->handoff_count >= MIN_HANDOFFS && get_time_seconds() > race->deadline)
        race->should_stop = true;
    return !race->should_stop;
}

static void run_two_threads(struct scenario_context *context, enum path_policy path_policy,
                            void *(*first_function)(void *), void *(*second_function)(void *))
{
    struct race race = {.path_policy = path_policy,
                        .deadline = get_time_seconds() + context->race_seconds};
    struct worker workers[] = {{*context, &race}, {*context, &race}};
    pthread_t thread;

    workers[1].context.seed++;
    assert_step(context, pthread_create(&thread, nullptr, second_function, &workers[1]) == 0,
                "pthread_create to succeed");
    first_function(&workers[0]);
    pthread_join(thread, nullptr);
}

static enum call_path select_path(struct worker *worker, bool is_unmap)
{
    if (worker->race->path_policy == RANDOM_PATH)
        return (enum call_path)(rand_r(&worker->context.seed) % CALL_PATH_COUNT);
    return is_unmap && worker->race->path_policy == UNMAPS_INLINE ? VIA_INLINE
                                                                  : worker->context.path;
}

/* Maps the address as soon as the other thread's munmap frees it, verifies it and unmaps it. */
static void *map_freed_address(void *arg)
{
    struct worker *worker = arg;
    struct scenario_context *context = &worker->context;

    for (unsigned attempt = 1; should_continue(worker->race); attempt++) {
        if (call_mmap(select_path(worker, false), context->arena, PAGE_BYTES,
                      PRIVATE_ANONYMOUS | MAP_FIXED_NOREPLACE, -1) != context->arena) {
            if (attempt % 256 == 0)
                sched_yield();
            continue;
        }
        acquire_then_verify(context, context->arena, PAGE_BYTES);
        if (atomic_exchange(&worker->race->last_worker, worker) != worker)
            worker->race->handoff_count++;
        assert_step(context,
                    call_munmap(select_path(worker, true), context->arena, PAGE_BYTES) == 0,
                    "munmap to succeed");
    }
    return nullptr;
}

static void race_address_reuse(struct scenario_context *context)
{
    run_two_threads(context, SAME_PATH, map_freed_address, map_freed_address);
}

static void race_with_inline_unmap(struct scenario_context *context)
{
    run_two_threads(context, UNMAPS_INLINE, map_freed_address, map_freed_address);
}

/*
 * The manual excludes a race with the process's first inline unmap of memory that libc mapped, so
 * do that unmap before the race.
 */
static void race_with_mixed_paths(struct scenario_context *context)
{
    map_and_cache(context);
    assert_step(context, call_munmap(VIA_INLINE, context->arena, BUFFER_SIZE) == 0,
                "munmap to succeed");
    run_two_threads(context, RANDOM_PATH, map_freed_address, map_freed_address);
}

/*
 * These acquires overlap the changes, so their results are not verified. The other thread verifies
 * the entries that they leave in the cache.
 */
static void *acquire_until_stopped(void *arg)
{
    struct worker *worker = arg;
    const struct cache *cache = &worker->context.caches[0];

    while (!worker->race->should_stop) {
        void *region = cache->ops->acquire(cache->instance, worker->context.arena, PAGE_BYTES);

        if (region)
            cache->ops->release(cache->instance, region);
        worker->race->last_worker = worker;
    }
    return nullptr;
}

static void change_until_stopped(struct worker *worker, bool uses_madvise)
{
    struct scenario_context *context = &worker->context;

    while (should_continue(worker->race)) {
        assert_step(context,
                    uses_madvise ? call_madvise(context->path, context->arena, PAGE_BYTES,
                                                MADV_DONTNEED) == 0
                                 : call_mmap(context->path, context->arena, PAGE_BYTES,
                                             PRIVATE_ANONYMOUS | MAP_FIXED, -1) == context->arena,
                    "the change to succeed");
        acquire_then_verify(context, context->arena, PAGE_BYTES);
        if (atomic_exchange(&worker->race->last_worker, nullptr))
            worker->race->handoff_count++;
    }
}

static void *drop_until_stopped(void *worker)
{
    change_until_stopped(worker, true);
    return nullptr;
}

static void *map_over_until_stopped(void *worker)
{
    change_until_stopped(worker, false);
    return nullptr;
}

static void race_miss_with_madvise(struct scenario_context *context)
{
    map_at_address(context, context->arena, PAGE_BYTES);
    run_two_threads(context, SAME_PATH, drop_until_stopped, acquire_until_stopped);
}

static void race_miss_with_mmap(struct scenario_context *context)
{
    map_at_address(context, context->arena, PAGE_BYTES);
    run_two_threads(context, SAME_PATH, map_over_until_stopped, acquire_until_stopped);
}

const struct scenario race_scenarios[] = {
    {"race-address-reuse", race_address_reuse, RACE},
    {"race-address-reuse-inline-munmap", race_with_inline_unmap,
     RACE | SINGLE_PATH | BYPASSES_LIBC},
    {"race-address-reuse-mixed-paths", race_with_mixed_paths, RACE | SINGLE_PATH | BYPASSES_LIBC},
    {"race-miss-and-dontneed", race_miss_with_madvise, RACE},
    {"race-miss-and-mmap", race_miss_with_mmap, RACE},
    {},
};
