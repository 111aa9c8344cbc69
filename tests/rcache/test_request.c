/* Tests pincache_acquire_request(), and calls the exported functions instead of the inline ones. */
#define PINCACHE_NO_INLINE
#include "tests/support/fake_registrar.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdcountof.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct pincache_request make_request(size_t first_page, size_t page_count)
{
    return (struct pincache_request){.size = sizeof(struct pincache_request),
                                     .address = memory + first_page * page,
                                     .length = page_count * page};
}

/* Acquires and releases a region for `request`, and returns the serial of its pin. */
static unsigned get_serial(struct pincache_request request)
{
    struct pincache_region *region;

    if (pincache_acquire_request(cache, &request, &region))
        ck_abort_msg("pincache_acquire_request failed: %s", pincache_last_error());

    unsigned serial = get_fake_handle(region)->serial;
    pincache_release(cache, region);
    return serial;
}

static void assert_request_fails(const struct pincache_request *request, int expected_error,
                                 const char *expected_text)
{
    struct pincache_region *region = nullptr;

    ck_assert_int_eq(pincache_acquire_request(cache, request, &region), expected_error);
    ck_assert_msg(strstr(pincache_last_error(), expected_text), "%s", pincache_last_error());
    ck_assert_ptr_null(region);
}

START_TEST(no_inline_macro_selects_the_exported_calls)
{
    ck_assert_ptr_eq(dlsym(RTLD_DEFAULT, "pincache_acquire"), (void *)pincache_acquire);
    ck_assert_ptr_eq(dlsym(RTLD_DEFAULT, "pincache_release"), (void *)pincache_release);

    open_fixture_cache(0);
    for (int i = 0; i < 4; i++) {
        struct pincache_region *region;

        ck_assert_int_eq(pincache_acquire(cache, memory, 1, 0, &region), 0);
        ck_assert_ptr_eq(pincache_region_of(pincache_handle(region)), region);
        pincache_release(cache, region);
    }
    ck_assert_uint_eq(get_stats().hits, 3);
}
END_TEST

START_TEST(pin_reads_the_request)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    struct pincache_request request = {.size = sizeof(request),
                                       .address = memory + 5,
                                       .length = 7,
                                       .registrar_argument = &region,
                                       .key = 11,
                                       .access = PINCACHE_REMOTE_READ,
                                       .registration_flags = 13,
                                       .memory_type = PINCACHE_MEMORY_DEVICE,
                                       .device = 3};
    ck_assert_int_eq(pincache_acquire_request(cache, &request, &region), 0);
    ck_assert_mem_eq(&get_fake_handle(region)->request, &request, sizeof(request));
    ck_assert_ptr_null(pincache_region_get_request(region));
    pincache_release(cache, region);

    request = make_request(2, 1);
    request.access = PINCACHE_LOCAL_WRITE;
    region = acquire_pages(2, 1, PINCACHE_LOCAL_WRITE);
    ck_assert_mem_eq(&get_fake_handle(region)->request, &request, sizeof(request));
    pincache_release(cache, region);
}
END_TEST

/* Later rounds are served by the lookup table and, for the plain acquire, by the inline code. */
START_TEST(regions_with_different_flags_or_keys_do_not_serve_each_other)
{
    open_fixture_cache(0);
    for (int round = 0; round < 4; round++) {
        for (unsigned i = 0; i < 6; i++) {
            struct pincache_request request = make_request(0, 2);

            request.registration_flags = (5 - i) % 2;
            request.key = (uint64_t)((5 - i) / 2) << 40;
            ck_assert_uint_eq(get_serial(request), i + 1);
        }
        ck_assert_uint_eq(acquire_and_release(0, 2, 0), 6);
    }
    ck_assert_uint_eq(fake.live, 6);
    ck_assert_int_eq(pincache_invalidate(cache, memory, 1), 0);
    wait_for_pin_count(0);
}
END_TEST

/* The lookup table still points to the entry when a region with flags reuses it. */
START_TEST(inline_hit_rejects_a_reused_region_that_has_flags)
{
    open_fixture_cache(0);
    struct pincache_request request = make_request(0, 1);

    for (int i = 0; i < 3; i++)
        acquire_and_release(0, 1, 0);
    ck_assert_int_eq(pincache_flush(cache), 0);
    request.registration_flags = 1;
    ck_assert_uint_eq(get_serial(request), 2);
    ck_assert_uint_eq(acquire_and_release(0, 1, 0), 3);
}
END_TEST

START_TEST(hints_and_registrar_argument_do_not_affect_matching)
{
    open_fixture_cache(0);
    struct pincache_request request = make_request(0, 1);

    request.memory_type = PINCACHE_MEMORY_HOST;
    request.device = 2;
    request.registrar_argument = memory;
    ck_assert_uint_eq(get_serial(request), acquire_and_release(0, 1, 0));
}
END_TEST

START_TEST(only_regions_with_equal_keys_merge)
{
    open_fixture_cache(0);
    struct pincache_request first = make_request(0, 4), second = make_request(3, 4);

    acquire_and_release(2, 1, 0);
    acquire_and_release(6, 3, 0);
    first.key = second.key = 1;
    get_serial(first);
    ck_assert_uint_eq(get_serial(second), 4);
    ck_assert_uint_eq(get_serial(first), 4);
    ck_assert_uint_eq(fake.live_bytes, (1 + 3 + 7) * page);
    ck_assert(is_cached(2, 1, 0));
}
END_TEST

START_TEST(many_keys_each_keep_their_own_region)
{
    open_fixture_cache(0);
    for (int round = 0; round < 3; round++) {
        for (unsigned key = 1; key <= 1000; key++) {
            struct pincache_request request = make_request(key % 10, 1);

            request.key = key;
            if (get_serial(request) != key)
                ck_abort_msg("key %u got another region in round %d", key, round);
        }
    }
}
END_TEST

START_TEST(mode_selects_the_call)
{
    open_fixture_cache(0);
    struct pincache_request request = make_request(0, 1);

    request.key = 1;
    request.mode = PINCACHE_MODE_FIND;
    assert_request_fails(&request, -ENOENT, "no cached region");
    request.mode = PINCACHE_MODE_KEPT;
    ck_assert_uint_eq(get_serial(request), 1);
    ck_assert_int_eq(pincache_flush(cache), 0);
    request.mode = PINCACHE_MODE_BYPASS;
    ck_assert_uint_eq(get_serial(request), 2);
    ck_assert_uint_eq(fake.live, 1);
    request.mode = PINCACHE_MODE_FIND;
    ck_assert_uint_eq(get_serial(request), 1);
}
END_TEST

/* A memfd replaces the dma-buf, because the cache uses only the file's identity. */
START_TEST(dmabuf_is_matched_by_file_and_offset)
{
    int first_fd = memfd_create("first", 0), second_fd = memfd_create("second", 0);

    config.page_size = 16 * page;
    open_fixture_cache(PINCACHE_PIN_SUPPORTS_DMABUF);
    /* The address is not mapped. */
    struct pincache_request request = {.size = sizeof(request),
                                       .address = (void *)(page + 8),
                                       .length = page,
                                       .dmabuf_offset = 8,
                                       .memory_type = PINCACHE_MEMORY_DMABUF,
                                       .dmabuf_fd = dup(first_fd)};
    int reused_fd = request.dmabuf_fd;

    ck_assert_int_ge(reused_fd, 0);
    ck_assert_uint_eq(get_serial(request), 1);
    ck_assert_uint_eq(fake.live_bytes, 2 * page); /* config.page_size must not widen it */
    for (int round = 0; round < 3; round++) {
        struct pincache_request subrange = request, shifted = request;

        ck_assert_int_eq(dup2(second_fd, reused_fd), reused_fd);
        ck_assert_uint_eq(get_serial(request), 2);
        subrange.dmabuf_fd = shifted.dmabuf_fd = first_fd;
        subrange.address = (char *)request.address + page;
        subrange.dmabuf_offset += page;
        subrange.length = 1;
        ck_assert_uint_eq(get_serial(subrange), 1);
        shifted.dmabuf_offset += page;
        ck_assert_uint_eq(get_serial(shifted), 3);
    }
    ck_assert_int_eq(pincache_revoke(cache, request.address, 1), 0);
    ck_assert_uint_eq(fake.live, 0);
}
END_TEST

START_TEST(invalid_requests_are_rejected)
{
    static const struct {
        struct pincache_request request; /* the test sets `address`, and `size` if it is 0 */
        int error;
        const char *text;
    } cases[] = {
        {{.size = sizeof(struct pincache_request) - 4, .length = 1}, -EINVAL, "request->size"},
        {{.size = SIZE_MAX, .length = 1}, -EINVAL, "size of request"},
        {{}, -EINVAL, "length of 0"},
        {{.length = 1, .access = 16}, -EINVAL, "access (0x10)"},
        {{.length = 1, .mode = 4}, -EINVAL, "request->mode (4)"},
        {{.length = 1, .memory_type = 4}, -EINVAL, "request->memory_type (4)"},
        {{.length = 1, .memory_type = PINCACHE_MEMORY_DMABUF, .dmabuf_offset = 1},
         -EINVAL,
         "request->dmabuf_offset (1)"},
        {{.length = 1, .memory_type = PINCACHE_MEMORY_DMABUF, .dmabuf_fd = -1},
         -EBADF,
         "request->dmabuf_fd (-1)"},
        {{.length = 1, .memory_type = PINCACHE_MEMORY_DMABUF, .dmabuf_fd = STDERR_FILENO},
         -EOPNOTSUPP,
         "lacks PINCACHE_PIN_SUPPORTS_DMABUF"},
    };

    open_fixture_cache(0);
    assert_request_fails(nullptr, -EINVAL, "request is NULL");
    for (size_t i = 0; i < countof(cases); i++) {
        struct pincache_request request = cases[i].request;

        request.size = request.size ? request.size : sizeof(request);
        request.address = memory;
        assert_request_fails(&request, cases[i].error, cases[i].text);
    }
    ck_assert_uint_eq(fake.pins, 0);
}
END_TEST

START_TEST(larger_request_is_accepted_only_if_new_members_are_zero)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    struct {
        struct pincache_request request;
        uint64_t new_member;
    } later = {make_request(0, 1), 1};

    later.request.size = sizeof(later);
    assert_request_fails(&later.request, -EINVAL, "upgrade");
    later.new_member = 0;
    ck_assert_int_eq(pincache_acquire_request(cache, &later.request, &region), 0);
    ck_assert_uint_eq(get_fake_handle(region)->request.size, sizeof(struct pincache_request));
    pincache_release(cache, region);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("request");
    TCase *tcase = add_cache_tcase(suite, "request");

    tcase_add_test(tcase, no_inline_macro_selects_the_exported_calls);
    tcase_add_test(tcase, pin_reads_the_request);
    tcase_add_test(tcase, regions_with_different_flags_or_keys_do_not_serve_each_other);
    tcase_add_test(tcase, inline_hit_rejects_a_reused_region_that_has_flags);
    tcase_add_test(tcase, hints_and_registrar_argument_do_not_affect_matching);
    tcase_add_test(tcase, only_regions_with_equal_keys_merge);
    tcase_add_test(tcase, many_keys_each_keep_their_own_region);
    tcase_add_test(tcase, mode_selects_the_call);
    tcase_add_test(tcase, dmabuf_is_matched_by_file_and_offset);
    tcase_add_test(tcase, invalid_requests_are_rejected);
    tcase_add_test(tcase, larger_request_is_accepted_only_if_new_members_are_zero);
    return run_suite(suite);
}
