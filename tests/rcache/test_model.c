/* Compares the cache with simple models under random operations. The loop index is the seed. */
#include "tests/support/fake_registrar.h"

#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/mman.h>

constexpr int BUFFER_COUNT = 48;
constexpr int REFERENCE_COUNT = 12;
constexpr int STEP_COUNT = 20000;
constexpr int PAGE_COUNT = 96;

/* Unlike ck_assert, this does not write to a file when it passes. */
#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("step %d: %s", step, #condition);                                         \
    } while (0)

static unsigned seed;
static int step;

static size_t get_random_below(size_t count)
{
    return (size_t)rand_r(&seed) % count;
}

/*
 * The exact model uses buffers that do not overlap, so nothing merges. It predicts which pin serves
 * each request and how many regions are pinned, which determines the order of eviction.
 */
struct model_region {
    size_t buffer, reference_count;
    unsigned long release_time;
    bool is_pinned, is_indexed;
};

static struct model_region model_regions[STEP_COUNT + 1]; /* by serial */
static unsigned last_serial, cached_serials[BUFFER_COUNT];
static unsigned long model_time;
static size_t pinned_count;

static size_t get_page_count(size_t buffer)
{
    return 1 + buffer % 3;
}

static void invalidate_in_model(unsigned serial)
{
    struct model_region *region = &model_regions[serial];

    if (region->is_indexed)
        cached_serials[region->buffer] = 0;
    region->is_indexed = false;
    if (region->is_pinned && !region->reference_count) {
        region->is_pinned = false;
        pinned_count--;
    }
}

static void enforce_model_limits(size_t max_entries, size_t max_bytes)
{
    for (;;) {
        size_t entries = 0, bytes = 0;
        unsigned oldest = 0;

        for (size_t buffer = 0; buffer < BUFFER_COUNT; buffer++) {
            unsigned serial = cached_serials[buffer];

            entries += serial != 0;
            bytes += serial ? get_page_count(buffer) * page : 0;
            if (serial && !model_regions[serial].reference_count &&
                (!oldest ||
                 model_regions[serial].release_time < model_regions[oldest].release_time))
                oldest = serial;
        }
        if (!oldest || (entries <= max_entries && bytes <= max_bytes))
            return;
        invalidate_in_model(oldest);
    }
}

static unsigned acquire_in_model(size_t buffer)
{
    if (cached_serials[buffer]) {
        model_regions[cached_serials[buffer]].reference_count++;
        return cached_serials[buffer];
    }
    cached_serials[buffer] = ++last_serial;
    model_regions[last_serial] = (struct model_region){
        .buffer = buffer, .reference_count = 1, .is_pinned = true, .is_indexed = true};
    pinned_count++;
    enforce_model_limits(config.max_entries, config.max_bytes);
    return last_serial;
}

static void release_in_model(unsigned serial)
{
    model_regions[serial].release_time = ++model_time;
    if (--model_regions[serial].reference_count)
        return;
    if (!model_regions[serial].is_indexed || !config.leave_pinned)
        invalidate_in_model(serial);
    else if (config.use_evict_w_unreg)
        enforce_model_limits(config.max_entries, config.max_bytes);
}

static void release_in_cache_and_model(struct pincache_region **region)
{
    if (*region) {
        release_in_model(get_fake_handle(*region)->serial);
        pincache_release(cache, *region);
    }
    *region = nullptr;
}

START_TEST(eviction_follows_the_exact_model)
{
    struct pincache_region *references[REFERENCE_COUNT] = {};

    seed = (unsigned)_i;
    config.max_entries = _i % 3 ? 2 + get_random_below(30) : PINCACHE_UNLIMITED;
    config.max_bytes = _i % 3 != 1 ? (4 + get_random_below(60)) * page : PINCACHE_UNLIMITED;
    config.use_evict_w_unreg = _i % 4 != 0;
    config.leave_pinned = _i % 8 != 7;
    open_fixture_cache(PINCACHE_UNPIN_IN_CALLS);
    for (step = 0; step < STEP_COUNT; step++) {
        size_t action = get_random_below(100),
               buffer = get_random_below(1 + get_random_below(BUFFER_COUNT));
        struct pincache_region **slot = &references[get_random_below(REFERENCE_COUNT)];
        char *start = memory + 4 * buffer * page;

        if (action < 85) {
            release_in_cache_and_model(slot);
            *slot = acquire_pages(4 * buffer, get_page_count(buffer), 0);
            EXPECT(get_fake_handle(*slot)->serial == acquire_in_model(buffer));
        }
        if (action < 60 || (action >= 85 && action < 95)) {
            release_in_cache_and_model(slot);
        } else if (action >= 95 && action < 99) {
            EXPECT(action % 2 ? !pincache_invalidate(cache, start, 1)
                              : !madvise(start, page, MADV_DONTNEED));
            invalidate_in_model(cached_serials[buffer]);
            /* A revoke of an unused page makes the cache unpin the invalidated region now. */
            EXPECT(pincache_revoke(cache, memory + (MEMORY_PAGES - 1) * page, 1) == 0);
        } else if (action == 99 && !get_random_below(8)) {
            EXPECT(pincache_flush(cache) == 0);
            enforce_model_limits(0, 0);
        }
        EXPECT(fake.live == pinned_count);
    }
    for (size_t i = 0; i < REFERENCE_COUNT; i++)
        release_in_cache_and_model(&references[i]);
    ck_assert_uint_eq(get_stats().misses, last_serial);
}
END_TEST

/*
 * The second model allows any ranges and rights. For each page, it records the serial of the last
 * pin before the page's latest change, and the rights that have been requested for it since.
 */
static size_t last_stale_serials[PAGE_COUNT];
static unsigned requested_rights[PAGE_COUNT];

static void check_region(struct pincache_region *region, size_t first_page, size_t page_count)
{
    const struct fake_handle *handle = get_fake_handle(region);
    size_t base = (size_t)(handle->base - memory) / page;

    for (size_t i = first_page; i < first_page + page_count; i++)
        EXPECT(handle->serial > last_stale_serials[i]);
    if (handle->access & ~PINCACHE_LOCAL_WRITE)
        for (size_t i = base; i < base + handle->length / page; i++)
            EXPECT(i < PAGE_COUNT && !(handle->access & ~requested_rights[i]));
}

static void change_pages(size_t first_page, size_t page_count)
{
    char *start = memory + first_page * page;
    size_t method = get_random_below(3);

    if (method == 0)
        EXPECT(pincache_invalidate(cache, start, page_count * page) == 0);
    else if (method == 1)
        EXPECT(madvise(start, page_count * page, MADV_DONTNEED) == 0);
    else
        EXPECT(mmap(start, page_count * page, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == start);
    for (size_t i = first_page; i < first_page + page_count; i++) {
        last_stale_serials[i] = fake.pins;
        requested_rights[i] = 0;
    }
}

START_TEST(overlapping_requests_get_no_stale_region_or_extra_rights)
{
    static const unsigned rights[] = {0, 1, 4, 4, 3, 15};
    struct pincache_region *references[REFERENCE_COUNT] = {};
    unsigned serial[REFERENCE_COUNT] = {};

    seed = (unsigned)_i;
    config.max_entries = _i % 2 ? 20 : PINCACHE_UNLIMITED;
    fake.max_length = _i % 4 == 2 ? 8 * page : 0;
    fake.max_live_count = 2 * REFERENCE_COUNT;
    fake.exhaustion_error = _i % 3 ? 0 : -ENOSPC;
    open_fixture_cache(0);
    for (step = 0; step < STEP_COUNT; step++) {
        size_t page_count = 1 + get_random_below(8),
               first_page = get_random_below(PAGE_COUNT - page_count),
               slot = get_random_below(REFERENCE_COUNT);
        unsigned access = rights[get_random_below(countof(rights))];

        if (references[slot]) {
            EXPECT(get_fake_handle(references[slot])->serial == serial[slot]);
            pincache_release(cache, references[slot]);
        }
        for (size_t i = first_page; i < first_page + page_count; i++)
            requested_rights[i] |= access;
        references[slot] = acquire_pages(first_page, page_count, access);
        serial[slot] = get_fake_handle(references[slot])->serial;
        check_region(references[slot], first_page, page_count);
        EXPECT(acquire_and_release(first_page, page_count, access) <= fake.pins &&
               is_cached(first_page, page_count, access));
        if (!get_random_below(10))
            change_pages(get_random_below(PAGE_COUNT - 4), 1 + get_random_below(4));
    }
    for (size_t i = 0; i < REFERENCE_COUNT; i++)
        pincache_release(cache, references[i]);
    ck_assert_uint_eq(get_stats().hits + get_stats().misses, 2 * STEP_COUNT);
    ck_assert_uint_ge(get_stats().hits, STEP_COUNT);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("model");
    TCase *tcase = add_cache_tcase(suite, "model");

    tcase_add_loop_test(tcase, eviction_follows_the_exact_model, 0, 24);
    tcase_add_loop_test(tcase, overlapping_requests_get_no_stale_region_or_extra_rights, 0, 12);
    return run_suite(suite);
}
