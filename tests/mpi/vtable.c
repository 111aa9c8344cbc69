/* Tests the rcache component as a BTL uses it: created by name, and called through its vtable. */
#include "openmpi/ompi_compat.h"

#include "openmpi/btl/cache.h"
#include "openmpi/rcache_pincache.h"
#include "tests/support/memory.h"
#include "tests/support/suite.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct registration {
    mca_rcache_base_registration_t super;
    char key[100];
};

static struct {
    atomic_int pin_count, unpin_count;
    atomic_int max_registrations; /* the limit on simultaneous registrations */
    atomic_int error_code;        /* if nonzero, register_mem fails with this OPAL error code */
    atomic_int errno_value;       /* the value that register_mem stores in errno */
    atomic_bool was_unpinned_on_other_thread;
    pthread_t main_thread;
} device;

static mca_rcache_base_module_t *rcache;
static size_t page_size;
static unsigned char *memory;

static int register_mem(void *data, void *base, size_t size, mca_rcache_base_registration_t *reg)
{
    ck_assert_ptr_eq(data, &device);
    ck_assert_ptr_eq(reg->rcache, rcache);
    ck_assert_ptr_eq(reg->base, base);
    ck_assert_ptr_eq(reg->bound, reg->base + size - 1);
    errno = device.errno_value;
    if (device.error_code)
        return device.error_code;
    if (device.pin_count - device.unpin_count == device.max_registrations)
        return OPAL_ERR_OUT_OF_RESOURCE;
    memset(((struct registration *)reg)->key, ++device.pin_count, 100);
    return OPAL_SUCCESS;
}

static int deregister_mem(void *, mca_rcache_base_registration_t *reg)
{
    const struct registration *registration = (const struct registration *)reg;

    if (!pthread_equal(pthread_self(), device.main_thread))
        device.was_unpinned_on_other_thread = true;
    /* A registration whose key was overwritten is not counted, so tear_down() fails. */
    device.unpin_count +=
        registration->key[0] != 0 && registration->key[0] == registration->key[99];
    return OPAL_SUCCESS;
}

static const mca_rcache_base_resources_t base_resources = {.cache_name = "test",
                                                           .reg_data = &device,
                                                           .sizeof_reg =
                                                               sizeof(struct registration),
                                                           .register_mem = register_mem,
                                                           .deregister_mem = deregister_mem};

static void set_up(void)
{
    mca_rcache_base_resources_t resources = base_resources;

    device.max_registrations = 100;
    device.main_thread = pthread_self();
    page_size = sysconf(_SC_PAGESIZE);
    memory = map_pages(16 * page_size);
    setenv("PINCACHE_TCP_PIN", "on", 1);
    setenv("OMPI_MCA_mca_base_component_path", "openmpi/.libs:SYSTEM_DEFAULT", 1);
    ck_assert_int_eq(opal_init(nullptr, nullptr), OPAL_SUCCESS);
    ck_assert_int_eq(mca_base_framework_open(&opal_rcache_base_framework, 0), OPAL_SUCCESS);
    rcache = mca_rcache_base_module_create("pincache", nullptr, &resources);
    ck_assert_ptr_nonnull(rcache);
    /* The module must have copied the struct. */
    memset(&resources, 0, sizeof(resources));
}

static void tear_down(void)
{
    ck_assert_int_eq(mca_rcache_base_module_destroy(rcache), OPAL_SUCCESS);
    ck_assert_int_eq(device.unpin_count, device.pin_count);
}

/* Registers one page size of bytes at an unaligned address, so the registration has two pages. */
static mca_rcache_base_registration_t *register_page(size_t first_page, uint32_t flags,
                                                     int32_t access)
{
    mca_rcache_base_registration_t *reg;

    ck_assert_int_eq(rcache->rcache_register(rcache, memory + first_page * page_size + 8, page_size,
                                             flags, access, &reg),
                     OPAL_SUCCESS);
    return reg;
}

static void deregister(mca_rcache_base_registration_t *reg)
{
    ck_assert_int_eq(rcache->rcache_deregister(rcache, reg), OPAL_SUCCESS);
}

START_TEST(registration_covers_whole_pages_and_is_reused)
{
    mca_rcache_base_registration_t *reg = register_page(1, 0, MCA_RCACHE_ACCESS_REMOTE_READ);

    ck_assert_ptr_eq(reg->base, memory + page_size);
    ck_assert_ptr_eq(reg->bound, memory + 3 * page_size - 1);
    ck_assert_int_eq(*pc_mca_locate_access_flags(reg), MCA_RCACHE_ACCESS_REMOTE_READ);
    deregister(reg);
    ck_assert_ptr_eq(register_page(1, 0, 0), reg);
    deregister(reg);
    ck_assert_int_eq(device.pin_count, 1);

    reg = register_page(1, 0, MCA_RCACHE_ACCESS_ANY);
    ck_assert_int_eq(*pc_mca_locate_access_flags(reg), MCA_RCACHE_ACCESS_ANY);
    deregister(reg);
    ck_assert_int_eq(device.pin_count, 2);
}
END_TEST

static const struct {
    int32_t mca;
    unsigned pincache;
} rights[] = {{0, 0},
              {MCA_RCACHE_ACCESS_LOCAL_WRITE, PINCACHE_LOCAL_WRITE},
              {MCA_RCACHE_ACCESS_REMOTE_READ, PINCACHE_REMOTE_READ},
              {MCA_RCACHE_ACCESS_REMOTE_WRITE, PINCACHE_REMOTE_WRITE},
              {MCA_RCACHE_ACCESS_REMOTE_ATOMIC, PINCACHE_REMOTE_ATOMIC}};

START_TEST(each_right_keeps_its_meaning)
{
    static constexpr uint32_t flags[] = {0, MCA_RCACHE_FLAGS_SO_MEM, MCA_RCACHE_FLAGS_CACHE_BYPASS};

    for (size_t i = 0; i < countof(flags); i++) {
        mca_rcache_base_registration_t *reg = register_page(4 * i, flags[i], rights[_i].mca);

        ck_assert_int_eq(*pc_mca_locate_access_flags(reg), rights[_i].mca);
        ck_assert_uint_eq(pincache_region_access(pincache_region_of(reg)), rights[_i].pincache);
        deregister(reg);
    }
}
END_TEST

static const uint32_t uncached_flags[] = {MCA_RCACHE_FLAGS_CACHE_BYPASS, MCA_RCACHE_FLAGS_PERSIST,
                                          PC_MCA_RCACHE_DEVICE_MEMORY};

START_TEST(uncached_registration_is_deregistered_at_release)
{
    mca_rcache_base_registration_t *reg;

    deregister(register_page(0, 0, 0));
    reg = register_page(0, uncached_flags[_i], 0);
    ck_assert_int_eq(device.pin_count, 2);
    ck_assert_uint_eq(reg->flags, uncached_flags[_i]);
    deregister(reg);
    ck_assert_int_eq(device.unpin_count, 1);
}
END_TEST

START_TEST(other_flags_are_passed_to_register_mem)
{
    const uint32_t flags = MCA_RCACHE_FLAGS_SO_MEM | MCA_RCACHE_FLAGS_RESV2;
    mca_rcache_base_registration_t *flagged = register_page(0, flags, 0),
                                   *unflagged = register_page(4, 0, 0);

    ck_assert_uint_eq(flagged->flags, flags);
    ck_assert_uint_eq(unflagged->flags, 0);
    deregister(flagged);
    deregister(unflagged);
    ck_assert_int_eq(device.unpin_count, 0);
}
END_TEST

START_TEST(registration_serves_only_the_same_flags)
{
    deregister(register_page(0, 0, 0));

    mca_rcache_base_registration_t *reg = register_page(0, MCA_RCACHE_FLAGS_SO_MEM, 0);

    ck_assert_uint_eq(reg->flags, MCA_RCACHE_FLAGS_SO_MEM);
    deregister(reg);
    deregister(register_page(0, MCA_RCACHE_FLAGS_SO_MEM, 0));
    ck_assert_int_eq(device.pin_count, 2);
    reg = register_page(0, 0, 0);
    ck_assert_uint_eq(reg->flags, 0);
    deregister(reg);
}
END_TEST

START_TEST(find_never_registers)
{
    mca_rcache_base_registration_t *reg, *found = (void *)&device;

    ck_assert_int_eq(rcache->rcache_find(rcache, memory, 8, &found), OPAL_SUCCESS);
    ck_assert_ptr_null(found);
    deregister(reg = register_page(0, 0, 0));
    ck_assert_int_eq(rcache->rcache_find(rcache, memory, 8, &found), OPAL_SUCCESS);
    ck_assert_ptr_eq(found, reg);
    ck_assert(!rcache->rcache_evict(rcache));
    deregister(found);
    ck_assert(rcache->rcache_evict(rcache));
    ck_assert_int_eq(device.unpin_count, 1);
}
END_TEST

START_TEST(exhaustion_evicts_and_then_fails)
{
    mca_rcache_base_registration_t *referenced, *reg = (void *)&device;

    device.max_registrations = 1;
    deregister(register_page(0, 0, 0));
    referenced = register_page(4, 0, 0);
    ck_assert_int_eq(rcache->rcache_register(rcache, memory, page_size, 0, 0, &reg),
                     OPAL_ERR_OUT_OF_RESOURCE);
    ck_assert_ptr_null(reg);
    deregister(referenced);
}
END_TEST

START_TEST(other_failures_evict_nothing)
{
    mca_rcache_base_registration_t *reg;

    deregister(register_page(4, 0, 0));
    device.error_code = OPAL_ERR_NOT_SUPPORTED;
    device.errno_value = ENOMEM; /* must be ignored: base_resources gives errno no meaning */
    ck_assert_int_eq(rcache->rcache_register(rcache, memory, page_size, 0, 0, &reg), OPAL_ERROR);
    ck_assert_int_eq(rcache->rcache_register(rcache, memory, 0, 0, 0, &reg), OPAL_ERR_BAD_PARAM);
    ck_assert_int_eq(device.unpin_count, 0);
}
END_TEST

/* grdma exits the process in this case. */
START_TEST(invalidating_a_referenced_registration_succeeds)
{
    mca_rcache_base_registration_t *referenced = register_page(0, 0, 0);

    ck_assert_int_eq(rcache->rcache_invalidate_range(rcache, memory, page_size), OPAL_SUCCESS);
    ck_assert_int_eq(rcache->rcache_invalidate_range(rcache, memory + 8 * page_size, SIZE_MAX),
                     OPAL_SUCCESS);
    deregister(register_page(0, 0, 0));
    ck_assert_int_eq(device.pin_count, 2);
    ck_assert_int_eq(device.unpin_count, 0);
    deregister(referenced);
    ck_assert_int_eq(device.unpin_count, 1);
}
END_TEST

static unsigned long long read_counter(const char *name, int class)
{
    const mca_base_pvar_t *variable;
    unsigned long long value;
    int index;

    ck_assert_int_eq(mca_base_pvar_find_by_name(name, class, &index), OPAL_SUCCESS);
    ck_assert_int_eq(mca_base_pvar_get(index, &variable), OPAL_SUCCESS);
    ck_assert_int_eq(variable->get_value(variable, &value, nullptr), OPAL_SUCCESS);
    return value;
}

START_TEST(counters_outlive_their_module)
{
    mca_rcache_base_resources_t resources = base_resources;

    deregister(register_page(0, 0, 0));
    ck_assert_uint_eq(read_counter("rcache_pincache_regions", MCA_BASE_PVAR_CLASS_LEVEL), 1);
    tear_down();
    rcache = mca_rcache_base_module_create("pincache", nullptr, &resources);
    ck_assert_uint_eq(read_counter("rcache_pincache_regions", MCA_BASE_PVAR_CLASS_LEVEL), 0);
    deregister(register_page(0, 0, 0));
    ck_assert_uint_eq(read_counter("rcache_pincache_misses", MCA_BASE_PVAR_CLASS_COUNTER), 2);
}
END_TEST

START_TEST(deregister_mem_runs_only_in_the_btls_calls)
{
    deregister(register_page(0, 0, 0));
    munmap(memory, 2 * page_size);
    usleep(300000);
    deregister(register_page(4, 0, 0));
    ck_assert_int_eq(device.unpin_count, 1);
    ck_assert(!device.was_unpinned_on_other_thread);
}
END_TEST

START_TEST(btl_can_pass_a_config_and_flags)
{
    struct pincache_config config;
    struct pincache_mca_resources resources = {.super = base_resources, .config = &config};
    mca_rcache_base_registration_t *reg;

    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.max_entries = 1;
    resources.super.cache_name = PINCACHE_MCA_RESOURCES "test";
    tear_down();
    rcache = mca_rcache_base_module_create("pincache", nullptr, &resources.super);

    deregister(register_page(0, 0, 0));
    deregister(register_page(4, 0, 0));
    ck_assert_int_eq(device.unpin_count, 1);
    munmap(memory + 4 * page_size, 2 * page_size);
    while (device.unpin_count < 2)
        usleep(1000);

    device.error_code = OPAL_ERROR;
    device.errno_value = EPERM;
    ck_assert_int_eq(rcache->rcache_register(rcache, memory, page_size, 0, 0, &reg), OPAL_ERROR);
    ck_assert_int_eq(errno, EPERM);
}
END_TEST

START_TEST(larger_config_is_accepted_only_if_its_extra_bytes_are_zero)
{
    struct {
        struct pincache_config config;
        size_t future_field;
    } larger = {.future_field = _i};
    struct pincache_mca_resources resources = {.super = base_resources, .config = &larger.config};

    ck_assert_int_eq(pincache_config_init(&larger.config), 0);
    larger.config.size = sizeof(larger);
    resources.super.cache_name = PINCACHE_MCA_RESOURCES "test";

    mca_rcache_base_module_t *module =
        mca_rcache_base_module_create("pincache", nullptr, &resources.super);

    ck_assert_int_eq(module != nullptr, larger.future_field == 0);
    if (module)
        mca_rcache_base_module_destroy(module);
}
END_TEST

START_TEST(incomplete_resources_are_rejected)
{
    mca_rcache_base_resources_t resources = base_resources;

    resources.sizeof_reg = 8;
    ck_assert_ptr_null(mca_rcache_base_module_create("pincache", nullptr, &resources));
}
END_TEST

/* tear_down() checks that the registration was deregistered. */
START_TEST(finalize_deregisters_a_referenced_registration)
{
    (void)register_page(0, 0, 0);
}
END_TEST

/* The remaining tests cover the BTL component's adapter from the library's cache interface. */

static char *const rcache_names[] = {"pincache", "grdma"};

/* A registrar whose handle holds the access rights that it was asked for. */
static int pin_and_store_access(void *, void *, size_t, unsigned access, void *handle)
{
    if (device.errno_value)
        return -device.errno_value;
    *(unsigned *)handle = access;
    device.pin_count++;
    return 0;
}

static void count_unpin(void *, void *)
{
    device.unpin_count++;
}

static void *open_btl_cache(char *rcache_name)
{
    const struct pincache_registrar registrar = {
        .handle_size = sizeof(unsigned), .pin = pin_and_store_access, .unpin = count_unpin};
    void *cache;

    pc_mca_rcache_name = rcache_name;
    ck_assert_int_eq(pc_mca_cache_ops.open(nullptr, &registrar, nullptr, &cache), 0);
    return cache;
}

/* Acquires and releases one page. If that succeeds, checks the rights on both sides. */
static int use_btl_cache(void *cache, size_t page_index, size_t right_index, bool bypass)
{
    void *region, *handle;
    int ret = pc_mca_cache_ops.acquire(cache, memory + page_index * page_size, page_size,
                                       rights[right_index].pincache, bypass, &region, &handle);

    if (ret < 0)
        return ret;
    ck_assert_uint_eq(*(unsigned *)handle, rights[right_index].pincache);
    ck_assert_int_eq(*pc_mca_locate_access_flags(region), rights[right_index].mca);
    pc_mca_cache_ops.release(cache, region);
    return 0;
}

START_TEST(btl_cache_passes_each_right_to_the_registrar)
{
    void *cache = open_btl_cache(rcache_names[_i]);

    for (size_t i = 0; i < countof(rights); i++)
        ck_assert_int_eq(use_btl_cache(cache, 2 * i, i, false), 0);
    pc_mca_cache_ops.close(cache);
}
END_TEST

START_TEST(btl_caches_do_not_share_registrations)
{
    void *first = open_btl_cache(rcache_names[_i]), *second = open_btl_cache(rcache_names[_i]);

    ck_assert_int_eq(use_btl_cache(first, 0, 0, false), 0);
    ck_assert_int_eq(use_btl_cache(first, 0, 0, false), 0);
    ck_assert_int_eq(device.pin_count, 1);
    ck_assert_int_eq(use_btl_cache(second, 0, 0, false), 0);
    ck_assert_int_eq(device.pin_count, 2);
    pc_mca_cache_ops.close(first);
    ck_assert_int_eq(device.unpin_count, 1);
    ck_assert_int_eq(use_btl_cache(second, 0, 0, false), 0);
    ck_assert_int_eq(device.pin_count, 2);
    pc_mca_cache_ops.close(second);
}
END_TEST

START_TEST(btl_cache_passes_bypass_and_errors)
{
    void *cache = open_btl_cache("pincache");

    ck_assert_int_eq(use_btl_cache(cache, 0, 0, true), 0);
    ck_assert_int_eq(device.unpin_count, 1);
    device.errno_value = EPERM;
    ck_assert_int_eq(use_btl_cache(cache, 0, 0, false), -EPERM);
    pc_mca_cache_ops.close(cache);
}
END_TEST

/* The loop index selects the environment variable or the MCA parameter. */
START_TEST(disabled_component_creates_a_grdma_module)
{
    mca_rcache_base_resources_t resources = base_resources;

    setenv(_i ? "OMPI_MCA_btl_pincache_enable" : "PINCACHE_ENABLE", "off", 1);

    mca_rcache_base_module_t *module =
        mca_rcache_base_module_create("pincache", nullptr, &resources);

    ck_assert_ptr_nonnull(module);
    ck_assert_str_eq(module->rcache_component->rcache_version.mca_component_name, "grdma");
    ck_assert_int_eq(mca_rcache_base_module_destroy(module), OPAL_SUCCESS);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("rcache component");
    TCase *tests = tcase_create("vtable");

    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, registration_covers_whole_pages_and_is_reused);
    tcase_add_loop_test(tests, uncached_registration_is_deregistered_at_release, 0,
                        countof(uncached_flags));
    tcase_add_loop_test(tests, each_right_keeps_its_meaning, 0, countof(rights));
    tcase_add_test(tests, other_flags_are_passed_to_register_mem);
    tcase_add_test(tests, registration_serves_only_the_same_flags);
    tcase_add_test(tests, find_never_registers);
    tcase_add_test(tests, exhaustion_evicts_and_then_fails);
    tcase_add_test(tests, other_failures_evict_nothing);
    tcase_add_test(tests, invalidating_a_referenced_registration_succeeds);
    tcase_add_test(tests, deregister_mem_runs_only_in_the_btls_calls);
    tcase_add_test(tests, btl_can_pass_a_config_and_flags);
    tcase_add_test(tests, incomplete_resources_are_rejected);
    tcase_add_test(tests, finalize_deregisters_a_referenced_registration);
    tcase_add_test(tests, counters_outlive_their_module);
    tcase_add_loop_test(tests, larger_config_is_accepted_only_if_its_extra_bytes_are_zero, 0, 2);
    tcase_add_loop_test(tests, btl_cache_passes_each_right_to_the_registrar, 0,
                        countof(rcache_names));
    tcase_add_loop_test(tests, btl_caches_do_not_share_registrations, 0, countof(rcache_names));
    tcase_add_test(tests, btl_cache_passes_bypass_and_errors);
    tcase_add_loop_test(tests, disabled_component_creates_a_grdma_module, 0, 2);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
