/* Parsing and formatting the value of one setting. */
#include "tests/settings/stderr_capture.h"
#include "tests/support/suite.h"
#include "util/units.h"

#include <pincache/rcache.h>

#include <errno.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct pincache_config cache_config;
static struct pincache_btl_config btl_config;

static void set_up_configs(void)
{
    start_stderr_capture();
    ck_assert_int_eq(pincache_config_init(&cache_config), 0);
    ck_assert_int_eq(pincache_btl_config_init(&btl_config), 0);
}

static void *get_config(const struct pincache_setting *setting)
{
    return setting->scope == PINCACHE_SCOPE_CACHE ? (void *)&cache_config : (void *)&btl_config;
}

static int parse_setting(const char *name, const char *text)
{
    const struct pincache_setting *setting = pincache_setting_find(name);

    ck_assert_ptr_nonnull(setting);
    return pincache_setting_parse(setting, get_config(setting), text);
}

static const char *format_setting(const char *name)
{
    const struct pincache_setting *setting = pincache_setting_find(name);
    static char text[PINCACHE_TEXT_MAX];

    ck_assert_int_eq(pincache_setting_format(setting, get_config(setting), text, sizeof(text)), 0);
    return text;
}

static const struct {
    const char *name, *text, *expected_text;
} valid_values[] = {
    {"print_stats", "ON", "on"},
    {"print_stats", "Yes", "on"},
    {"print_stats", "1", "on"},
    {"print_stats", " tRuE\r\n", "on"},
    {"print_stats", "\"on\"", "on"},
    {"print_stats", "enabled", "on"},
    {"print_stats", "-1", "off"},
    {"leave_pinned", "0", "off"},
    {"leave_pinned", "No", "off"},
    {"leave_pinned", "\"off\"  # since Monday", "off"},
    {"tcp_include", "eth0,ib* # the fast ones", "eth0,ib*"},
    {"stats_file", "/job #1", "/job #1"},
    {"leave_pinned", "FALSE", "off"},
    {"leave_pinned", "-1", "on"},
    {"leave_pinned", "Auto", "on"},
    {"leave_pinned", "", "on"},
    {"leave_pinned", " \t", "on"},
    {"leave_pinned", "''", "on"},
    {"max_entries", "4", "4"},
    {"max_entries", "+4", "4"},
    {"max_entries", "010", "10"},
    {"max_entries", "0", "0"},
    {"max_entries", "4k", "4096"},
    {"max_bytes", " 512M ", "512MiB"},
    {"max_bytes", "512 mb", "512MiB"},
    {"max_bytes", "2GiB", "2GiB"},
    {"max_bytes", "2Gi", "2GiB"},
    {"max_bytes", "1.5g", "1536MiB"},
    {"max_bytes", ".25T", "256GiB"},
    {"max_bytes", "0.1K", "102"},
    {"max_bytes", "0x100000", "1MiB"},
    {"max_bytes", "1000 bytes", "1000"},
    {"max_bytes", "' 1G '", "1GiB"},
    {"max_bytes", "Unlimited", "unlimited"},
    {"max_bytes", "-1", "unlimited"},
    {"max_bytes", "inf", "unlimited"},
    {"max_bytes", "18446744073709551615", "unlimited"},
    {"page_size", "2m", "2MiB"},
    {"transport", " TCP ", "tcp"},
    {"transport", "Verbs", "verbs"},
    {"transport", "default", "auto"},
    {"transport", "-1", "auto"},
    {"verbs_service_level", "-1", "0"},
    {"stats_file", " /tmp/A b.json ", "/tmp/A b.json"},
};

START_TEST(valid_text_is_formatted_in_canonical_form)
{
    ck_assert_int_eq(parse_setting(valid_values[_i].name, valid_values[_i].text), 0);
    ck_assert_str_eq(format_setting(valid_values[_i].name), valid_values[_i].expected_text);
}
END_TEST

static const struct {
    const char *name, *text, *expected_error;
} invalid_values[] = {
    {"print_stats", "maybe", "on or off"},
    {"print_stats", "2", "on or off"},
    {"print_stats", "%s%n", "on or off"},
    {"max_entries", "1,000", "whole number"},
    {"max_entries", "1.000", "whole number"},
    {"max_entries", "1 000", "whole number"},
    {"max_entries", "1e6", "whole number"},
    {"max_entries", "-2", "unlimited"},
    {"max_entries", "4MiB", "whole number"},
    {"max_bytes", "none", "unlimited"},
    {"max_bytes", "1,5G", "K, M, G, T"},
    {"max_bytes", "1.G", "K, M, G, T"},
    {"max_bytes", "M", "K, M, G, T"},
    {"max_bytes", "512MX", "K, M, G, T"},
    {"max_bytes", "18446744073709551616", "K, M, G, T"},
    {"max_bytes", "16777216T", "K, M, G, T"},
    {"max_bytes", "0xffffffffffffffffK", "K, M, G, T"},
    {"page_size", "12K", "power of two"},
    {"page_size", "2", "from 4KiB to 1GiB"},
    {"page_size", "unlimited", "from 4KiB to 1GiB"},
    {"transport", "rdma", "auto, verbs or tcp"},
    {"timeout", "-1", "from 1s to 24h"},
    {"stats_file", "off", "a file name"},
    {"stats_file", "1", "a file name"},
    {"stats_file", "-", "a file name"},
};

START_TEST(invalid_value_is_quoted_and_changes_nothing)
{
    char original_text[PINCACHE_TEXT_MAX];

    snprintf(original_text, sizeof(original_text), "%s", format_setting(invalid_values[_i].name));
    ck_assert_int_eq(parse_setting(invalid_values[_i].name, invalid_values[_i].text), -EINVAL);
    ASSERT_CONTAINS(pincache_last_error(), invalid_values[_i].text);
    ASSERT_CONTAINS(pincache_last_error(), invalid_values[_i].expected_error);
    ck_assert_str_eq(format_setting(invalid_values[_i].name), original_text);
}
END_TEST

START_TEST(value_is_stored_in_its_own_member)
{
    ck_assert_int_eq(parse_setting("max_bytes", "3M"), 0);
    ck_assert_int_eq(parse_setting("max_entries", "7"), 0);
    ck_assert_int_eq(parse_setting("use_hooks", "off"), 0);
    ck_assert_int_eq(parse_setting("transport", "tcp"), 0);
    ck_assert_uint_eq(cache_config.max_bytes, 3 << 20);
    ck_assert_uint_eq(cache_config.max_entries, 7);
    ck_assert(!cache_config.use_hooks && cache_config.use_kernel_cache &&
              !cache_config.print_stats);
    ck_assert_int_eq(btl_config.transport, PINCACHE_TRANSPORT_TCP);
}
END_TEST

START_TEST(durations_accept_units_and_default_to_seconds)
{
    char text[PC_QUANTITY_TEXT_SIZE];
    size_t milliseconds;

    ck_assert(pc_parse_quantity(pc_millisecond_units, "30", &milliseconds) &&
              milliseconds == 30000);
    ck_assert(pc_parse_quantity(pc_millisecond_units, "0.25", &milliseconds) &&
              milliseconds == 250);
    ck_assert(pc_parse_quantity(pc_millisecond_units, "500 MS", &milliseconds) &&
              milliseconds == 500);
    ck_assert(pc_parse_quantity(pc_millisecond_units, "1.5min", &milliseconds) &&
              milliseconds == 90000);
    ck_assert(!pc_parse_quantity(pc_millisecond_units, "1G", &milliseconds));
    /* Only the fraction takes this beyond UINT64_MAX milliseconds. */
    ck_assert(!pc_parse_quantity(pc_millisecond_units, "18446744073709551.999", &milliseconds));
    ck_assert_str_eq(pc_format_quantity(pc_millisecond_units, 90000, text), "90s");
}
END_TEST

START_TEST(every_setting_parses_its_default_and_its_formatted_value)
{
    const struct pincache_setting *setting;
    char text[PINCACHE_TEXT_MAX];
    size_t i;

    for (i = 0; (setting = pincache_setting_at(i)); i++) {
        ck_assert_ptr_eq(pincache_setting_find(setting->name), setting);
        ck_assert_msg(parse_setting(setting->name, setting->default_text) == 0, "%s",
                      setting->name);
        snprintf(text, sizeof(text), "%s", format_setting(setting->name));
        ck_assert_int_eq(parse_setting(setting->name, text), 0);
        ck_assert_str_eq(format_setting(setting->name), text);
        ck_assert_int_eq(pincache_setting_allowed(setting, text, 256), 0);
        ck_assert_int_eq(pincache_setting_allowed(setting, text, 4), -ENOSPC);
        ck_assert_int_eq(setting->help[strlen(setting->help) - 1], '.');
    }
    ck_assert_uint_ge(i, 10);
}
END_TEST

/* Each accepted value must parse to the same number after it has been formatted. */
START_TEST(random_text_is_rejected_or_round_trips)
{
    static const char alphabet[] = "00112456789..,+- \t\"'xkKmMGiBs\xff";
    unsigned seed = 1;
    int accepted_count = 0;

    for (int round = 0; round < 50000; round++) {
        char text[24] = "";

        for (int i = rand_r(&seed) % (round % 8 ? 5 : 23); i >= 0; i--)
            text[i] = alphabet[rand_r(&seed) % (sizeof(alphabet) - 1)];
        if (pincache_setting_parse(pincache_setting_at(2), &cache_config, text) < 0)
            continue;
        accepted_count++;

        size_t value = cache_config.max_bytes;

        if (parse_setting("max_bytes", format_setting("max_bytes")) < 0 ||
            cache_config.max_bytes != value)
            ck_abort_msg("\"%s\" changed in a round trip", text);
    }
    ck_assert_str_eq(pincache_setting_at(2)->name, "max_bytes");
    ck_assert_int_gt(accepted_count, 1000);
}
END_TEST

START_TEST(relative_path_is_made_absolute)
{
    setenv("HOME", "/home/100%", 1);
    ck_assert_int_eq(chdir("/dev"), 0);
    ck_assert_int_eq(parse_setting("stats_file", "stats-%h"), 0);
    ck_assert_str_eq(cache_config.stats_file, "/dev/stats-%h");
    ck_assert_int_eq(parse_setting("stats_file", "~/stats"), 0);
    ck_assert_str_eq(cache_config.stats_file, "/home/100%%/stats");
}
END_TEST

START_TEST(overlong_text_is_rejected_and_not_truncated)
{
    char text[PINCACHE_TEXT_MAX + 1] = "";

    memset(text, 'a', PINCACHE_TEXT_MAX);
    ck_assert_int_eq(parse_setting("stats_file", text), -E2BIG);
    ck_assert_str_eq(cache_config.stats_file, "");
    ck_assert_int_eq(parse_setting("stats_file", text + 1), 0);
    ck_assert_str_eq(format_setting("stats_file"), text + 1);
}
END_TEST

/* HOME is too long by itself, or too long together with the file name. */
START_TEST(path_stays_relative_if_the_absolute_path_does_not_fit)
{
    static char home[100000];

    memset(home, 'a', _i ? PINCACHE_TEXT_MAX - 4 : sizeof(home) - 1);
    setenv("HOME", home, 1);
    ck_assert_int_eq(parse_setting("stats_file", "~/stats"), 0);
    ck_assert_str_eq(cache_config.stats_file, "~/stats");
}
END_TEST

START_TEST(corrupt_members_are_formatted_within_bounds)
{
    btl_config.transport = 1000000;
    ck_assert_str_eq(format_setting("transport"), "invalid");
    memset(btl_config.tcp_include, 'a', sizeof(btl_config.tcp_include));
    ck_assert_uint_eq(strlen(format_setting("tcp_include")), PINCACHE_TEXT_MAX - 1);
}
END_TEST

START_TEST(null_arguments_are_rejected)
{
    char text[16];

    ck_assert_ptr_null(pincache_setting_find(nullptr));
    ck_assert_ptr_null(pincache_setting_getenv(nullptr));
    ck_assert_int_eq(pincache_setting_parse(nullptr, &cache_config, "on"), -EINVAL);
    ck_assert_int_eq(pincache_setting_allowed(nullptr, text, sizeof(text)), -EINVAL);
    ck_assert_int_eq(pincache_setting_format(pincache_setting_at(0), nullptr, text, sizeof(text)),
                     -EINVAL);
    ck_assert_str_eq(pincache_last_error(), "config is NULL");
}
END_TEST

START_TEST(format_needs_space_for_the_terminator)
{
    const struct pincache_setting *setting = pincache_setting_find("print_stats");
    char text[sizeof("off")];

    ck_assert_int_eq(pincache_setting_format(setting, &cache_config, text, sizeof(text)), 0);
    ck_assert_int_eq(pincache_setting_format(setting, &cache_config, text, sizeof(text) - 1),
                     -ENOSPC);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("settings values");
    TCase *cases = tcase_create("values");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, set_up_configs, nullptr);
    tcase_add_loop_test(cases, valid_text_is_formatted_in_canonical_form, 0, countof(valid_values));
    tcase_add_loop_test(cases, invalid_value_is_quoted_and_changes_nothing, 0,
                        countof(invalid_values));
    tcase_add_test(cases, value_is_stored_in_its_own_member);
    tcase_add_test(cases, durations_accept_units_and_default_to_seconds);
    tcase_add_test(cases, every_setting_parses_its_default_and_its_formatted_value);
    tcase_add_test(cases, random_text_is_rejected_or_round_trips);
    tcase_add_test(cases, relative_path_is_made_absolute);
    tcase_add_test(cases, overlong_text_is_rejected_and_not_truncated);
    tcase_add_loop_test(cases, path_stays_relative_if_the_absolute_path_does_not_fit, 0, 2);
    tcase_add_test(cases, corrupt_members_are_formatted_within_bounds);
    tcase_add_test(cases, null_arguments_are_rejected);
    tcase_add_test(cases, format_needs_space_for_the_terminator);
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
