/*
 * A fixture for tests that link the monitor itself, without a cache. Its subscribers have at most
 * one region for each page of `memory`.
 */
#ifndef TESTS_MONITOR_FAKE_SUBSCRIBER_H
#define TESTS_MONITOR_FAKE_SUBSCRIBER_H

#include "monitor/monitor.h"
#include "tests/support/suite.h"

#include <pincache/stats.h>

#include <stdatomic.h>

static constexpr size_t PAGE_COUNT = 16;
static constexpr unsigned ALL_BACKENDS = PINCACHE_MONITOR_HOOKS | PINCACHE_MONITOR_USERFAULTFD;

struct fake_subscriber {
    struct pc_subscriber base;
    atomic_bool has_region[PAGE_COUNT];
    uint8_t validation_flags[PAGE_COUNT];
};

extern struct fake_subscriber subscriber;
extern char *memory; /* PAGE_COUNT pages in a mapping of their own, which the hooks have seen */
extern _Atomic(void (*)(void)) on_schedule_dispatch; /* optional */

/* Adds `subscriber` with these backends, and maps `memory`. */
void start_monitor(unsigned backend_mask);

/* A mask of 0 adds a subscriber that ignores the backends. */
void add_subscriber(struct fake_subscriber *self, unsigned backend_mask);
void remove_subscriber(struct fake_subscriber *self);

char *get_page(size_t index);
struct pc_range get_page_range(size_t index);

/* Queries one page, and gives `subscriber` a region there if the page is cacheable. */
struct pc_range_info query_page(size_t index);

/* Does the same, and asserts that it is. */
void cache_page(size_t index);

/* Applies the events that are queued or being read, and returns whether the region still exists. */
bool has_region(const struct fake_subscriber *self, size_t index);

unsigned get_active_backends(void);

/* Asserts that the child `pid` exits with status 0. */
void assert_child_succeeds(pid_t pid);

/* Runs the one test case, or skips it if this system lacks a backend. Returns the exit status. */
int run_monitor_tcase(const char *name, TCase *tcase);

#endif
