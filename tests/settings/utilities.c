/* The utilities that the settings, the transports and the tools share. */
#include "tests/settings/stderr_capture.h"
#include "tests/support/suite.h"
#include "util/filter.h"
#include "util/json.h"
#include "util/sized_struct.h"
#include "util/spelling.h"

#include <pincache/error.h>

#include <errno.h>
#include <pthread.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

struct versioned_struct {
    size_t size, old_member, current_member, future_member;
};

static constexpr size_t OLD_SIZE = offsetof(struct versioned_struct, current_member);
static constexpr size_t CURRENT_SIZE = offsetof(struct versioned_struct, future_member);

static const struct {
    struct versioned_struct source, expected;
    int expected_result;
} struct_copies[] = {
    {{OLD_SIZE, 1, 2, 3}, {CURRENT_SIZE, 1, 8, 9}, 0},
    {{CURRENT_SIZE, 1, 2, 3}, {CURRENT_SIZE, 1, 2, 9}, 0},
    {{sizeof(struct versioned_struct), 1, 2, 0}, {CURRENT_SIZE, 1, 2, 9}, 0},
    {{sizeof(struct versioned_struct), 1, 2, 1}, {6, 7, 8, 9}, -EINVAL},
    {{sizeof(struct versioned_struct), 1, 2, SIZE_MAX / 2 + 1}, {6, 7, 8, 9}, -EINVAL},
    {{0, 1, 2, 0}, {6, 7, 8, 9}, -EINVAL},
};

START_TEST(sized_struct_is_copied_unless_it_sets_an_unknown_member)
{
    struct versioned_struct destination = {6, 7, 8, 9};

    ck_assert_int_eq(
        pc_copy_sized_struct("config", &struct_copies[_i].source, CURRENT_SIZE, &destination),
        struct_copies[_i].expected_result);
    ck_assert_mem_eq(&destination, &struct_copies[_i].expected, sizeof(destination));
}
END_TEST

START_TEST(implausible_struct_size_is_rejected_before_the_struct_is_read)
{
    struct versioned_struct destination;

    ck_assert_int_eq(pc_copy_sized_struct("config", &(size_t){1 << 30}, CURRENT_SIZE, &destination),
                     -EINVAL);
    ASSERT_CONTAINS(pincache_last_error(), "the size of config (1073741824)");
}
END_TEST

static int match_special_entry(const char *entry, const void *context)
{
    return *entry == '!' ? pincache_fail(-EINVAL, "\"%s\" is malformed", entry)
                         : strcmp(entry, context) == 0;
}

static const struct {
    const char *include, *exclude;
    int expected_result;
    const char *expected_error;
} filters[] = {
    {"", "", PC_FILTER_SELECTED, nullptr},
    {" ,; ", ",", PC_FILTER_SELECTED, nullptr},
    {"eth0, 'MLX5_*';ib0", "", PC_FILTER_SELECTED, nullptr},
    {"mlx5_0:1", "mlx5_0:2", PC_FILTER_SELECTED, nullptr},
    {"special eth0", "", PC_FILTER_SELECTED, nullptr},
    {"mlx5", "", PC_FILTER_NOT_INCLUDED, nullptr},
    {"mlx5_0", "*:1", PC_FILTER_EXCLUDED, nullptr},
    {"", "special", PC_FILTER_EXCLUDED, nullptr},
    {"mlx5_0,!a", "", -EINVAL, "INCLUDE: \"!a\" is malformed"},
    {"eth0", "!b", -EINVAL, "EXCLUDE: \"!b\" is malformed"},
};

START_TEST(filter_applies_both_lists)
{
    struct pc_filter_subject subject = {
        .names = {"mlx5_0", "mlx5_0:1"}, .match_entry = match_special_entry, .context = "special"};

    ck_assert_int_eq(pc_apply_filter((struct pc_filter_list){"INCLUDE", filters[_i].include},
                                     (struct pc_filter_list){"EXCLUDE", filters[_i].exclude},
                                     &subject),
                     filters[_i].expected_result);
    if (filters[_i].expected_error)
        ck_assert_str_eq(pincache_last_error(), filters[_i].expected_error);
}
END_TEST

static const struct {
    const char *text, *expected;
} json_strings[] = {
    {"a\"b\\c", "\"a\\\"b\\\\c\""},
    {"\n\033\x7f\xc2\x9b", "\"\\n\\u001b\\u007f\\u009b\""},
    {"\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80", "\"\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\""},
    {"\xff\x80 \xe2\x82", "\"?? ??\""},                        /* invalid and truncated */
    {"\xc0\xaf\xe0\x80\xaf\xf0\x80\x80\xaf", "\"?????????\""}, /* overlong */
    {"\xed\xa0\x80", "\"???\""},                               /* a surrogate */
    {"\xf4\x90\x80\x80\xf5\x80\x80\x80", "\"????????\""},      /* above U+10FFFF */
};

START_TEST(json_string_is_escaped_and_valid_utf8)
{
    pc_json_write_string(&(struct pc_json_writer){.stream = stderr}, nullptr,
                         json_strings[_i].text);
    ck_assert_str_eq(get_captured_stderr(), json_strings[_i].expected);
}
END_TEST

START_TEST(json_is_indented_up_to_the_maximum_depth)
{
    static const char *const expected[] = {"{\"a\":[1,null],\"b\":{}}\n",
                                           "{\n  \"a\": [1, null],\n  \"b\": {}\n}\n"};
    struct pc_json_writer json = {.stream = stderr, .max_indent_depth = _i};

    pc_json_open_container(&json, nullptr, '{');
    pc_json_write_string(&json, "omitted", nullptr);
    pc_json_open_container(&json, "a", '[');
    pc_json_write_literal(&json, nullptr, "%d", 1);
    pc_json_write_literal(&json, nullptr, "null");
    pc_json_close_container(&json, ']');
    pc_json_open_container(&json, "b", '{');
    pc_json_close_container(&json, '}');
    pc_json_close_container(&json, '}');
    ck_assert_str_eq(get_captured_stderr(), expected[_i]);
}
END_TEST

static bool is_set_user_id;

/* The program is linked with --wrap=getauxval, which makes util/spelling.c call this mock. */
unsigned long __wrap_getauxval(unsigned long type)
{
    return type == AT_SECURE && is_set_user_id;
}

START_TEST(set_user_id_program_has_no_variables)
{
    is_set_user_id = _i;
    setenv("PINCACHE_STATS_FILE", "stats", 1);
    ck_assert_int_eq(pc_find_next_variable(&(struct pc_variable_iterator){.prefix = "PINCACHE_"}),
                     !is_set_user_id);
}
END_TEST

START_TEST(iterator_accepts_a_missing_or_malformed_environment)
{
    static char *entries[] = {"PIN", "PINCACHE_NO_VALUE", "pincache_a=b=c", nullptr};
    struct pc_variable_iterator variable = {.prefix = "PINCACHE_"};

    ck_assert_ptr_null(environ);
    ck_assert(!pc_find_next_variable(&variable));
    environ = entries;
    ck_assert(pc_find_next_variable(&variable));
    ck_assert_str_eq(variable.name, "pincache_a");
    ck_assert_str_eq(variable.value, "b=c");
    ck_assert(!pc_find_next_variable(&variable));
}
END_TEST

static void *set_error_text(void *)
{
    pincache_fail(-EIO, "other thread");
    return nullptr;
}

START_TEST(each_thread_has_its_own_error_text)
{
    pthread_t thread;

    pincache_fail(-EIO, "first");
    ck_assert_int_eq(pthread_create(&thread, nullptr, set_error_text, nullptr), 0);
    pthread_join(thread, nullptr);
    pincache_fail(-EIO, "second: %s", pincache_last_error());
    ck_assert_str_eq(pincache_last_error(), "second: first");
}
END_TEST

START_TEST(long_warning_is_truncated_to_one_line)
{
    pincache_warn("%5000s", "");
    ck_assert_uint_eq(strlen(get_captured_stderr()), strlen("pincache warning: \n") + 1023);
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "\n"), 1);
}
END_TEST

START_TEST(failed_warning_preserves_errno)
{
    close(STDERR_FILENO);
    errno = EDOM;
    pincache_warn("discarded");
    ck_assert_int_eq(errno, EDOM);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("settings utilities");
    TCase *cases = tcase_create("utilities");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, start_stderr_capture, nullptr);
    tcase_add_loop_test(cases, sized_struct_is_copied_unless_it_sets_an_unknown_member, 0,
                        countof(struct_copies));
    tcase_add_test(cases, implausible_struct_size_is_rejected_before_the_struct_is_read);
    tcase_add_loop_test(cases, filter_applies_both_lists, 0, countof(filters));
    tcase_add_loop_test(cases, json_string_is_escaped_and_valid_utf8, 0, countof(json_strings));
    tcase_add_loop_test(cases, json_is_indented_up_to_the_maximum_depth, 0, 2);
    tcase_add_loop_test(cases, set_user_id_program_has_no_variables, 0, 2);
    tcase_add_test(cases, iterator_accepts_a_missing_or_malformed_environment);
    tcase_add_test(cases, each_thread_has_its_own_error_text);
    tcase_add_test(cases, long_warning_is_truncated_to_one_line);
    tcase_add_test(cases, failed_warning_preserves_errno);
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
