/* Buffer pools: growth, registration, invalid arguments and concurrent use. */
#include <pincache/pool.h>

#include "tests/support/resource_usage.h"
#include "tests/support/suite.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct slab_handle {
    char *base;
    size_t length;
    unsigned access;
};

static int pin_count, unpin_count, pin_error;

static int pin_slab(void *, void *base, size_t length, unsigned access, void *handle)
{
    if (pin_error)
        return pin_error;
    *(struct slab_handle *)handle = (struct slab_handle){base, length, access};
    pin_count++;
    return 0;
}

static void unpin_slab(void *, void *handle)
{
    *((struct slab_handle *)handle)->base =
        0; /* faults if the slab was unmapped before it was unpinned */
    unpin_count++;
}

static const struct pincache_registrar registrar = {
    .handle_size = sizeof(struct slab_handle), .pin = pin_slab, .unpin = unpin_slab};

static void reset_registrar(void)
{
    pin_count = unpin_count = pin_error = 0;
    unsetenv("PINCACHE_PAGE_SIZE");
}

static struct pincache_pool *create_pool(struct pincache_pool_config config)
{
    struct pincache_pool *pool;

    ck_assert_msg(pincache_pool_create(&config, &pool) == 0, "%s", pincache_last_error());
    return pool;
}

static struct pincache_buffer *take_buffer(struct pincache_pool *pool)
{
    struct pincache_buffer *buffer;

    ck_assert_int_eq(pincache_pool_take(pool, &buffer), 0);
    return buffer;
}

static void assert_key_covers(const struct pincache_buffer *buffer, size_t size)
{
    const struct slab_handle *handle = buffer->key;

    ck_assert((char *)buffer->address >= handle->base);
    ck_assert((char *)buffer->address + size <= handle->base + handle->length);
}

/* In this test and the next, `_i` is config.flags: 0 or PINCACHE_POOL_SERIAL. */
START_TEST(grows_by_slabs_up_to_the_limit)
{
    struct pincache_pool *pool =
        create_pool((struct pincache_pool_config){.buffer_size = 65500,
                                                  .slab_buffers = 4,
                                                  .max_buffers = 10,
                                                  .flags = _i,
                                                  .registrar = &registrar});
    struct pincache_buffer *buffer;

    for (int i = 0; i < 10; i++) {
        buffer = take_buffer(pool);
        ck_assert_int_eq(pin_count, i / 4 + 1);
        ck_assert_ptr_eq(pincache_pool_at(pool, buffer->index), buffer);
        ck_assert_uint_eq((uintptr_t)buffer->address % 64, 0);
        assert_key_covers(buffer, 65500);
        memset(buffer->address, (int)buffer->index, 65500);
    }
    ck_assert_int_eq(pincache_pool_take(pool, &buffer), -ENOBUFS);
    ck_assert_ptr_null(pincache_pool_at(pool, 10));
    for (int i = 0; i < 10; i++) {
        buffer = pincache_pool_at(pool, i);
        ck_assert_int_eq(((char *)buffer->address)[0], i);
        ck_assert_int_eq(((char *)buffer->address)[65499], i);
        ck_assert_int_eq(pincache_pool_destroy(pool), -EBUSY);
        ck_assert_int_eq(pincache_pool_release(pool, buffer), 0);
    }
    ck_assert_int_eq(pincache_pool_destroy(pool), 0);
    ck_assert_int_eq(unpin_count, 3);
}
END_TEST

START_TEST(foreign_and_double_releases_are_rejected)
{
    struct pincache_pool_config config = {
        .buffer_size = 8, .extra_size = 200, .slab_buffers = 2, .flags = _i};
    struct pincache_pool *pool = create_pool(config), *other_pool = create_pool(config);
    struct pincache_buffer *buffer = take_buffer(pool), copy = *buffer, *first, *second;

    ck_assert_int_eq(pincache_pool_release(pool, take_buffer(other_pool)), -EINVAL);
    ck_assert_int_eq(pincache_pool_release(pool, &copy), -EINVAL);
    ck_assert_int_eq(pincache_pool_release(pool, nullptr), -EINVAL);
    ck_assert_int_eq(pincache_pool_release(pool, buffer->address), -EINVAL);
    ck_assert_int_eq(pincache_pool_release(pool, buffer + 2), -EINVAL);
    ck_assert_int_eq(pincache_pool_release(pool, pincache_pool_at(pool, 1)), -EALREADY);
    ck_assert_int_eq(pincache_pool_release(pool, buffer), 0);
    ck_assert_int_eq(pincache_pool_release(pool, buffer), -EALREADY);

    first = take_buffer(pool);
    second = take_buffer(pool);
    ck_assert_ptr_ne(first, second);
    ck_assert_int_eq(pincache_pool_take(pool, &first), -ENOBUFS);
    ck_assert_uint_eq(pincache_pool_force_destroy(pool), 2);
    ck_assert_uint_eq(pincache_pool_force_destroy(other_pool), 1);
}
END_TEST

START_TEST(failed_growth_is_retried)
{
    struct pincache_pool_config config = {
        .buffer_size = 65536, .slab_buffers = 1, .max_buffers = 2, .registrar = &registrar};
    struct pincache_buffer *buffer;
    struct pincache_pool *pool;

    pin_error = -EPERM;
    ck_assert_int_eq(pincache_pool_create(&config, &pool), -EPERM);
    config.flags = PINCACHE_POOL_LAZY;
    pool = create_pool(config);
    ck_assert_int_eq(pincache_pool_take(pool, &buffer), -EPERM);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "slab"));
    ck_assert_uint_eq(pincache_pool_capacity(pool), 0);
    pin_error = 0;
    ck_assert_uint_eq(take_buffer(pool)->index, 0);
    pincache_pool_force_destroy(pool);
    ck_assert_int_eq(unpin_count, 1);
}
END_TEST

START_TEST(slabs_are_registered_through_a_cache_but_not_cached)
{
    struct pincache_buffer *buffer;
    struct pincache_pool *pool;
    struct pincache *cache;

    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), 0);
    pool = create_pool((struct pincache_pool_config){
        .buffer_size = 512, .slab_buffers = 8, .cache = cache, .access = PINCACHE_LOCAL_WRITE});
    buffer = take_buffer(pool);
    assert_key_covers(buffer, 512);
    ck_assert_uint_eq(((struct slab_handle *)buffer->key)->access, PINCACHE_LOCAL_WRITE);
    ck_assert_int_eq(pincache_close(cache), -EBUSY);
    ck_assert_int_eq(pincache_pool_create(&(struct pincache_pool_config){.buffer_size = 1,
                                                                         .slab_buffers = 1,
                                                                         .cache = cache,
                                                                         .registrar = &registrar},
                                          &pool),
                     -EINVAL);
    pincache_pool_force_destroy(pool);
    ck_assert_int_eq(unpin_count, 1);
    ck_assert_int_eq(pincache_close(cache), 0);
}
END_TEST

static int check_region_and_pin(void *context, void *base, size_t length, unsigned access,
                                void *handle)
{
    const struct pincache_region *region = pincache_region_of(handle);
    const struct pincache_request *request = pincache_region_get_request(region);

    ck_assert_ptr_eq(pincache_region_base(region), base);
    ck_assert_uint_eq(pincache_region_length(region), length);
    ck_assert_uint_eq(pincache_region_access(region), access);
    ck_assert_ptr_nonnull(request);
    ck_assert_ptr_eq(request->address, base);
    ck_assert_uint_eq(request->length, length);
    ck_assert_uint_eq(request->access, access);
    ck_assert_uint_eq(request->mode, PINCACHE_MODE_BYPASS);
    return pin_slab(context, base, length, access, handle);
}

/* Index 0: the pool calls the registrar itself. Index 1: it registers through a cache. */
START_TEST(pin_can_read_its_region_and_request)
{
    struct pincache_registrar checking_registrar = registrar;
    struct pincache *cache = nullptr;

    checking_registrar.pin = check_region_and_pin;
    if (_i)
        ck_assert_int_eq(pincache_open(&checking_registrar, nullptr, &cache), 0);

    struct pincache_pool *pool =
        create_pool((struct pincache_pool_config){.buffer_size = 512,
                                                  .slab_buffers = 8,
                                                  .cache = cache,
                                                  .registrar = _i ? nullptr : &checking_registrar,
                                                  .access = PINCACHE_REMOTE_READ});

    ck_assert_int_eq(pin_count, 1);
    ck_assert_ptr_null(pincache_region_get_request(pincache_region_of(take_buffer(pool)->key)));
    pincache_pool_force_destroy(pool);
    ck_assert_int_eq(pincache_close(cache), 0);
}
END_TEST

START_TEST(page_size_setting_aligns_and_sizes_slabs)
{
    struct pincache_pool *pool;
    struct slab_handle *handle;

    setenv("PINCACHE_PAGE_SIZE", "2M", 1);
    pool = create_pool((struct pincache_pool_config){
        .buffer_size = 1024, .slab_buffers = 8, .max_buffers = 100000, .registrar = &registrar});
    handle = take_buffer(pool)->key;
    ck_assert_uint_eq((uintptr_t)handle->base % (2 << 20), 0);
    ck_assert_uint_eq(handle->length, 2 << 20);
    ck_assert_uint_eq(pincache_pool_capacity(pool), 2048);
    memset(handle->base, 1, handle->length);
    pincache_pool_force_destroy(pool);
}
END_TEST

static void store_call_number(void *context, struct pincache_buffer *buffer)
{
    *(int *)pincache_buffer_extra(buffer) += ++*(int *)context;
}

START_TEST(extra_bytes_are_initialized_once)
{
    int call_count = 0;
    struct pincache_pool *pool =
        create_pool((struct pincache_pool_config){.extra_size = 4,
                                                  .slab_buffers = 3,
                                                  .max_buffers = 999,
                                                  .init = store_call_number,
                                                  .context = &call_count});

    for (int i = 0; i < 999; i++) {
        struct pincache_buffer *buffer = take_buffer(pool);

        ck_assert_int_eq(pincache_pool_release(pool, buffer), 0);
        ck_assert_ptr_eq(take_buffer(pool), buffer);
        ck_assert_int_eq(*(int *)pincache_buffer_extra(buffer), i + 1);
        ck_assert_ptr_eq(pincache_buffer_of(pincache_buffer_extra(buffer)), buffer);
    }
    ck_assert_int_eq(call_count, 999);
    pincache_pool_force_destroy(pool);
}
END_TEST

static const struct pincache_pool_config invalid_configs[] = {
    {.slab_buffers = 1},
    {.buffer_size = 1},
    {.buffer_size = 1, .slab_buffers = 2, .max_buffers = 1},
    {.buffer_size = 1, .slab_buffers = 1, .max_buffers = PINCACHE_POOL_MAX_BUFFERS + 1},
    {.buffer_size = SIZE_MAX, .slab_buffers = 1},
    {.buffer_size = 1 << 30, .slab_buffers = 1 << 20},
    {.extra_size = SIZE_MAX, .slab_buffers = 1},
    {.buffer_size = 1, .slab_buffers = 1, .alignment = 24},
    {.buffer_size = 1, .slab_buffers = 1, .page_size = 5000},
    {.buffer_size = 1, .slab_buffers = 1, .flags = 64},
    {.buffer_size = 1, .slab_buffers = 1, .alignment = 1 << 20},
    {.buffer_size = 1, .slab_buffers = 1, .page_size = SIZE_MAX / 2 + 1},
    {.buffer_size = 1,
     .slab_buffers = 1,
     .registrar = &(struct pincache_registrar){.pin = pin_slab}},
    {.buffer_size = 1,
     .slab_buffers = 1,
     .registrar = &(struct pincache_registrar){.unpin = unpin_slab}},
};

START_TEST(invalid_config_is_rejected)
{
    struct pincache_pool *pool = nullptr;

    ck_assert_int_eq(pincache_pool_create(&invalid_configs[_i], &pool), -EINVAL);
    ck_assert_ptr_null(pool);
}
END_TEST

static constexpr int THREAD_COUNT = 4;
static constexpr int ROUND_COUNT = 200000;
static constexpr int SLOT_COUNT = 8;
static struct pincache_buffer *exchange_slots[SLOT_COUNT];

/*
 * Takes buffers and exchanges them with other threads, which release them. The first int of a
 * buffer counts its owners. Returns non-null if a buffer had two owners or a call failed.
 */
static void *take_and_exchange_buffers(void *pool)
{
    struct pincache_buffer *buffer;

    for (int i = 0; i < ROUND_COUNT; i++) {
        if (pincache_pool_take(pool, &buffer) < 0 || ++*(int *)buffer->address != 1)
            return pool;
        /* Pairs with the same exchange in the threads that use this slot before and after. */
        buffer = __atomic_exchange_n(&exchange_slots[i % SLOT_COUNT], buffer, __ATOMIC_ACQ_REL);
        if (buffer && (--*(int *)buffer->address != 0 || pincache_pool_release(pool, buffer) < 0))
            return pool;
    }
    return nullptr;
}

START_TEST(threads_never_share_a_buffer)
{
    struct pincache_pool *pool = create_pool((struct pincache_pool_config){
        .buffer_size = 4096, .slab_buffers = 1, .max_buffers = THREAD_COUNT + SLOT_COUNT});
    pthread_t threads[THREAD_COUNT];
    void *thread_result;

    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_create(&threads[i], nullptr, take_and_exchange_buffers, pool);
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_join(threads[i], &thread_result);
        ck_assert_ptr_null(thread_result);
    }
    ck_assert_uint_eq(pincache_pool_force_destroy(pool), SLOT_COUNT);
}
END_TEST

START_TEST(null_arguments_and_an_overflowing_handle_size_are_rejected)
{
    struct pincache_registrar invalid_registrar = registrar;
    struct pincache_pool_config config = {.buffer_size = 1, .slab_buffers = 1};
    struct pincache_pool *pool;

    ck_assert_int_eq(pincache_pool_create(nullptr, &pool), -EINVAL);
    ck_assert_int_eq(pincache_pool_create(&config, nullptr), -EINVAL);
    invalid_registrar.handle_size = SIZE_MAX;
    config.registrar = &invalid_registrar;
    ck_assert_int_eq(pincache_pool_create(&config, &pool), -ENOMEM);
}
END_TEST

/* The descriptors of the first slab fill one page exactly, and the next page is inaccessible. */
START_TEST(release_does_not_read_beyond_the_descriptors)
{
    uint32_t count = getpagesize() / 64;
    struct pincache_pool *pool = create_pool((struct pincache_pool_config){
        .extra_size = 4, .slab_buffers = count, .max_buffers = 2 * count});
    char *end = (char *)pincache_pool_at(pool, 0) + getpagesize();

    ck_assert_int_eq(pincache_pool_release(pool, (void *)end), -EINVAL);
    ck_assert_int_eq(pincache_pool_release(pool, (void *)(end - 8)), -EINVAL);
    ck_assert_int_eq(pincache_pool_destroy(pool), 0);
}
END_TEST

START_TEST(failed_creation_leaves_no_mapping)
{
    struct pincache_pool_config config = {
        .buffer_size = 65536, .slab_buffers = 1, .registrar = &registrar};
    struct pincache_pool *pool;

    pin_error = -EPERM;
    ck_assert_int_eq(pincache_pool_create(&config, &pool), -EPERM);

    size_t mapped_kib = read_proc_number("/proc/self/status", "VmSize:", 10);

    for (int i = 0; i < 1000; i++)
        pincache_pool_create(&config, &pool);
    /* A leak of the smallest mapping, which is one page of descriptors, would add 4000 KiB. */
    ck_assert_uint_lt(read_proc_number("/proc/self/status", "VmSize:", 10), mapped_kib + 3000);
}
END_TEST

static sem_t growth_started;

static void delay_growth(void *, struct pincache_buffer *)
{
    sem_post(&growth_started);
    usleep(100000);
}

static void *take_in_thread(void *pool)
{
    return take_buffer(pool);
}

START_TEST(take_during_growth_waits_for_the_new_slab)
{
    struct pincache_pool *pool =
        create_pool((struct pincache_pool_config){.buffer_size = 65536,
                                                  .slab_buffers = 2,
                                                  .max_buffers = 4,
                                                  .flags = PINCACHE_POOL_LAZY,
                                                  .registrar = &registrar,
                                                  .init = delay_growth});
    pthread_t thread;
    void *other_buffer;

    sem_init(&growth_started, 0, 0);
    ck_assert_int_eq(pthread_create(&thread, nullptr, take_in_thread, pool), 0);
    sem_wait(&growth_started);

    struct pincache_buffer *buffer = take_buffer(pool);

    pthread_join(thread, &other_buffer);
    ck_assert_ptr_ne(buffer, other_buffer);
    ck_assert_int_eq(pin_count, 1);
    ck_assert_uint_eq(pincache_pool_force_destroy(pool), 2);
}
END_TEST

/* ThreadSanitizer emulates an atomic operation under a lock, so it cannot be interrupted this way.
 */
#ifndef __SANITIZE_THREAD__
/*
 * Forces an interleaving: a write to a read-only page faults, and the SIGSEGV handler makes the
 * calls of a competing thread before the write is retried.
 */
static struct {
    struct pincache_pool *pool;
    struct pincache_buffer *buffer;
    void *page;
    void (*run_competitor)(void);
    volatile sig_atomic_t has_run;
} race;

static void on_write_fault(int)
{
    mprotect(race.page, getpagesize(), PROT_READ | PROT_WRITE);
    race.run_competitor();
    race.has_run = true;
}

static void interrupt_next_write(const void *address, void (*run_competitor)(void))
{
    race.page = (void *)((uintptr_t)address & -(uintptr_t)getpagesize());
    race.run_competitor = run_competitor;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_write_fault, .sa_flags = SA_RESETHAND},
              nullptr);
    mprotect(race.page, getpagesize(), PROT_READ);
}

static void take_two_and_release_first(void)
{
    struct pincache_buffer *first = take_buffer(race.pool);

    race.buffer = take_buffer(race.pool);
    pincache_pool_release(race.pool, first);
}

/* The head of the free list is the pool's first member, and take's first write is to the head. */
START_TEST(take_detects_that_the_first_buffer_was_taken_and_released)
{
    struct pincache_buffer *buffer;

    race.pool = create_pool((struct pincache_pool_config){.extra_size = 4, .slab_buffers = 3});
    interrupt_next_write(race.pool, take_two_and_release_first);
    ck_assert_int_eq(pincache_pool_take(race.pool, &buffer), 0);
    ck_assert(race.has_run);
    ck_assert_ptr_ne(take_buffer(race.pool), race.buffer);
    ck_assert_uint_eq(pincache_pool_force_destroy(race.pool), 3);
}
END_TEST

static void release_same_buffer(void)
{
    ck_assert_int_eq(pincache_pool_release(race.pool, race.buffer), 0);
}

START_TEST(only_one_of_two_concurrent_releases_succeeds)
{
    race.pool = create_pool((struct pincache_pool_config){.extra_size = 4, .slab_buffers = 2});
    race.buffer = take_buffer(race.pool);
    interrupt_next_write(race.buffer, release_same_buffer);
    ck_assert_int_eq(pincache_pool_release(race.pool, race.buffer), -EALREADY);
    ck_assert(race.has_run);
    ck_assert_int_eq(pincache_pool_destroy(race.pool), 0);
}
END_TEST
#endif

int main(void)
{
    Suite *suite = suite_create("pool");
    TCase *cases = tcase_create("pool");

    tcase_add_checked_fixture(cases, reset_registrar, nullptr);
    tcase_set_timeout(cases, 120);
    tcase_add_loop_test(cases, grows_by_slabs_up_to_the_limit, 0, 2);
    tcase_add_loop_test(cases, foreign_and_double_releases_are_rejected, 0, 2);
    tcase_add_test(cases, failed_growth_is_retried);
    tcase_add_test(cases, slabs_are_registered_through_a_cache_but_not_cached);
    tcase_add_loop_test(cases, pin_can_read_its_region_and_request, 0, 2);
    tcase_add_test(cases, page_size_setting_aligns_and_sizes_slabs);
    tcase_add_test(cases, extra_bytes_are_initialized_once);
    tcase_add_loop_test(cases, invalid_config_is_rejected, 0, countof(invalid_configs));
    tcase_add_test(cases, threads_never_share_a_buffer);
    tcase_add_test(cases, null_arguments_and_an_overflowing_handle_size_are_rejected);
    tcase_add_test(cases, release_does_not_read_beyond_the_descriptors);
    tcase_add_test(cases, failed_creation_leaves_no_mapping);
    tcase_add_test(cases, take_during_growth_waits_for_the_new_slab);
#ifndef __SANITIZE_THREAD__
    tcase_add_test(cases, take_detects_that_the_first_buffer_was_taken_and_released);
    tcase_add_test(cases, only_one_of_two_concurrent_releases_succeeds);
#endif
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
