/* Scenarios that create a process. context->path selects how fork is called. */
#include "tests/invalidation/scenario.h"

#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

static char *cache_in_parent(struct scenario_context *context)
{
    assert_step(context,
                call_mmap(VIA_LIBC, context->arena, BUFFER_SIZE, PRIVATE_ANONYMOUS, -1) ==
                    context->arena,
                "mmap to succeed");
    populate_cache(context, context->arena, BUFFER_SIZE);
    return context->arena;
}

static void wait_for_child(const struct scenario_context *context, pid_t child)
{
    int status = 1;

    assert_step(context, child > 0 && waitpid(child, &status, 0) == child,
                "fork and waitpid to succeed");
    /* A child that exits with a failure has already stored the reason in the result. */
    assert_step(context, WIFEXITED(status), "the child to exit without a timeout or a crash");
    if (status != 0)
        _exit(EXIT_FAILURE);
}

static void run_in_child(struct scenario_context *context,
                         void (*child_function)(struct scenario_context *))
{
    uint64_t invalid_unpins = oracle_counters.invalid_unpins;
    pid_t child = call_fork(context->path);

    if (child == 0) {
        alarm(120);
        context->path = VIA_LIBC;
        child_function(context);
        context->result->unpins_in_child += oracle_counters.invalid_unpins - invalid_unpins;
        _exit(EXIT_SUCCESS);
    }
    wait_for_child(context, child);
}

static void verify_and_remap(struct scenario_context *context)
{
    verify_range(context, context->arena, BUFFER_SIZE);
    device_expect_change();
    remap_and_verify(context, context->arena, BUFFER_SIZE);
}

static void acquire_in_child(struct scenario_context *context)
{
    cache_in_parent(context);
    run_in_child(context, verify_and_remap);
}

static void remap_inline(struct scenario_context *context)
{
    context->path = VIA_INLINE;
    verify_and_remap(context);
}

/* A child does not inherit the parent's userfaultfd registrations. */
static void unmap_inline_in_child(struct scenario_context *context)
{
    cache_in_parent(context);
    run_in_child(context, remap_inline);
}

static void fork_with_wipeonfork(struct scenario_context *context)
{
    assert_step(context, madvise(cache_in_parent(context), BUFFER_SIZE, MADV_WIPEONFORK) == 0,
                "madvise to succeed");
    run_in_child(context, verify_and_remap);
}

static void map_and_verify(struct scenario_context *context)
{
    verify_range(context, map_at_address(context, context->arena, BUFFER_SIZE), BUFFER_SIZE);
}

static void fork_with_dontfork(struct scenario_context *context)
{
    assert_step(context, madvise(cache_in_parent(context), BUFFER_SIZE, MADV_DONTFORK) == 0,
                "madvise to succeed");
    run_in_child(context, map_and_verify);
}

/*
 * The parent writes while the child shares its pages. Copy-on-write must not move the parent off
 * the pinned pages.
 */
static void write_in_parent(struct scenario_context *context)
{
    char byte = 0;
    int pipe_fds[2];

    cache_in_parent(context);
    assert_step(context, pipe(pipe_fds) == 0, "pipe to succeed");
    pid_t child = call_fork(context->path);
    if (child == 0) {
        close(pipe_fds[1]);
        _exit(read(pipe_fds[0], &byte, 1) != 1);
    }
    verify_range(context, context->arena, BUFFER_SIZE);
    assert_step(context, write(pipe_fds[1], &byte, 1) == 1, "write to succeed");
    wait_for_child(context, child);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}

static void unmap_and_close(struct scenario_context *context)
{
    unmap_range(context, context->arena, BUFFER_SIZE);
    unload_cache(&context->caches[0]);
}

/*
 * Only userfaultfd can detect the parent's inline unmap, so the child's close must not have removed
 * the parent's registration.
 */
static void close_in_child(struct scenario_context *context)
{
    cache_in_parent(context);
    run_in_child(context, unmap_and_close);
    remap_inline(context);
}

struct worker {
    struct scenario_context context;
    pthread_t thread;
    _Atomic bool *should_stop;
};

static void *remap_until_stopped(void *arg)
{
    struct worker *worker = arg;

    map_at_address(&worker->context, worker->context.arena, PAGE_BYTES);
    while (!*worker->should_stop)
        remap_and_verify(&worker->context, worker->context.arena, PAGE_BYTES);
    return nullptr;
}

static void fork_with_threads(struct scenario_context *context)
{
    constexpr int THREAD_COUNT = 2;
    double deadline = get_time_seconds() + context->race_seconds;
    struct worker workers[THREAD_COUNT];
    _Atomic bool should_stop = false;

    cache_in_parent(context);
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        workers[i] = (struct worker){.context = *context, .should_stop = &should_stop};
        workers[i].context.arena += (i + 1) * 4 * BUFFER_SIZE;
        assert_step(context,
                    pthread_create(&workers[i].thread, nullptr, remap_until_stopped, &workers[i]) ==
                        0,
                    "pthread_create to succeed");
    }
    for (int fork_count = 0; fork_count < 8 || get_time_seconds() < deadline; fork_count++)
        run_in_child(context, verify_and_remap);
    should_stop = true;
    for (size_t i = 0; i < THREAD_COUNT; i++)
        pthread_join(workers[i].thread, nullptr);
}

static void run_system(struct scenario_context *context)
{
    cache_in_parent(context);
    /* NOLINTNEXTLINE(bugprone-command-processor): system() is the call under test. */
    assert_step(context, system("exit 0") == 0, "system to succeed");
    remap_inline(context);
}

/* The child shares the parent's memory until its exec, and glibc unmaps its stack afterwards. */
static void spawn_process(struct scenario_context *context)
{
    pid_t child = -1;

    cache_in_parent(context);
    posix_spawnp(&child, "true", nullptr, nullptr, (char *[]){"true", nullptr}, environ);
    wait_for_child(context, child);
    remap_inline(context);
}

const struct scenario fork_scenarios[] = {
    {"fork-child-acquires", acquire_in_child, CACHED_BEFORE | PATH_SELECTS_FORK},
    {"fork-child-unmaps-inline", unmap_inline_in_child,
     CACHED_BEFORE | BYPASSES_LIBC | PATH_SELECTS_FORK},
    {"fork-wipeonfork", fork_with_wipeonfork, CACHED_BEFORE | PATH_SELECTS_FORK},
    {"fork-dontfork", fork_with_dontfork, CACHED_BEFORE | DETECTED_BY_FORK | PATH_SELECTS_FORK},
    {"fork-parent-writes", write_in_parent, CACHED | KEEPS_PINNED_PAGES | PATH_SELECTS_FORK},
    {"fork-child-closes-then-inline-munmap", close_in_child,
     CACHED | BYPASSES_LIBC | PATH_SELECTS_FORK | NO_SOAK},
    {"fork-with-threads", fork_with_threads, RACE | PATH_SELECTS_FORK | SINGLE_PATH},
    {"system-then-inline-munmap", run_system,
     CACHED | BYPASSES_LIBC | SINGLE_PATH | NEEDS_REAL_KERNEL},
    {"spawn-then-inline-munmap", spawn_process,
     CACHED | BYPASSES_LIBC | SINGLE_PATH | NEEDS_REAL_KERNEL},
    {},
};
