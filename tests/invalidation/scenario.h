/*
 * Scenarios: operations that replace the pages at an address, with the behaviour that is expected
 * of a cache in each.
 */
#ifndef TESTS_INVALIDATION_SCENARIO_H
#define TESTS_INVALIDATION_SCENARIO_H

#include "tests/invalidation/scenario_context.h"

enum scenario_flags : unsigned {
    /* Whether acquires must hit before and after the change. */
    CACHED_BEFORE = 1 << 0,
    CACHED_AFTER = 1 << 1,
    CACHED = CACHED_BEFORE | CACHED_AFTER,
    DROPS_PAGES = 1 << 2, /* madvise: the range may stay uncached if no hook saw the call */

    /* Which monitors can detect the change. */
    SINGLE_PATH = 1 << 3,          /* not a single system call, so it runs only with VIA_LIBC */
    BYPASSES_LIBC = 1 << 4,        /* no libc function is called, whatever the path */
    NO_USERFAULTFD_EVENT = 1 << 5, /* userfaultfd does not report it */
    MAY_BE_UNWATCHABLE = 1 << 6,   /* some kernels do not let userfaultfd watch this memory */

    /* Without monitors, a cache must be stale unless one of these is set. */
    KEEPS_PINNED_PAGES = 1 << 7, /* the kernel keeps pinned pages mapped */
    DETECTED_BY_FORK = 1 << 8,   /* the cache detects a fork without monitors */

    /* Where and how the scenario can run. */
    NEEDS_REAL_KERNEL = 1 << 9, /* it cannot run under qemu-user, with device_counting.c */
    RACE = 1 << 10,
    EXCLUSIVE = 1 << 11, /* it uses a process-wide resource, so only one thread may run it */
    PATH_SELECTS_FORK = 1 << 12, /* the path applies to fork, and the change uses libc */
    QUICK = 1 << 13,             /* selected by -q; this set has each hooked call once */
    NO_SOAK = 1 << 14,           /* it cannot run while other threads are active */
    MAY_BE_CACHED = 1 << 15,     /* its memory is cached on some kernels, so no hit is required */
    HAS_SHADOW = 1 << 16, /* each hit checks its memory, so it is cached without userfaultfd too */
};

struct scenario {
    const char *name;
    void (*run)(struct scenario_context *context);
    unsigned flags;
};

/* Each array ends with an entry whose name is nullptr. */
extern const struct scenario mapping_scenarios[], advice_scenarios[], shared_scenarios[],
    heap_scenarios[], program_scenarios[], race_scenarios[], fork_scenarios[];

/* Returns scenario number `index` of all the arrays, or nullptr if `index` is past the last. */
const struct scenario *get_scenario(size_t index);

static inline enum call_path count_call_paths(const struct scenario *scenario)
{
    return scenario->flags & SINGLE_PATH ? VIA_SYSCALL : CALL_PATH_COUNT;
}

/* Returns whether no hook sees the change. `monitors` has the active PINCACHE_MONITOR_ bits. */
bool bypasses_hooks(const struct scenario *scenario, enum call_path path, unsigned monitors);

/* Returns whether the manual lists this change as one that `monitors` cannot detect. */
bool is_documented_exception(const struct scenario *scenario, enum call_path path,
                             unsigned monitors);

/* How to run a scenario. */
struct run_config {
    const char *cache_names[MAX_CACHES]; /* the second may be nullptr */
    /* This cache opens first. The other opens after the first populate_cache(). */
    int open_index;
    /* Once both are open, this cache is closed and unloaded. -1 keeps both. */
    int close_index;
    unsigned registrar_flags;
    double race_seconds;      /* the minimum duration of a race scenario */
    unsigned timeout_seconds; /* the scenario fails if it takes longer */
};

/* Runs `scenario` in a child process, and fills `result`, which must be in shared memory. */
void run_scenario_in_child(const struct scenario *scenario, enum call_path path,
                           const struct run_config *config, struct scenario_result *result);

/* Allocates a result in memory that is shared with child processes. */
struct scenario_result *create_shared_result(void);

#endif
