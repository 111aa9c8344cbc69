#include "tests/invalidation/scenario.h"

#include <signal.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

const struct scenario *get_scenario(size_t index)
{
    static const struct scenario *const groups[] = {
        mapping_scenarios, advice_scenarios, shared_scenarios, heap_scenarios,
        program_scenarios, race_scenarios,   fork_scenarios,
    };

    for (size_t i = 0; i < countof(groups); i++)
        for (const struct scenario *scenario = groups[i]; scenario->name; scenario++)
            if (index-- == 0)
                return scenario;
    return nullptr;
}

bool bypasses_hooks(const struct scenario *scenario, enum call_path path, unsigned monitors)
{
    return (path == VIA_INLINE && !(scenario->flags & PATH_SELECTS_FORK)) ||
           scenario->flags & BYPASSES_LIBC || !(monitors & PINCACHE_MONITOR_HOOKS);
}

bool is_documented_exception(const struct scenario *scenario, enum call_path path,
                             unsigned monitors)
{
    /* Memory that is never cached is never stale. */
    if (!monitors || !(scenario->flags & (CACHED | MAY_BE_CACHED | RACE)) ||
        !bypasses_hooks(scenario, path, monitors))
        return false;
    return scenario->flags & NO_USERFAULTFD_EVENT || !(monitors & PINCACHE_MONITOR_USERFAULTFD);
}

static const struct run_config *active_config;

static void open_cache(struct scenario_context *context, int index)
{
    struct cache_setup setup = {.registrar = oracle_registrar, .is_multithreaded = true};

    setup.registrar.flags = active_config->registrar_flags;
    assert_step(context,
                load_cache(&context->caches[index], active_config->cache_names[index], &setup),
                "the cache to open");
}

static void close_cache(struct scenario_context *context, int index)
{
    if (context->caches[index].instance)
        unload_cache(&context->caches[index]);
    context->caches[index].instance = nullptr;
}

static void open_second_cache(struct scenario_context *context, char *address, size_t length)
{
    open_cache(context, !active_config->open_index);
    populate_cache(context, address, length);
    if (active_config->close_index >= 0)
        close_cache(context, active_config->close_index);
}

static void run_scenario(const struct scenario *scenario, enum call_path path,
                         struct scenario_result *result)
{
    struct cache caches[MAX_CACHES] = {};
    struct scenario_context context = {.caches = caches,
                                       .result = result,
                                       .path = path,
                                       .arena = get_arena(0),
                                       .race_seconds = active_config->race_seconds,
                                       .seed = 1};

    alarm(active_config->timeout_seconds);
    /* qemu-user also cannot start a thread in the child of a process that had threads. */
    skip_unless(&context,
                device_is_real || !(scenario->flags & (NEEDS_REAL_KERNEL | RACE |
                                                       KEEPS_PINNED_PAGES | PATH_SELECTS_FORK)),
                "a real kernel");
    assert_step(&context, device_start() == 0, "io_uring to start");
    open_cache(&context, active_config->open_index);
    if (active_config->cache_names[1])
        context.after_first_acquire = open_second_cache;
    scenario->run(&context);

    close_cache(&context, 0);
    close_cache(&context, 1);
    /* Check only pincache's C API: some other caches leave regions pinned when they close. */
    if (!active_config->cache_names[1] &&
        strcmp(active_config->cache_names[0], cache_names[0]) == 0) {
        assert_step(&context, oracle_counters.invalid_unpins == 0,
                    "no region to be unpinned twice");
        assert_step(&context, oracle_counters.pins == oracle_counters.unpins,
                    "close to unpin everything");
    }
    result->status = SCENARIO_COMPLETED;
}

void run_scenario_in_child(const struct scenario *scenario, enum call_path path,
                           const struct run_config *config, struct scenario_result *result)
{
    int status = 0;

    memset(result, 0, sizeof(*result));
    fflush(nullptr);
    pid_t child = fork();
    if (child == 0) {
        active_config = config;
        run_scenario(scenario, path, result);
        exit(EXIT_SUCCESS);
    }
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
        return;
    result->status = SCENARIO_FAILED;
    if (WIFSIGNALED(status))
        snprintf(result->failure_reason, sizeof(result->failure_reason), "%s",
                 WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status)));
    else if (!result->failure_reason[0])
        snprintf(result->failure_reason, sizeof(result->failure_reason), "exit status %d",
                 WEXITSTATUS(status));
}

struct scenario_result *create_shared_result(void)
{
    void *shared = call_mmap(VIA_LIBC, nullptr, sizeof(struct scenario_result),
                             MAP_SHARED | MAP_ANONYMOUS, -1);

    if (shared == MAP_FAILED)
        abort();
    return shared;
}
