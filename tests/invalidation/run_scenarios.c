/* Runs the scenarios on pincache, and checks that it is stale only where the manual says so. */
#include "tests/invalidation/scenario.h"

#include <fnmatch.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

static const char usage[] =
    "usage: run_scenarios [OPTION]... [PATTERN]...\n"
    "Runs each SCENARIO/PATH that matches a shell PATTERN, or all of them.\n"
    "PATH is libc, syscall or inline.\n"
    "  -c CACHE     pincache (the default) or mca\n"
    "  -m MONITORS  the monitors expected to work: both (the default), hooks, userfaultfd, none\n"
    "  -b PEER      also load the cache PEER, in both orders and with either cache closing\n"
    "  -p           test the scenarios: disable the monitors, and expect stale reads\n"
    "  -q           only the QUICK scenarios, which use each hooked call once\n"
    "  -t SECONDS   the duration of each race\n"
    "  -v           print every scenario, not only those that fail or are skipped\n";

/* Indexed by a mask of PINCACHE_MONITOR_ bits. */
static const char *const monitor_names[] = {"none", "hooks", "userfaultfd", "both"};

static struct run_config config = {
    {"pincache"}, .close_index = -1, .race_seconds = 0.05, .timeout_seconds = 180};
static unsigned monitors = PINCACHE_MONITOR_HOOKS | PINCACHE_MONITOR_USERFAULTFD;
static const char *peer_name;
static bool is_quick, is_verbose;
static unsigned passed_count, failed_count, skipped_count, exception_count;
static struct scenario_result *result;

/* userfaultfd accepts a private mapping of a file from Linux 6.7 on. */
static bool can_watch_file_mappings(void)
{
    struct utsname system_name;

    return uname(&system_name) == 0 && strverscmp(system_name.release, "6.7") >= 0;
}

/* Returns why `result` is a failure, or nullptr if it is what the scenario's flags require. */
static const char *find_failure(const struct scenario *scenario, enum call_path path)
{
    const struct cache_result *cache_result = &result->caches[0];
    unsigned flags = scenario->flags;

    if (cache_result->reads == 0)
        return "nothing was read";
    if (cache_result->failed_acquires)
        return "an acquire failed";
    if (result->unpins_in_child)
        return "a child unpinned its parent's region";
    if (cache_result->stale_reads)
        return is_documented_exception(scenario, path, monitors) ? nullptr : "STALE";
    if (!monitors)
        return flags & (RACE | HAS_SHADOW) || cache_result->missed_before
                   ? nullptr
                   : "cached with no monitor";
    /* The hooks cannot see this change, so the cache is allowed not to cache the memory. */
    if (is_documented_exception(scenario, path, monitors) && monitors == PINCACHE_MONITOR_HOOKS)
        return nullptr;
    if (flags & MAY_BE_UNWATCHABLE && monitors & PINCACHE_MONITOR_USERFAULTFD &&
        !(monitors & PINCACHE_MONITOR_HOOKS && can_watch_file_mappings()))
        return nullptr;
    if (flags & CACHED_BEFORE && cache_result->missed_before)
        return "not cached before the change";
    if (flags & CACHED_AFTER && cache_result->missed_after &&
        !(flags & DROPS_PAGES && bypasses_hooks(scenario, path, monitors)))
        return "not cached after the change";
    return nullptr;
}

/* Like find_failure(), for the option -p. */
static const char *find_failure_without_monitors(const struct scenario *scenario)
{
    if (scenario->flags & KEEPS_PINNED_PAGES)
        return result->caches[0].stale_reads ? "stale, although the scenario has KEEPS_PINNED_PAGES"
                                             : nullptr;
    return result->caches[0].stale_reads || scenario->flags & DETECTED_BY_FORK
               ? nullptr
               : "not stale without monitors, so the scenario tests nothing";
}

/* Runs `scenario` once, and counts and prints its result under `label`. */
static void check_scenario(const struct scenario *scenario, enum call_path path, const char *label,
                           bool peer_passes_alone)
{
    double start = get_time_seconds();
    const char *failure;

    run_scenario_in_child(scenario, path, &config, result);
    if (result->status == SCENARIO_SKIPPED) {
        printf("skipped %s: %s\n", label, result->failure_reason);
        skipped_count++;
        return;
    }
    if (result->status == SCENARIO_FAILED)
        failure = result->failure_reason;
    else if (peer_passes_alone &&
             (result->caches[1].stale_reads || result->caches[1].failed_acquires))
        failure = "the peer cache passes alone, but is STALE with pincache loaded";
    else
        failure = config.registrar_flags ? find_failure_without_monitors(scenario)
                                         : find_failure(scenario, path);

    if (failure) {
        printf("FAILED %s: %s (%lu of %lu reads stale)\n", label, failure,
               result->caches[0].stale_reads + 0, result->caches[0].reads + 0);
        failed_count++;
        return;
    }
    passed_count++;
    exception_count += result->caches[0].stale_reads && !config.registrar_flags;
    if (is_verbose)
        printf("%s %s (%lu reads, %.2f s)\n", result->caches[0].stale_reads ? "stale" : "valid",
               label, result->caches[0].reads + 0, get_time_seconds() - start);
}

static void check_scenario_with_peer(const struct scenario *scenario, enum call_path path,
                                     const char *name)
{
    static const char *const close_labels[] = {"", ", pincache closes", ", the peer closes"};
    struct run_config peer_config = {
        {peer_name}, .close_index = -1, .timeout_seconds = config.timeout_seconds};
    char label[160];

    /* Race and fork scenarios have no step at which a second cache could be opened. */
    if (scenario->flags & (RACE | PATH_SELECTS_FORK))
        return;
    run_scenario_in_child(scenario, path, &peer_config, result);
    if (result->status == SCENARIO_FAILED) {
        printf("skipped %s: %s cannot run it alone: %s\n", name, peer_name, result->failure_reason);
        skipped_count++;
        return;
    }
    bool peer_passes_alone = !result->caches[0].stale_reads && !result->caches[0].failed_acquires;
    config.cache_names[1] = peer_name;
    for (config.open_index = 0; config.open_index < MAX_CACHES; config.open_index++) {
        for (config.close_index = -1; config.close_index < MAX_CACHES; config.close_index++) {
            snprintf(label, sizeof(label), "%s, %s first%s", name,
                     config.cache_names[config.open_index], close_labels[config.close_index + 1]);
            check_scenario(scenario, path, label, peer_passes_alone);
        }
    }
}

static bool matches_any_pattern(char **patterns, const char *name)
{
    for (char **pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, name, FNM_EXTMATCH) == 0)
            return true;
    return !*patterns;
}

static bool parse_options(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "c:m:b:pqt:v")) != -1;) {
        if (option == 'c')
            config.cache_names[0] = optarg;
        else if (option == 'm')
            for (monitors = 0;
                 monitors < countof(monitor_names) && strcmp(monitor_names[monitors], optarg) != 0;)
                monitors++;
        else if (option == 'b')
            peer_name = optarg;
        else if (option == 'p')
            config.registrar_flags = PINCACHE_OWNER_INVALIDATES;
        else if (option == 'q')
            is_quick = true;
        else if (option == 't')
            config.race_seconds = strtod(optarg, nullptr);
        else if (option == 'v')
            is_verbose = true;
        else
            return false;
    }
    return monitors < countof(monitor_names);
}

int main(int argc, char **argv)
{
    const struct scenario *scenario;
    char name[80];

    if (!parse_options(argc, argv)) {
        fputs(usage, stderr);
        return 2;
    }
    if (!is_cache_built(config.cache_names[0]) || (peer_name && !is_cache_built(peer_name)) ||
        !oracle_is_available()) {
        printf("skipped: needs io_uring, and the packages of the caches that it loads\n");
        return 77;
    }
    setlinebuf(stdout);
    result = create_shared_result();
    for (size_t i = 0; (scenario = get_scenario(i)); i++) {
        for (enum call_path path = VIA_LIBC; path < count_call_paths(scenario); path++) {
            snprintf(name, sizeof(name), "%s/%s", scenario->name, call_path_names[path]);
            if ((is_quick && !(scenario->flags & QUICK)) ||
                !matches_any_pattern(argv + optind, name))
                continue;
            if (peer_name)
                check_scenario_with_peer(scenario, path, name);
            else
                check_scenario(scenario, path, name, false);
        }
    }
    if (exception_count)
        printf("%u were stale after a change that the manual lists as undetectable\n",
               exception_count);
    printf("%u passed, %u failed, %u skipped\n", passed_count, failed_count, skipped_count);
    return failed_count || !passed_count ? EXIT_FAILURE : EXIT_SUCCESS;
}
