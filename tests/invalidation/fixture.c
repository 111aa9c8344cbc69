#include "tests/invalidation/fixture.h"

const char *cache_name = "pincache";
struct cache cache;

static int count_pin(void *, void *, size_t, unsigned, void *)
{
    oracle_counters.pins++;
    return 0;
}

static void count_unpin(void *, void *)
{
    oracle_counters.unpins++;
}

const struct pincache_registrar counting_registrar = {
    .handle_size = 8, .pin = count_pin, .unpin = count_unpin};

void open_test_cache(struct cache *target_cache, const struct pincache_registrar *registrar)
{
    assert_true(device_start() == 0);
    assert_true(
        load_cache(target_cache, cache_name,
                   &(struct cache_setup){.registrar = *registrar, .is_multithreaded = true}));
}

char *map_anonymous(enum call_path path, char *address, size_t length)
{
    char *memory = call_mmap(path, address, length, PRIVATE_ANONYMOUS | MAP_NORESERVE, -1);

    assert_true(memory != MAP_FAILED && (!address || memory == address));
    return memory;
}

void acquire_and_release(const struct cache *target_cache, char *address, size_t length)
{
    assert_true(target_cache->ops->acquire_and_release_each(
        target_cache->instance, &(struct request){address, length}, 1, 1));
}

void assert_registration_is_current(const struct cache *target_cache, char *address, size_t length)
{
    uint64_t pattern = oracle_write_pattern(address, length);
    void *region = target_cache->ops->acquire(target_cache->instance, address, length);

    assert_true(region);
    assert_true(
        oracle_matches_pattern(target_cache->ops->get_handle(region), address, length, pattern));
    target_cache->ops->release(target_cache->instance, region);
}

void assert_cached(char *address, size_t length)
{
    uint64_t pins;

    acquire_and_release(&cache, address, length);
    pins = oracle_counters.pins;
    acquire_and_release(&cache, address, length);
    assert_true(oracle_counters.pins == pins);
}

TCase *add_test_case(Suite *suite, const char *name)
{
    TCase *test_case = tcase_create(name);

    tcase_set_timeout(test_case, 180);
    suite_add_tcase(suite, test_case);
    return test_case;
}

int run_with_oracle(Suite *suite)
{
    if (!is_cache_built(cache_name) || !oracle_is_available())
        return skip_suite("needs io_uring, and Open MPI's headers for the MCA component");
    return run_suite(suite);
}
