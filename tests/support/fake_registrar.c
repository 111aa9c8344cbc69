#include "tests/support/fake_registrar.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct fake_registrar fake;
struct pincache *cache;
struct pincache_config config;
char *memory;
size_t page;

static int pin_region(void *context, void *base, size_t length, unsigned access, void *handle_bytes)
{
    struct fake_registrar *self = context;
    struct fake_handle *handle = handle_bytes;

    if (self->during_pin)
        self->during_pin();
    if (self->max_length && length > self->max_length)
        return -EINVAL;
    if (self->exhaustion_error &&
        *(self->shared_live ? self->shared_live : &self->live) >= self->max_live_count)
        return self->exhaustion_error;
    handle->base = base;
    handle->length = length;
    handle->access = access;
    handle->request = *pincache_region_get_request(pincache_region_of(handle));
    handle->serial = (unsigned)++self->pins;
    self->live++;
    self->live_bytes += length;
    self->total_bytes += length;
    if (self->shared_live)
        ++*self->shared_live;
    return 0;
}

static void unpin_region(void *context, void *handle_bytes)
{
    struct fake_registrar *self = context;
    struct fake_handle *handle = handle_bytes;

    /* A second unpin aborts. Check's assertions cannot be used on the library's unpin thread. */
    if (!atomic_exchange(&handle->serial, 0))
        abort();
    if (self->during_unpin)
        self->during_unpin();
    if (self->shared_live)
        --*self->shared_live;
    self->unpins++;
    self->live_bytes -= handle->length;
    self->live--;
}

void set_up_fixture(void)
{
    page = (size_t)sysconf(_SC_PAGESIZE);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.max_bytes = PINCACHE_UNLIMITED;
    config.starts_at_open = true;
    fake = (struct fake_registrar){};
    cache = nullptr;
}

void tear_down_fixture(void)
{
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_uint_eq(fake.live, 0);
}

TCase *add_cache_tcase(Suite *suite, const char *name)
{
    TCase *tcase = tcase_create(name);

    tcase_add_checked_fixture(tcase, set_up_fixture, tear_down_fixture);
    tcase_set_timeout(tcase, 120);
    suite_add_tcase(suite, tcase);
    return tcase;
}

struct pincache *open_cache_with_registrar(struct fake_registrar *self, unsigned flags)
{
    struct pincache_registrar registrar = {self, sizeof(struct fake_handle), pin_region,
                                           unpin_region, flags};
    struct pincache *new_cache;

    ck_assert_int_eq(pincache_open(&registrar, &config, &new_cache), 0);
    return new_cache;
}

void open_fixture_cache(unsigned flags)
{
    cache = open_cache_with_registrar(&fake, flags);
    memory = map_pages(MEMORY_PAGES * page);
}

struct fake_handle *get_fake_handle(struct pincache_region *region)
{
    return pincache_handle(region);
}

struct pincache_stats get_stats(void)
{
    struct pincache_stats stats;

    ck_assert_int_eq(pincache_get_stats(cache, &stats), 0);
    return stats;
}

/* This avoids ck_assert, which writes to a file even when it passes. */
struct pincache_region *acquire_pages(size_t first_page, size_t page_count, unsigned access)
{
    char *start = memory + first_page * page;
    struct pincache_region *region;
    const struct fake_handle *handle;

    if (pincache_acquire(cache, start, page_count * page, access, &region))
        ck_abort_msg("acquire failed: %s", pincache_last_error());
    handle = get_fake_handle(region);
    if (!handle->serial || handle->base > start || access & ~handle->access ||
        handle->base + handle->length < start + page_count * page)
        ck_abort_msg("the region for page %zu is unpinned, too small or lacks a right", first_page);
    return region;
}

unsigned acquire_and_release(size_t first_page, size_t page_count, unsigned access)
{
    struct pincache_region *region = acquire_pages(first_page, page_count, access);
    unsigned serial = get_fake_handle(region)->serial;

    pincache_release(cache, region);
    return serial;
}

bool is_cached(size_t first_page, size_t page_count, unsigned access)
{
    struct pincache_region *region;

    if (pincache_find(cache, memory + first_page * page, page_count * page, access, &region))
        return false;
    pincache_release(cache, region);
    return true;
}

void wait_for_pin_count(size_t expected_count)
{
    for (int i = 0; i < 30000 && fake.live != expected_count; i++)
        usleep(1000);
    ck_assert_uint_eq(fake.live, expected_count);
}
