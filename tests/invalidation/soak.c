/*
 * soak SECONDS [CACHE [SEED]]: eight threads run random scenarios on two caches. It fails on a
 * stale read, or if the use of a resource grows during the second half.
 */
#include "tests/invalidation/scenario.h"
#include "tests/support/resource_usage.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static constexpr int THREAD_COUNT = 8;
static constexpr int PHASE_COUNT = 10;
static constexpr int MAX_VARIANTS = 512;
static constexpr int TIMEOUT_SECONDS = 300;

static struct scenario_variant {
    const struct scenario *scenario;
    enum call_path path;
} variants[MAX_VARIANTS];
static size_t variant_count;

/* An inline unmap moves all later hits off the fast path, so the first half has no inline calls. */
static bool allows_inline_calls;

static struct worker {
    struct scenario_context context;
    pthread_t thread;
    unsigned long run_count;
} workers[THREAD_COUNT];

static struct cache caches[MAX_CACHES];
static double phase_deadline;

/*
 * Fills `variants` with each scenario and path that pincache must detect, that this kernel
 * supports, and that can run while other threads are active.
 */
static void select_variants(const struct run_config *config)
{
    const unsigned all_monitors = PINCACHE_MONITOR_HOOKS | PINCACHE_MONITOR_USERFAULTFD;
    struct scenario_result *result = create_shared_result();
    const struct scenario *scenario;

    for (size_t i = 0; (scenario = get_scenario(i)); i++) {
        /* Only libc's fork leaves malloc usable in the child of a process with threads. */
        enum call_path path_count =
            scenario->flags & PATH_SELECTS_FORK ? VIA_SYSCALL : count_call_paths(scenario);

        for (enum call_path path = VIA_LIBC; path < path_count && !(scenario->flags & NO_SOAK);
             path++) {
            if (is_documented_exception(scenario, path, all_monitors))
                continue;
            run_scenario_in_child(scenario, path, config, result);
            if (result->status != SCENARIO_SKIPPED && variant_count < MAX_VARIANTS)
                variants[variant_count++] = (struct scenario_variant){scenario, path};
        }
    }
}

static void check_result(const struct scenario_context *context,
                         const struct scenario_variant *variant)
{
    const struct scenario_result *result = context->result;

    if (result->caches[0].stale_reads + result->caches[1].stale_reads)
        printf("STALE read");
    else if (result->caches[0].failed_acquires + result->caches[1].failed_acquires +
             result->unpins_in_child)
        printf("Failed acquire, or unpin by a child,");
    else
        return;
    printf(" in %s/%s\n", variant->scenario->name, call_path_names[variant->path]);
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

static void *run_random_variants(void *arg)
{
    struct worker *worker = arg;
    struct scenario_context *context = &worker->context;

    while (get_time_seconds() < phase_deadline) {
        const struct scenario_variant *variant =
            &variants[(size_t)rand_r(&context->seed) % variant_count];

        if ((variant->scenario->flags & EXCLUSIVE && worker != &workers[0]) ||
            (!allows_inline_calls &&
             bypasses_hooks(variant->scenario, variant->path, PINCACHE_MONITOR_HOOKS)))
            continue;
        context->path = variant->path;
        variant->scenario->run(context);
        check_result(context, variant);
        call_munmap((enum call_path)(rand_r(&context->seed) %
                                     (allows_inline_calls ? CALL_PATH_COUNT : VIA_INLINE)),
                    context->arena, ARENA_SIZE);
        worker->run_count++;
    }
    return nullptr;
}

struct resource_usage {
    size_t resident, allocated, mappings, descriptors;
};

/* A cache has an O_PATH descriptor for each of a bounded number of files whose regions it keeps. */
static size_t count_other_descriptors(void)
{
    for (;;) {
        size_t count = count_descriptors(), path_count = 0;

        for (int fd = 0; fd < FD_SETSIZE; fd++)
            path_count += (fcntl(fd, F_GETFL) & (O_PATH | O_ACCMODE)) == O_PATH;
        /* The unpin thread may have closed one in between. */
        if (count == count_descriptors())
            return count - path_count;
    }
}

/* Makes the file monitor open the descriptors that it keeps, so that they are no later growth. */
static void start_file_monitor(struct scenario_context *context)
{
    for (const struct scenario *scenario = shared_scenarios; scenario->name; scenario++) {
        for (size_t i = 0; i < variant_count; i++) {
            if (variants[i].scenario != scenario || variants[i].path != VIA_LIBC)
                continue;
            scenario->run(context);
            check_result(context, &variants[i]);
            call_munmap(VIA_LIBC, context->arena, ARENA_SIZE);
        }
    }
}

static struct resource_usage run_phase(double seconds)
{
    unsigned long run_count = 0, reads = 0;

    alarm((unsigned)seconds + TIMEOUT_SECONDS);
    phase_deadline = get_time_seconds() + seconds;
    /* Worker 0 runs on the main thread, whose malloc arena is the one that uses brk. */
    for (int i = 1; i < THREAD_COUNT; i++)
        assert_step(&workers[0].context,
                    pthread_create(&workers[i].thread, nullptr, run_random_variants, &workers[i]) ==
                        0,
                    "pthread_create to succeed");
    run_random_variants(&workers[0]);
    for (int i = 0; i < THREAD_COUNT; i++) {
        if (i > 0)
            pthread_join(workers[i].thread, nullptr);
        run_count += workers[i].run_count;
        reads +=
            workers[i].context.result->caches[0].reads + workers[i].context.result->caches[1].reads;
    }
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    struct resource_usage usage =
        (struct resource_usage){get_resident_bytes(), heap.uordblks + heap.hblkhd, count_mappings(),
                                count_other_descriptors()};
    printf("%lu scenarios, %lu reads, none stale; KiB: %zu resident, %zu allocated, %zu pinned; "
           "%zu mappings\n",
           run_count, reads, usage.resident / 1024, usage.allocated / 1024,
           (size_t)oracle_counters.pinned_bytes / 1024, usage.mappings);
    fflush(stdout);
    return usage;
}

static void run_soak(const char *name, double seconds)
{
    struct cache_setup setup = {.registrar = oracle_registrar, .is_multithreaded = true};
    struct scenario_context *context = &workers[0].context;
    struct resource_usage halfway_usage = {}, final_usage = {};

    assert_step(context, device_start() == 0 && load_cache(&caches[0], name, &setup),
                "the first cache to open");
    setup.max_entries = 16;
    assert_step(context, load_cache(&caches[1], cache_names[0], &setup),
                "the second cache to open");
    start_file_monitor(context);

    for (int phase = 1; phase <= PHASE_COUNT; phase++) {
        final_usage = run_phase(seconds / PHASE_COUNT);
        if (phase != PHASE_COUNT / 2)
            continue;
        halfway_usage = final_usage;
        assert_step(context,
                    *((struct pincache_hit_head *)caches[1].instance)->status_word ==
                        PINCACHE_HIT_STATUS_READY,
                    "hits to stay on the fast path");
        /*
         * The manual excludes a race with the process's first inline unmap of memory that libc
         * mapped, so do that unmap while no other worker runs.
         */
        call_munmap(VIA_INLINE, map_and_cache(context), BUFFER_SIZE);
        allows_inline_calls = true;
    }
    /* The margins allow for glibc's arenas and its cache of thread stacks. */
    assert_step(context, final_usage.resident <= halfway_usage.resident + 32 * MIB,
                "resident memory to stay bounded");
    assert_step(context, final_usage.allocated <= halfway_usage.allocated + 2 * MIB,
                "allocated memory to stay bounded");
    assert_step(context, final_usage.mappings <= halfway_usage.mappings + 200,
                "the number of mappings to stay bounded");
    assert_step(context, final_usage.descriptors == halfway_usage.descriptors,
                "no descriptor to leak");
    unload_cache(&caches[0]);
    unload_cache(&caches[1]);
    assert_step(context,
                oracle_counters.pins == oracle_counters.unpins &&
                    oracle_counters.invalid_unpins == 0,
                "every region to be unpinned once");
    context->result->status = SCENARIO_COMPLETED;
}

int main(int argc, char **argv)
{
    struct run_config config = {{argc > 2 ? argv[2] : cache_names[0]},
                                .close_index = -1,
                                .timeout_seconds = TIMEOUT_SECONDS};
    unsigned seed = argc > 3 ? (unsigned)strtoul(argv[3], nullptr, 10) : 1;
    double seconds = argc > 1 ? strtod(argv[1], nullptr) : 0;
    int status = 1;

    if (seconds <= 0) {
        fputs("usage: soak SECONDS [CACHE [SEED]]\n", stderr);
        return 2;
    }
    select_variants(&config);
    for (unsigned i = 0; i < THREAD_COUNT; i++)
        workers[i].context = (struct scenario_context){.caches = caches,
                                                       .result = create_shared_result(),
                                                       .path = VIA_LIBC,
                                                       .arena = get_arena(i),
                                                       .race_seconds = 0.005,
                                                       .seed = seed * THREAD_COUNT + i};
    printf("%zu scenario variants, seed %u\n", variant_count, seed);
    fflush(stdout);
    if (fork() == 0) {
        run_soak(config.cache_names[0], seconds);
        exit(EXIT_SUCCESS);
    }
    wait(&status);
    if (WIFSIGNALED(status))
        puts(WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status)));
    for (int i = 0; i < THREAD_COUNT; i++)
        if (workers[i].context.result->failure_reason[0])
            puts(workers[i].context.result->failure_reason);
    return status == 0 && workers[0].context.result->status == SCENARIO_COMPLETED ? EXIT_SUCCESS
                                                                                  : EXIT_FAILURE;
}
