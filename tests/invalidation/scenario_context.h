/* The state that a scenario runs with, its result, and the steps that scenarios are built from. */
#ifndef TESTS_INVALIDATION_SCENARIO_CONTEXT_H
#define TESTS_INVALIDATION_SCENARIO_CONTEXT_H

#include "tests/cache_adapters/caches.h"
#include "tests/invalidation/oracle.h"
#include "tests/support/clock.h"
#include "tests/support/syscall_paths.h"

#include <unistd.h>

#define PAGE_BYTES ((size_t)getpagesize())
#define BUFFER_SIZE (16 * PAGE_BYTES) /* the size of most scenarios' buffers */

static constexpr size_t MIB = 1 << 20;
static constexpr size_t ARENA_SIZE = 64 * MIB;
static constexpr int PRIVATE_ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS;

static constexpr int MAX_CACHES = 2;

/* A result is in shared memory, so the parent can read it after the scenario's process exits. */
struct scenario_result {
    struct cache_result {
        _Atomic unsigned long reads, stale_reads;
        _Atomic unsigned long failed_acquires; /* an acquire of pinnable memory failed */
        _Atomic unsigned long missed_before;   /* populate_cache() got no hit */
        _Atomic unsigned long missed_after;    /* verify_range() got no hit */
    } caches[MAX_CACHES];
    _Atomic unsigned long unpins_in_child; /* unpins of the parent's registrations */
    enum : uint8_t { SCENARIO_FAILED, SCENARIO_SKIPPED, SCENARIO_COMPLETED } status;
    char failure_reason[160];
};

struct scenario_context {
    struct cache *caches; /* MAX_CACHES entries; `instance` is nullptr in a closed one */
    struct scenario_result *result;
    /* The path by which the scenario makes its system calls. */
    enum call_path path;
    char *arena;         /* ARENA_SIZE bytes of unmapped address space for this scenario only */
    double race_seconds; /* the minimum duration of a race scenario */
    unsigned seed;       /* for rand_r() */

    /* If set, it is called once, at the end of the first populate_cache(). */
    void (*after_first_acquire)(struct scenario_context *context, char *address, size_t length);
};

/*
 * Returns the start of this process's arena number `index`, aligned for huge pages. The first call
 * is not thread-safe.
 */
char *get_arena(size_t index);

/*
 * If `condition` is false, these store `description` in the result and exit the process.
 * assert_step() marks the scenario as failed, and skip_unless() as skipped.
 */
void assert_step(const struct scenario_context *context, bool condition, const char *description);
void skip_unless(const struct scenario_context *context, bool condition, const char *description);

/*
 * Acquires and releases [address, address + length) in each open cache until it hits. Increments
 * missed_before if it never does.
 */
void populate_cache(struct scenario_context *context, char *address, size_t length);

/*
 * For each open cache: writes a new pattern to the range, acquires it, and reads through the
 * registration. Increments stale_reads on a mismatch, and missed_after if no repeated acquire hits.
 */
void verify_range(struct scenario_context *context, char *address, size_t length);

/*
 * Like verify_range(), for races. It acquires once, and before it writes, so that no page fault
 * gives a monitor time to process a pending event.
 */
void acquire_then_verify(struct scenario_context *context, char *address, size_t length);

/* Maps private anonymous memory at `address`, which must be unmapped, and returns `address`. */
char *map_at_address(const struct scenario_context *context, char *address, size_t length);

/* Maps BUFFER_SIZE bytes at context->arena, calls populate_cache() on them, and returns them. */
char *map_and_cache(struct scenario_context *context);

void unmap_range(const struct scenario_context *context, char *address, size_t length);

/* Unmaps the range, maps new pages at the same address, and calls verify_range(). */
void remap_and_verify(struct scenario_context *context, char *address, size_t length);

/* Returns the descriptor of a new memfd of `length` bytes. */
int create_memory_file(const struct scenario_context *context, size_t length);

#endif
