/* The statistics and the advice that a cache reports when it closes, for each cause of misses. */
#include "tests/settings/stderr_capture.h"
#include "tests/support/memory.h"
#include "tests/support/suite.h"

#include <pincache/rcache.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr int BUFFER_COUNT = 32;
static constexpr size_t BUFFER_SIZE = 1 << 16;
static constexpr size_t LARGE_BUFFER_SIZE = 1 << 20;

static int pin_limit = INT_MAX;
static int pin_error = -ENOMEM;
static _Atomic int pinned_count;
static useconds_t pin_delay_us;

/* The tests of the advice need an unlimited RLIMIT_MEMLOCK, which a process may not have. */
static rlim_t fake_memlock_limit = RLIM_INFINITY;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int getrlimit(__rlimit_resource_t resource, struct rlimit *out)
{
    int ret = prlimit(0, resource, nullptr, out);

    if (resource == RLIMIT_MEMLOCK)
        out->rlim_cur = fake_memlock_limit;
    return ret;
}

static int pin_region(void *, void *, size_t, unsigned, void *)
{
    if (pinned_count >= pin_limit)
        return pin_error;
    if (pin_delay_us)
        usleep(pin_delay_us);
    pinned_count++;
    return 0;
}

static void unpin_region(void *, void *)
{
    pinned_count--;
}

static const struct pincache_registrar registrar = {.pin = pin_region, .unpin = unpin_region};

struct workload {
    int round_count;     /* each round acquires and releases every buffer once */
    int map_type;        /* MAP_SHARED for memory that cannot be cached, or 0 for MAP_PRIVATE */
    bool remaps_buffers; /* replaces each buffer's mapping after its use */
    bool grows_range; /* acquires ever longer ranges at one address, instead of separate buffers */
    bool pinning_is_optional;
    size_t buffer_size; /* 0 means BUFFER_SIZE */
    const char *label, *unused_advice;
};

static void run_workload(struct workload workload)
{
    int flags = (workload.map_type ? workload.map_type : MAP_PRIVATE) | MAP_ANONYMOUS;
    size_t buffer_size = workload.buffer_size ? workload.buffer_size : BUFFER_SIZE;
    size_t stride = 2 * buffer_size;
    int protection = workload.map_type == MAP_SHARED ? PROT_NONE : PROT_READ | PROT_WRITE;
    char *memory = mmap(nullptr, BUFFER_COUNT * stride, protection, flags, -1, 0);
    struct pincache_config config;
    struct pincache *cache;

    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.pinning_is_optional = workload.pinning_is_optional;
    snprintf(config.unused_advice, sizeof(config.unused_advice), "%s",
             workload.unused_advice ? workload.unused_advice : "");
    snprintf(config.label, sizeof(config.label), "%s", workload.label ? workload.label : "");
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), 0);
    for (int i = 0; i < workload.round_count * BUFFER_COUNT; i++) {
        char *buffer = workload.grows_range ? memory : memory + i % BUFFER_COUNT * stride;
        size_t size = workload.grows_range ? (i + 1) * buffer_size : buffer_size;
        struct pincache_region *region;

        if (pincache_acquire(cache, buffer, size, PINCACHE_REMOTE_READ, &region) == 0)
            pincache_release(cache, region);
        if (workload.remaps_buffers)
            ck_assert_ptr_eq(mmap(buffer, buffer_size, PROT_READ, flags | MAP_FIXED, -1, 0),
                             buffer);
    }
    ck_assert_int_eq(pincache_close(cache), 0);
}

START_TEST(nothing_is_printed_by_default)
{
    run_workload((struct workload){.round_count = 1});
    ck_assert_str_eq(get_captured_stderr(), "");
}
END_TEST

START_TEST(high_hit_rate_prints_one_line)
{
    char expected_prefix[128] = "pincache: host=";

    gethostname(expected_prefix + strlen(expected_prefix), 65);
    setenv("PINCACHE_PRINT_STATS", "1", 1);
    setenv("OMPI_COMM_WORLD_RANK", "3", 1);
    run_workload((struct workload){.round_count = 100, .label = "transport=tcp"});
    ck_assert_ptr_eq(strstr(get_captured_stderr(), expected_prefix), get_captured_stderr());
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "\n"), 1);
    ASSERT_CONTAINS(get_captured_stderr(), " rank=3 ");
    ASSERT_CONTAINS(get_captured_stderr(), " transport=tcp monitor=");
    ASSERT_CONTAINS(get_captured_stderr(), " hit_rate=99.00% hits=3168 misses=32 evictions=0 "
                                           "invalidations=0 uncached=0 ");
    ASSERT_CONTAINS(get_captured_stderr(), " pinned_bytes=2097152 peak_pinned_bytes=2097152");
    ASSERT_CONTAINS(get_captured_stderr(), " pin_ns=");
}
END_TEST

/* The loop index is the number of rounds. */
START_TEST(only_an_unused_cache_prints_the_callers_note)
{
    setenv("PINCACHE_PRINT_STATS", "1", 1);
    run_workload((struct workload){.round_count = _i, .unused_advice = "Set X."});
    ck_assert_int_eq(
        count_occurrences(get_captured_stderr(), "note: Nothing was registered. Set X.\n"), !_i);
}
END_TEST

START_TEST(idle_cache_has_no_hit_rate)
{
    setenv("PINCACHE_PRINT_STATS", "1", 1);
    setenv("PINCACHE_STATS_FILE", "/dev/stderr", 1);
    ck_assert_int_eq(fcntl(STDERR_FILENO, F_SETFL, O_APPEND), 0);
    run_workload((struct workload){.round_count = 0});
    ASSERT_CONTAINS(get_captured_stderr(), "\"hit_rate\":null,");
    ASSERT_CONTAINS(get_captured_stderr(), " hit_rate=none hits=0 ");
}
END_TEST

static const struct {
    const char *settings[2];
    struct workload workload;
    int pin_limit, pin_error;
    const char *expected_counter, *expected_advice;
} low_hit_rate_cases[] = {
    {{"PINCACHE_LEAVE_PINNED=0"}, {.round_count = 9}, 99, 0, " hits=0", "PINCACHE_LEAVE_PINNED=on"},
    {{"PINCACHE_MAX_ENTRIES=4"},
     {.round_count = 9},
     99,
     0,
     " hits=0",
     "Raise PINCACHE_MAX_ENTRIES"},
    {{"PINCACHE_MAX_ENTRIES=0"},
     {.round_count = 9},
     99,
     0,
     " hits=0",
     "Raise PINCACHE_MAX_ENTRIES"},
    {{"PINCACHE_MAX_BYTES=1M", "PINCACHE_MAX_ENTRIES=1000"},
     {.round_count = 9},
     99,
     0,
     " hits=0",
     "Raise PINCACHE_MAX_BYTES"},
    {{"PINCACHE_MAX_BYTES=4K", "PINCACHE_MAX_ENTRIES=1000"},
     {.round_count = 9},
     99,
     0,
     " hits=0",
     "Raise PINCACHE_MAX_BYTES"},
    {{"PINCACHE_USE_HOOKS=0", "PINCACHE_USE_KERNEL_CACHE=0"},
     {.round_count = 9},
     99,
     0,
     " uncached_unmonitored=288",
     "Turn on PINCACHE_USE_HOOKS"},
    {{nullptr}, {.round_count = 9}, 4, -ENOMEM, " limit_evictions=", "ulimit -l"},
    {{nullptr},
     {.round_count = 9, .buffer_size = LARGE_BUFFER_SIZE},
     0,
     -ENOMEM,
     " uncached_limit=288",
     "ulimit -l"},
    {{nullptr},
     {.round_count = 9, .buffer_size = LARGE_BUFFER_SIZE},
     0,
     -EPERM,
     " uncached_denied=288",
     "denies pinning"},
    {{nullptr},
     {.round_count = 9, .buffer_size = LARGE_BUFFER_SIZE},
     0,
     -EFAULT,
     " uncached_failed=288",
     "could not be pinned"},
    {{nullptr},
     {.round_count = 9, .map_type = MAP_SHARED},
     99,
     0,
     " uncached_shared=288",
     "shared mapp"},
    {{nullptr},
     {.round_count = 9, .remaps_buffers = true},
     999,
     0,
     " hits=0",
     "MALLOC_MMAP_MAX_=0"},
    {{"MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=-1"},
     {.round_count = 9, .remaps_buffers = true},
     999,
     0,
     " hits=0",
     "were unmapped between uses. Reuse them.\n"},
    {{nullptr}, {.round_count = 1}, 99, 0, " misses=32", "PINCACHE_PAGE_SIZE=2M"},
    {{nullptr},
     {.round_count = 1, .grows_range = true},
     99,
     0,
     " regions=1 ",
     "replaced by larger"},
};

START_TEST(low_hit_rate_adds_one_line_of_advice)
{
    setenv("PINCACHE_PRINT_STATS", "1", 1);
    for (int i = 0; i < 2 && low_hit_rate_cases[_i].settings[i]; i++)
        putenv((char *)low_hit_rate_cases[_i].settings[i]);
    pin_limit = low_hit_rate_cases[_i].pin_limit;
    pin_error = low_hit_rate_cases[_i].pin_error;
    pin_delay_us = 3000 / low_hit_rate_cases[_i].workload.round_count;
    if (pin_error == -ENOMEM)
        fake_memlock_limit = 8 << 20;
    run_workload(low_hit_rate_cases[_i].workload);
    ASSERT_CONTAINS(get_captured_stderr(), low_hit_rate_cases[_i].expected_counter);
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "pincache:"), 1);
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "\npincache advice: "), 1);
    ASSERT_CONTAINS(strstr(get_captured_stderr(), "pincache advice: "),
                    low_hit_rate_cases[_i].expected_advice);
}
END_TEST

/* Each case has misses, but the advice for their cause would not help or cannot be followed. */
static const struct {
    struct workload workload;
    useconds_t pin_delay_us;
    int pin_error;
    rlim_t memlock_limit;
    const char *setting, *unexpected_text;
} useless_advice_cases[] = {
    {{.round_count = 1}, 3000, 0, 8 << 20, nullptr, "PINCACHE_PAGE_SIZE"},
    {{.round_count = 1, .buffer_size = LARGE_BUFFER_SIZE},
     3000,
     0,
     RLIM_INFINITY,
     nullptr,
     "PINCACHE_PAGE_SIZE"},
    {{.round_count = 9}, 300, 0, 1 << 20, "PINCACHE_MAX_BYTES=768K", "Raise PINCACHE_MAX_BYTES"},
    {{.round_count = 9, .buffer_size = LARGE_BUFFER_SIZE},
     0,
     -ENOMEM,
     RLIM_INFINITY,
     nullptr,
     "advice"},
    {{.round_count = 9, .pinning_is_optional = true, .buffer_size = LARGE_BUFFER_SIZE},
     0,
     -EPERM,
     0,
     nullptr,
     "advice"},
    /* Copying these buffers takes 4 ms. */
    {{.round_count = 9}, 0, -EPERM, 0, nullptr, "advice"},
};

START_TEST(useless_advice_is_not_given)
{
    setenv("PINCACHE_PRINT_STATS", "1", 1);
    if (useless_advice_cases[_i].setting)
        putenv((char *)useless_advice_cases[_i].setting);
    pin_delay_us = useless_advice_cases[_i].pin_delay_us;
    pin_error = useless_advice_cases[_i].pin_error;
    pin_limit = pin_error ? 0 : INT_MAX;
    fake_memlock_limit = useless_advice_cases[_i].memlock_limit;
    run_workload(useless_advice_cases[_i].workload);
    ASSERT_CONTAINS(get_captured_stderr(), " hits=0 ");
    ck_assert_ptr_null(strstr(get_captured_stderr(), useless_advice_cases[_i].unexpected_text));
}
END_TEST

START_TEST(file_gets_one_json_line_per_cache)
{
    char directory[] = "/tmp/pincache-test-XXXXXX";
    const struct pincache_counter *counter;
    char text[8192] = "";
    char path[PATH_MAX];
    int fd;

    ck_assert_ptr_nonnull(mkdtemp(directory));
    snprintf(path, sizeof(path), "%s/%%r-%%p-%%%%-%%j-%%u", directory);
    setenv("PINCACHE_STATS_FILE", path, 1);
    setenv("PMIX_RANK", "5", 1);
    setenv("SLURM_JOB_ID", "77", 1);
    setenv("USER", "a/b", 1);
    setenv("PINCACHE_STATS_INTERVAL", "0", 1);
    run_workload((struct workload){.round_count = 100, .label = "transport=tcp odd=\"\\\n loose"});
    pin_delay_us = 3000;
    run_workload((struct workload){.round_count = 1});

    snprintf(path, sizeof(path), "%s/5-%d-%%-77-a_b", directory, getpid());
    fd = open(path, O_RDONLY);
    ck_assert_int_gt(read(fd, text, sizeof(text) - 1), 0);
    close(fd);
    unlink(path);
    rmdir(directory);
    ck_assert_int_eq(count_occurrences(text, "}\n"), 2);
    ASSERT_CONTAINS(text, "\"rank\":5,");
    ASSERT_CONTAINS(text, ",\"transport\":\"tcp\",\"odd\":\"\\\"\\\\\\n\",\"monitor\":\"");
    ASSERT_CONTAINS(text, "\"hit_rate\":0.9900,\"hits\":3168,");
    ck_assert_int_eq(count_occurrences(text, "\"advice\":"), 1);
    ASSERT_CONTAINS(text, "\"advice_setting\":\"PINCACHE_PAGE_SIZE\",\"advice_value\":\"2M\",");
    for (size_t i = 0; (counter = pincache_counter_at(i)); i++) {
        snprintf(path, sizeof(path), "\"%s\":", counter->name);
        ck_assert_int_eq(count_occurrences(text, path), 2);
    }
    ck_assert_str_eq(get_captured_stderr(), "");
}
END_TEST

static const char *const unwritable_paths[] = {"/nonexistent/stats", "/dev/full", "/"};

START_TEST(unwritable_file_loses_no_statistics)
{
    setenv("PINCACHE_STATS_FILE", unwritable_paths[_i], 1);
    run_workload((struct workload){.round_count = 100});
    ASSERT_CONTAINS(get_captured_stderr(), "cannot write to PINCACHE_STATS_FILE");
    ASSERT_CONTAINS(get_captured_stderr(), " hits=3168 ");
}
END_TEST

START_TEST(closed_pipe_does_not_kill_the_program)
{
    int pipe_fds[2];

    ck_assert_int_eq(pipe(pipe_fds), 0);
    close(pipe_fds[0]);
    dup2(pipe_fds[1], STDERR_FILENO);
    setenv("PINCACHE_PRINT_STATS", "1", 1);
    setenv("PINCACHE_MISSPELT", "1", 1);
    run_workload((struct workload){.round_count = 1});
}
END_TEST

START_TEST(open_validates_the_callers_config)
{
    struct pincache_config config = {};
    struct pincache *cache;

    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), -EINVAL);
    ASSERT_CONTAINS(pincache_last_error(), "the size of config (0)");
    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.page_size = 12288;
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), -EINVAL);
    ASSERT_CONTAINS(pincache_last_error(), "power of two");

    /* The members that an older header lacks are loaded from the environment. */
    config.size = offsetof(struct pincache_config, page_size);
    setenv("PINCACHE_PRINT_STATS", "1", 1);
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    ASSERT_CONTAINS(get_captured_stderr(), " hits=0 ");
}
END_TEST

START_TEST(open_accepts_a_larger_config_only_if_its_extra_bytes_are_zero)
{
    struct {
        struct pincache_config config;
        size_t future_member;
    } newer;
    struct pincache *cache;

    ck_assert_int_eq(pincache_config_init_sized(&newer.config, sizeof(newer)), 0);
    ck_assert_int_eq(pincache_open(&registrar, &newer.config, &cache), 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    newer.future_member = 1;
    ck_assert_int_eq(pincache_open(&registrar, &newer.config, &cache), -EINVAL);
    ASSERT_CONTAINS(pincache_last_error(), "upgrade the library");
}
END_TEST

START_TEST(open_terminates_the_callers_label)
{
    struct pincache_config config;
    struct pincache *cache;

    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.print_stats = true;
    memset(config.label, '#', sizeof(config.label));
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "#"), sizeof(config.label) - 1);
}
END_TEST

START_TEST(fifo_without_a_reader_does_not_block_the_report)
{
    char directory[] = "/tmp/pincache-test-XXXXXX";
    char path[PATH_MAX];

    ck_assert_ptr_nonnull(mkdtemp(directory));
    snprintf(path, sizeof(path), "%s/fifo", directory);
    ck_assert_int_eq(mkfifo(path, 0600), 0);
    setenv("PINCACHE_STATS_FILE", path, 1);
    run_workload((struct workload){.round_count = 1});
    unlink(path);
    rmdir(directory);
    ASSERT_CONTAINS(get_captured_stderr(), "cannot write to PINCACHE_STATS_FILE");
}
END_TEST

START_TEST(open_terminates_the_callers_file_name)
{
    struct pincache_config config;
    struct pincache *cache;

    ck_assert_int_eq(pincache_config_init(&config), 0);
    memset(config.stats_file, '/', sizeof(config.stats_file));
    memcpy(config.stats_file + sizeof(config.stats_file) - strlen("dev/stderr/"), "dev/stderr",
           strlen("dev/stderr"));
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    ASSERT_CONTAINS(get_captured_stderr(), "\"hits\":0,");
}
END_TEST

START_TEST(open_raises_page_size_to_the_systems)
{
    char *buffer = map_pages(BUFFER_SIZE);
    struct pincache_config config;
    struct pincache_region *region;
    struct pincache *cache;

    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.page_size = _i;
    config.use_hooks = config.use_kernel_cache = false;
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), 0);
    ck_assert_int_eq(pincache_acquire(cache, buffer + 1, 1, PINCACHE_REMOTE_READ, &region), 0);
    ck_assert_uint_eq(pincache_region_length(region), getpagesize());
    pincache_release(cache, region);
    ck_assert_int_eq(pincache_close(cache), 0);
}
END_TEST

START_TEST(unknown_pattern_stays_in_the_file_name_with_a_warning)
{
    setenv("PINCACHE_STATS_FILE", "/nonexistent/%s%", 1);
    run_workload((struct workload){});
    ASSERT_CONTAINS(get_captured_stderr(), "unknown pattern \"%s\"");
    ASSERT_CONTAINS(get_captured_stderr(), "\"/nonexistent/%s%\"");
}
END_TEST

START_TEST(label_keeps_its_text_and_duplicates_no_key)
{
    setenv("PINCACHE_STATS_FILE", "/dev/stderr", 1);
    run_workload((struct workload){.label = "job=Müller host=x job=y hits=z label2_host=w"});
    ASSERT_CONTAINS(get_captured_stderr(),
                    ",\"job\":\"Müller\",\"label2_host\":\"x\",\"label3_job\":\"y\","
                    "\"label4_hits\":\"z\",\"label5_label2_host\":\"w\",");
}
END_TEST

/* Index 0: 10 bytes of the record fit. Index 1: none does, so the write raises SIGXFSZ. */
START_TEST(partial_write_is_reported_and_removed)
{
    constexpr rlim_t MAX_FILE_SIZE = 1 << 20;
    int fd = memfd_create("stats", 0);
    off_t old_size = (off_t)MAX_FILE_SIZE - (_i ? 0 : 10);
    char path[32];

    ck_assert_int_eq(ftruncate(fd, old_size), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MAX_FILE_SIZE, MAX_FILE_SIZE}), 0);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    setenv("PINCACHE_STATS_FILE", path, 1);
    run_workload((struct workload){.round_count = 1});
    ASSERT_CONTAINS(get_captured_stderr(), strerror(_i ? EFBIG : ENOSPC));
    ck_assert_int_eq(lseek(fd, 0, SEEK_END), old_size);
    ASSERT_CONTAINS(get_captured_stderr(), " misses=32 ");
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("statistics report");
    TCase *cases = tcase_create("report");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, start_stderr_capture, nullptr);
    tcase_add_test(cases, nothing_is_printed_by_default);
    tcase_add_test(cases, high_hit_rate_prints_one_line);
    tcase_add_test(cases, idle_cache_has_no_hit_rate);
    tcase_add_loop_test(cases, only_an_unused_cache_prints_the_callers_note, 0, 2);
    tcase_add_loop_test(cases, low_hit_rate_adds_one_line_of_advice, 0,
                        countof(low_hit_rate_cases));
    tcase_add_loop_test(cases, useless_advice_is_not_given, 0, countof(useless_advice_cases));
    tcase_add_test(cases, file_gets_one_json_line_per_cache);
    tcase_add_loop_test(cases, unwritable_file_loses_no_statistics, 0, countof(unwritable_paths));
    tcase_add_test(cases, closed_pipe_does_not_kill_the_program);
    tcase_add_test(cases, open_validates_the_callers_config);
    tcase_add_test(cases, open_accepts_a_larger_config_only_if_its_extra_bytes_are_zero);
    tcase_add_test(cases, open_terminates_the_callers_label);
    tcase_add_test(cases, fifo_without_a_reader_does_not_block_the_report);
    tcase_add_test(cases, open_terminates_the_callers_file_name);
    tcase_add_loop_test(cases, open_raises_page_size_to_the_systems, 0, 2);
    tcase_add_test(cases, unknown_pattern_stays_in_the_file_name_with_a_warning);
    tcase_add_test(cases, label_keeps_its_text_and_duplicates_no_key);
    tcase_add_loop_test(cases, partial_write_is_reported_and_removed, 0, 2);
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
