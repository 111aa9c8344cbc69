/* A Check fixture: a cache whose registrar counts its calls and can be made to fail. */
#ifndef TESTS_SUPPORT_FAKE_REGISTRAR_H
#define TESTS_SUPPORT_FAKE_REGISTRAR_H

#include "tests/support/memory.h"
#include "tests/support/suite.h"

#include <pincache/rcache.h>

#include <stdatomic.h>

struct fake_registrar {
    atomic_size_t pins, unpins;     /* successful calls */
    atomic_size_t live, live_bytes; /* the regions that are pinned now */
    atomic_size_t total_bytes;      /* of all successful pins */
    size_t max_length;              /* if not 0, pin returns -EINVAL for a longer range */
    int exhaustion_error;           /* if not 0, pin returns it once `live` is `max_live_count` */
    size_t max_live_count;
    atomic_size_t
        *shared_live; /* if set, a count of several registrars that replaces `live` there */
    void (*during_pin)(void), (*during_unpin)(void); /* optional callbacks */
};

struct fake_handle {
    char *base;
    size_t length;
    unsigned access;
    atomic_uint serial;              /* the number of the pin, from 1; 0 once unpinned */
    struct pincache_request request; /* from pincache_region_get_request() */
};

extern struct fake_registrar fake;
extern struct pincache *cache;
extern struct pincache_config config;
extern char *memory; /* MEMORY_PAGES pages of private memory */
extern size_t page;  /* the page size */

constexpr int MEMORY_PAGES = 4096;

/* The setup fills `config`. The teardown closes `cache` and checks that nothing stays pinned. */
void set_up_fixture(void);
void tear_down_fixture(void);
TCase *add_cache_tcase(Suite *suite, const char *name);

/* Opens a cache with `config` and the registrar flags `flags`. */
struct pincache *open_cache_with_registrar(struct fake_registrar *self, unsigned flags);

/* Opens `cache` over `fake`, and maps `memory`. */
void open_fixture_cache(unsigned flags);

struct fake_handle *get_fake_handle(struct pincache_region *region);
struct pincache_stats get_stats(void);

/*
 * These use `page_count` pages of `memory`, from page number `first_page`. The first two fail the
 * test unless they get a pinned region that covers those pages. The second returns its serial.
 */
struct pincache_region *acquire_pages(size_t first_page, size_t page_count, unsigned access);
unsigned acquire_and_release(size_t first_page, size_t page_count, unsigned access);
bool is_cached(size_t first_page, size_t page_count, unsigned access);

/* Waits up to 30 s until fake.live equals `expected_count`, and fails the test otherwise. */
void wait_for_pin_count(size_t expected_count);

#endif
