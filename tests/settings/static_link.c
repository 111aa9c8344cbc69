/*
 * The settings in a program that links the library's objects statically. The linker then puts the
 * application's constructors ahead of the library's, unless those have a priority.
 */
#include <pincache/settings.h>

#include "tests/support/suite.h"

#include <stdlib.h>

static struct pincache_config cache_config;
static const struct pincache_setting *btl_setting;

[[gnu::constructor]] static void read_settings(void)
{
    setenv("PINCACHE_MAX_ENTRIES", "7", true);
    pincache_config_init(&cache_config);
    btl_setting = pincache_setting_find("PINCACHE_TRANSPORT");
}

START_TEST(settings_are_available_in_an_application_constructor)
{
    ck_assert_uint_eq(cache_config.max_entries, 7);
    ck_assert_ptr_nonnull(btl_setting);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("settings in a static link");
    TCase *cases = tcase_create("static_link");

    tcase_add_test(cases, settings_are_available_in_an_application_constructor);
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
