/* Loading a config from the environment, and the defaults that depend on the machine. */
#include "tests/settings/stderr_capture.h"
#include "tests/support/suite.h"
#include "util/system_info.h"

#include <pincache/rcache.h>

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct pincache_config config;

START_TEST(defaults_match_the_manual)
{
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ck_assert_uint_eq(config.size, sizeof(config));
    ck_assert(config.leave_pinned && config.use_evict_w_unreg && !config.print_stats);
    ck_assert(config.use_kernel_cache && config.use_hooks);
    ck_assert_uint_eq(config.max_entries, PINCACHE_UNLIMITED);
    ck_assert_uint_eq(config.max_bytes, pc_get_memory_limit("") / 4);
    ck_assert_uint_eq(config.page_size, getpagesize());
    ck_assert_str_eq(get_captured_stderr(), "");
}
END_TEST

START_TEST(names_are_case_insensitive_and_upper_case_takes_precedence)
{
    setenv("pincache_print_stats", "yes", 1);
    setenv("Pincache_Max_Entries", "1", 1);
    setenv("PINCACHE_MAX_ENTRIES", "2", 1);
    setenv("pincache_max_entries", "3", 1);
    setenv("PINCACHE_LEAVE_PINNED", "", 1);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ck_assert(config.print_stats && config.leave_pinned);
    ck_assert_uint_eq(config.max_entries, 2);
    ck_assert_str_eq(pincache_setting_getenv(pincache_setting_find("max_entries")), "2");
    ck_assert_ptr_null(pincache_setting_getenv(pincache_setting_find("leave_pinned")));
    ck_assert_str_eq(get_captured_stderr(), "");
}
END_TEST

START_TEST(invalid_value_warns_once_and_keeps_the_default)
{
    struct pincache_btl_config btl;

    setenv("PINCACHE_MAX_ENTRIES", "lots\033[2J\nmore", 1);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ck_assert_int_eq(pincache_btl_config_init(&btl), 0);
    ck_assert_uint_eq(config.max_entries, PINCACHE_UNLIMITED);
    ck_assert_str_eq(get_captured_stderr(),
                     "pincache warning: PINCACHE_MAX_ENTRIES: \"lots?[2J?more\" is not "
                     "valid; expected a whole number, or unlimited. Using the default "
                     "(unlimited)\n");
}
END_TEST

static const struct {
    const char *name, *expected_warning;
} misspelt_variables[] = {
    {"PINCACHE_MAX_ENTRYS", "PINCACHE_MAX_ENTRYS is not a setting; did you mean "
                            "PINCACHE_MAX_ENTRIES?"},
    {"PINCACHE_MAXBYTES", "did you mean PINCACHE_MAX_BYTES?"},
    {"pincache_leave_pined", "did you mean PINCACHE_LEAVE_PINNED?"},
    {"PINCACHE_MAX_ENTRIES_2", "did you mean PINCACHE_MAX_ENTRIES?"},
    {"PINCACHE_TRANSPOR", "did you mean PINCACHE_TRANSPORT?"},
    {"PINCACHE_COLOUR", "PINCACHE_COLOUR is not a setting; pincache-info lists"},
    {"PINCACHE_", "PINCACHE_ is not a setting"},
};

START_TEST(misspelt_name_warns_once)
{
    setenv(misspelt_variables[_i].name, "4", 1);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ASSERT_CONTAINS(get_captured_stderr(), misspelt_variables[_i].expected_warning);
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "\n"), 1);
    ck_assert_uint_eq(config.max_entries, PINCACHE_UNLIMITED);
}
END_TEST

START_TEST(only_a_hosts_first_rank_warns)
{
    setenv("PINCACHE_MAX_ENTRIES", "lots", 1);
    setenv("OMPI_COMM_WORLD_LOCAL_RANK", _i ? "1" : "0", 1);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "\n"), _i == 0);
}
END_TEST

START_TEST(overlong_variable_is_rejected)
{
    static char text[100000] = "PINCACHE_";

    memset(text + strlen(text), 'A', sizeof(text) - strlen(text) - 1);
    setenv(text, "1", 1);
    setenv("PINCACHE_STATS_FILE", text, 1);
    ck_assert_int_eq(pincache_config_init(&config), -E2BIG);
    ASSERT_CONTAINS(pincache_last_error(), "PINCACHE_STATS_FILE");
    ASSERT_CONTAINS(get_captured_stderr(), "is not a setting");
}
END_TEST

START_TEST(only_the_callers_size_is_written)
{
    size_t size = offsetof(struct pincache_config, page_size);

    config.page_size = 7;
    ck_assert_int_eq(pincache_config_init_sized(&config, size), 0);
    ck_assert_uint_eq(config.max_entries, PINCACHE_UNLIMITED);
    ck_assert_int_eq(pincache_setting_parse(pincache_setting_find("page_size"), &config, "2M"),
                     -EINVAL);
    ck_assert_uint_eq(config.page_size, 7);
    ck_assert_int_eq(pincache_config_init_sized(&config, sizeof(size_t) - 1), -EINVAL);
    ck_assert_int_eq(pincache_config_init(nullptr), -EINVAL);
}
END_TEST

START_TEST(config_from_a_newer_header_gets_zeros_in_its_extra_bytes)
{
    struct {
        struct pincache_config config;
        size_t future_member;
    } newer = {.future_member = 1};

    ck_assert_int_eq(pincache_config_init_sized(&newer.config, sizeof(newer)), 0);
    ck_assert_uint_eq(newer.config.size, sizeof(newer));
    ck_assert_uint_eq(newer.config.max_entries, PINCACHE_UNLIMITED);
    ck_assert_uint_eq(newer.future_member, 0);
}
END_TEST

static const struct {
    const char *name, *value, *node_index;
    size_t expected_rank_count;
} launchers[] = {
    {"OMPI_COMM_WORLD_LOCAL_SIZE", "8", "0", 8},
    {"OMPI_COMM_WORLD_LOCAL_SIZE", "0", "0", 1},
    {"OMPI_COMM_WORLD_LOCAL_SIZE", "many", "0", 1},
    {"MPI_LOCALNRANKS", "3", "0", 3},
    {"LOCAL_WORLD_SIZE", "2", "0", 2},
    {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3,5(x3)", "1", 4},
    {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3,5(x3)", "2", 3},
    {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3,5(x3)", "5", 5},
    {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3,5(x3)", "6", 1},
    {"SLURM_STEP_TASKS_PER_NODE", ",(x", "3", 1},
};

START_TEST(max_bytes_is_divided_among_the_nodes_ranks)
{
    setenv(launchers[_i].name, launchers[_i].value, 1);
    setenv("SLURM_NODEID", launchers[_i].node_index, 1);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    ck_assert_uint_eq(config.max_bytes,
                      pc_get_memory_limit("") / 4 / launchers[_i].expected_rank_count);
}
END_TEST

/*
 * `cgroups` is the text of /proc/self/cgroup, and `files` has the names and texts of files under
 * /sys/fs/cgroup. An `expected_limit` of 0 means the RAM size.
 */
static const struct {
    const char *cgroups, *files[3][2];
    size_t expected_limit;
} machines[] = {
    {"0::/job/task\n",
     {{"job/task/memory.max", "max\n"}, {"job/memory.max", "1048576\n"}, {"memory.max", "4194304"}},
     1048576},
    {"0::/\n", {{"memory.max", "2097152\n"}}, 2097152},
    {"5:cpu:/a\n4:memory:/docker/abc\n0::/\n",
     {{"memory/memory.limit_in_bytes", "3145728\n"}, {"memory/a/memory.limit_in_bytes", "1\n"}},
     3145728},
    {"4:memory:/a\n", {{"memory/a/memory.limit_in_bytes", "9223372036854771712\n"}}, 0},
    {"nonsense\n", {{"memory.max", "5\n"}}, 0},
};

static void create_file(const char *root, const char *directory, const char *name, const char *text)
{
    char path[PATH_MAX];
    FILE *file;

    snprintf(path, sizeof(path), "%s/%s/%s", root, directory, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

START_TEST(memory_limit_is_the_minimum_of_ram_and_the_cgroup_limits)
{
    size_t ram_size = (size_t)sysconf(_SC_PHYS_PAGES) * getpagesize();
    char root[] = "/tmp/pincache-test-XXXXXX";
    size_t limit;

    ck_assert_ptr_nonnull(mkdtemp(root));
    create_file(root, "proc/self", "cgroup", machines[_i].cgroups);
    for (int i = 0; i < 3 && machines[_i].files[i][0]; i++)
        create_file(root, "sys/fs/cgroup", machines[_i].files[i][0], machines[_i].files[i][1]);
    limit = pc_get_memory_limit(root);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    ck_assert_uint_eq(limit, machines[_i].expected_limit ? machines[_i].expected_limit : ram_size);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("settings environment");
    TCase *cases = tcase_create("environment");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, start_stderr_capture, nullptr);
    tcase_add_test(cases, defaults_match_the_manual);
    tcase_add_test(cases, names_are_case_insensitive_and_upper_case_takes_precedence);
    tcase_add_test(cases, invalid_value_warns_once_and_keeps_the_default);
    tcase_add_loop_test(cases, misspelt_name_warns_once, 0, countof(misspelt_variables));
    tcase_add_loop_test(cases, only_a_hosts_first_rank_warns, 0, 2);
    tcase_add_test(cases, overlong_variable_is_rejected);
    tcase_add_test(cases, only_the_callers_size_is_written);
    tcase_add_loop_test(cases, max_bytes_is_divided_among_the_nodes_ranks, 0, countof(launchers));
    tcase_add_loop_test(cases, memory_limit_is_the_minimum_of_ram_and_the_cgroup_limits, 0,
                        countof(machines));
    tcase_add_test(cases, config_from_a_newer_header_gets_zeros_in_its_extra_bytes);
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
