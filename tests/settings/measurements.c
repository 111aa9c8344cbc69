/* The counters of bytes and time, the miss profile, snapshots, and the owner's values. */
#include "tests/settings/stderr_capture.h"
#include "tests/support/memory.h"
#include "tests/support/suite.h"

#include <pincache/rcache.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static constexpr size_t BUFFER_SIZE = 1 << 16;
static constexpr uint64_t NS_PER_US = 1000;

static _Atomic useconds_t pin_delay_us, unpin_delay_us;
static int pin_error;
static struct pincache *cache;
static char *memory;
static int stats_fd;
static char stats_path[32];

static int pin_region(void *, void *, size_t, unsigned, void *)
{
    if (pin_delay_us)
        usleep(pin_delay_us);
    return pin_error;
}

static void unpin_region(void *, void *)
{
    if (unpin_delay_us)
        usleep(unpin_delay_us);
}

static const struct pincache_registrar registrar = {.pin = pin_region, .unpin = unpin_region};

static void set_up(void)
{
    start_stderr_capture();
    memory = map_pages(64 * BUFFER_SIZE);
    stats_fd = memfd_create("stats", 0);
    snprintf(stats_path, sizeof(stats_path), "/proc/self/fd/%d", stats_fd);
    setenv("PINCACHE_STATS_FILE", stats_path, 1);
}

static void open_cache(void)
{
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), 0);
}

/* The miss profile must name this function, although the executable does not export it. */
[[gnu::noinline]] static void use_buffer(void *address, size_t length)
{
    struct pincache_region *region;

    if (pincache_acquire(cache, address, length, PINCACHE_REMOTE_READ, &region) == 0)
        pincache_release(cache, region);
}

static struct pincache_stats get_stats(void)
{
    struct pincache_stats stats;

    ck_assert_int_eq(pincache_get_stats(cache, &stats), 0);
    return stats;
}

/* Returns the contents of the statistics file, which are valid until the next call. */
static const char *read_stats_file(void)
{
    static char text[1 << 16];
    ssize_t length = pread(stats_fd, text, sizeof(text) - 1, 0);

    ck_assert_int_ge(length, 0);
    text[length] = '\0';
    return text;
}

/* The test case's timeout limits the wait. */
static void wait_for_text(const char *text)
{
    while (!strstr(read_stats_file(), text))
        usleep(1000);
}

/* The loop index is 1 if statistics are written. */
START_TEST(bytes_are_counted_apart_from_pools)
{
    struct pincache_region *slab;

    if (!_i)
        unsetenv("PINCACHE_STATS_FILE");
    open_cache();
    ck_assert_int_eq(
        pincache_acquire_bypass(cache, memory + 8 * BUFFER_SIZE, 4 * BUFFER_SIZE, 0, &slab), 0);
    use_buffer(memory, BUFFER_SIZE);
    for (int i = 0; i < 100; i++)
        use_buffer(memory + i, 1000);

    struct pincache_stats stats = get_stats();

    ck_assert_uint_eq(stats.hits, 100);
    ck_assert_uint_eq(stats.checked_hits, 0);
    ck_assert_uint_eq(stats.hit_bytes, _i ? 100'000 : 0);
    ck_assert_uint_eq(stats.miss_bytes, BUFFER_SIZE);
    ck_assert_uint_eq(stats.pool_pins, 1);
    ck_assert_uint_eq(stats.pool_bytes, 4 * BUFFER_SIZE);
    ck_assert_uint_eq(stats.peak_cached_bytes, BUFFER_SIZE);
    ck_assert_uint_eq(stats.peak_pinned_bytes, 5 * BUFFER_SIZE);
    pincache_release(cache, slab);
    ck_assert_int_eq(pincache_close(cache), 0);
}
END_TEST

/* Load only lengthens a sleep, so each upper bound comes from a measured time. */
START_TEST(saved_time_follows_the_cheapest_pin)
{
    open_cache();
    pin_delay_us = 200'000; /* like a first pin that takes page faults */
    use_buffer(memory, BUFFER_SIZE);

    uint64_t first_pin_ns = get_stats().pin_ns;

    pin_delay_us = 1000;
    use_buffer(memory + 2 * BUFFER_SIZE, BUFFER_SIZE);
    for (int i = 0; i < 100; i++)
        use_buffer(memory, BUFFER_SIZE);

    struct pincache_stats stats = get_stats();

    ck_assert_uint_ge(stats.saved_ns, 90 * 1000 * NS_PER_US);
    ck_assert_uint_le(stats.saved_ns, 110 * (stats.pin_ns - first_pin_ns));
    unpin_delay_us = 1000;
    pincache_flush(cache);
    ck_assert_uint_ge(get_stats().unpin_ns, 1800 * NS_PER_US);
    ck_assert_uint_gt(get_stats().elapsed_ns, 200'000 * NS_PER_US);
    ck_assert_int_eq(pincache_close(cache), 0);
}
END_TEST

START_TEST(record_describes_the_job_and_its_settings)
{
    setenv("SLURM_JOB_ID", "77", 1);
    setenv("SLURM_STEP_ID", "3", 1);
    setenv("SLURM_STEP_NUM_TASKS", "128", 1);
    setenv("USER", "ada", 1);
    setenv("PINCACHE_MAX_ENTRIES", "4K", 1);
    setenv("PINCACHE_MAX_BYTES", "auto", 1);
    setenv("PINCACHE_LEAVE_PINNED", "yes", 1);
    open_cache();
    ck_assert_int_eq(pincache_close(cache), 0);
    ASSERT_CONTAINS(read_stats_file(),
                    "\"job_id\":\"77\",\"job_step\":\"3\",\"job_size\":128,\"user\":\"ada\",");
    ASSERT_CONTAINS(read_stats_file(), "measurements\",\"record_id\":");
    ASSERT_CONTAINS(read_stats_file(), "\"snapshot\":false,\"version\":\"0.");
    ASSERT_CONTAINS(read_stats_file(),
                    "\"settings\":{\"PINCACHE_MAX_ENTRIES\":\"4096\",\"PINCACHE_STATS_FILE\":");
    ck_assert_int_eq(count_occurrences(read_stats_file(), "PINCACHE_"), 2);
}
END_TEST

static void assert_miss_source(const char *reason, const char *mapping, size_t size, int miss_count)
{
    char expected[256];

    snprintf(expected, sizeof(expected),
             "\"reason\":\"%s\",\"mapping\":\"%s\",\"size\":%zu,\"misses\":%d,\"bytes\":%zu,",
             reason, mapping, size, miss_count, size * miss_count);
    ASSERT_CONTAINS(read_stats_file(), expected);
}

START_TEST(miss_profile_has_each_reason)
{
    setenv("PINCACHE_MISS_PROFILE", "on", 1);
    setenv("PINCACHE_MAX_ENTRIES", "1", 1);
    open_cache();
    for (int i = 0; i < 7; i++)
        use_buffer(memory + i % 2 * 2 * BUFFER_SIZE, BUFFER_SIZE);
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(madvise(memory, BUFFER_SIZE, MADV_DONTNEED), 0);
        use_buffer(memory, BUFFER_SIZE);
    }
    use_buffer(memory, BUFFER_SIZE + 1);
    pin_error = -EPERM;
    use_buffer(memory + 8 * BUFFER_SIZE, 100);
    ck_assert_int_eq(pincache_close(cache), 0);

    assert_miss_source("first_use", "[anonymous]", BUFFER_SIZE, 2);
    assert_miss_source("evicted", "[anonymous]", BUFFER_SIZE, 5);
    assert_miss_source("invalidated", "[anonymous]", BUFFER_SIZE, 3);
    assert_miss_source("extended", "[anonymous]", BUFFER_SIZE + 1, 1);
    assert_miss_source("denied", "[anonymous]", 100, 1);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "{\"function\":\"use_buffer"), 5);
    ck_assert_str_eq(get_captured_stderr(), "");
}
END_TEST

START_TEST(miss_profile_alone_prints_the_slowest_sources_in_order)
{
    char stack_buffer[8] = {};
    unsigned long long previous_ns = UINT64_MAX;

    unsetenv("PINCACHE_STATS_FILE");
    setenv("PINCACHE_MISS_PROFILE", "on", 1);
    setenv("PINCACHE_LEAVE_PINNED", "off", 1);
    open_cache();
    for (size_t length = 16; length <= BUFFER_SIZE; length *= 2)
        use_buffer(memory, length);
    pin_delay_us = 100'000;
    use_buffer(stack_buffer, sizeof(stack_buffer));
    ck_assert_int_eq(pincache_close(cache), 0);

    const char *text = get_captured_stderr();

    ck_assert_int_eq(count_occurrences(text, "\npincache miss source: function=use_buffer"), 10);
    ASSERT_CONTAINS(text, " reason=not_kept size=8 misses=1 ");
    while ((text = strstr(text, "\npincache miss source"))) {
        text = strstr(text, " pin_ns=");

        unsigned long long pin_ns = strtoull(text + strlen(" pin_ns="), nullptr, 10);

        ck_assert_uint_le(pin_ns, previous_ns);
        previous_ns = pin_ns;
    }
}
END_TEST

static void open_cache_with_snapshots(void)
{
    setenv("PINCACHE_STATS_INTERVAL", "5ms", 1);
    open_cache();
    use_buffer(memory, BUFFER_SIZE);
    wait_for_text("\"misses\":1,");
}

START_TEST(killed_process_leaves_one_snapshot)
{
    pid_t child = fork();

    if (child == 0) {
        open_cache_with_snapshots();
        for (int i = 0; i < 1234; i++)
            use_buffer(memory, BUFFER_SIZE);
        pause();
    }
    wait_for_text("\"hits\":1234,");
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\n"), 1);
    ASSERT_CONTAINS(read_stats_file(), "\"snapshot\":true,");
}
END_TEST

START_TEST(final_record_overwrites_only_its_own_snapshot)
{
    open_cache_with_snapshots();

    int fd = open(stats_path, O_WRONLY | O_APPEND);

    ck_assert_int_eq(write(fd, "{\"other\":1}\n", 12), 12);
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\n"), 2);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\"snapshot\":"), 1);
    ASSERT_CONTAINS(read_stats_file(), "\"snapshot\":false,");
    ASSERT_CONTAINS(read_stats_file(), " \n{\"other\":1}\n");
}
END_TEST

START_TEST(record_that_has_taken_the_offset_is_kept)
{
    static char other_record[8192];

    open_cache_with_snapshots();
    memset(other_record, 'x', sizeof(other_record) - 1);
    other_record[sizeof(other_record) - 2] = '\n';
    ck_assert_int_eq(fcntl(stats_fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK}), 0);
    ck_assert_int_eq(pwrite(stats_fd, other_record, strlen(other_record), 0), strlen(other_record));
    ck_assert_int_eq(fcntl(stats_fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK}), 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_mem_eq(read_stats_file(), other_record, strlen(other_record));
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\"snapshot\":false,"), 1);
}
END_TEST

START_TEST(forked_child_does_not_overwrite_its_parents_snapshot)
{
    int status;

    open_cache_with_snapshots();
    if (fork() == 0)
        _exit(pincache_close(cache) != 0);
    wait(&status);
    ck_assert_int_eq(status, 0);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\"snapshot\":true,"), 1);
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\n"), 2);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\"snapshot\":false,"), 2);
}
END_TEST

static atomic_int report_count;

static bool count_report(void *, struct pincache_record *)
{
    report_count++;
    return true;
}

static void open_cache_with_callback(typeof(count_report) *extend_record, void *context)
{
    struct pincache_config config;

    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.extend_record = extend_record;
    config.record_context = context;
    strcpy(config.label, "files=x");
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), 0);
}

/* When this returns, a snapshot that began after the call has ended. */
static void wait_for_snapshot_attempt(void)
{
    for (int initial_count = report_count; report_count < initial_count + 2;)
        usleep(1000);
}

/* On NFS, a write without a lock may replace the records of other hosts. */
START_TEST(snapshot_is_skipped_while_the_file_is_locked)
{
    setenv("PINCACHE_STATS_INTERVAL", "1ms", 1);
    open_cache_with_callback(count_report, nullptr);
    wait_for_text("\"snapshot\":true,");
    ck_assert_int_eq(fcntl(stats_fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK}), 0);

    char *old_text = strdup(read_stats_file());

    wait_for_snapshot_attempt();
    ck_assert_str_eq(read_stats_file(), old_text);
    free(old_text);
    ck_assert_int_eq(fcntl(stats_fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK}), 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    ASSERT_CONTAINS(read_stats_file(), "\"snapshot\":false,");
}
END_TEST

START_TEST(overwriting_does_not_wait_for_the_locks_of_other_ranks)
{
    struct flock first_line = {.l_type = F_WRLCK, .l_len = 3};
    struct flock end_of_file = {.l_type = F_WRLCK, .l_whence = SEEK_END};

    ck_assert_int_eq(write(stats_fd, "{}\n", 3), 3);
    open_cache_with_snapshots();
    ck_assert_int_eq(fcntl(stats_fd, F_OFD_SETLKW, &first_line), 0);
    ck_assert_int_eq(fcntl(stats_fd, F_OFD_SETLKW, &end_of_file), 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\n"), 2);
    ASSERT_CONTAINS(read_stats_file(), "\"snapshot\":false,");
}
END_TEST

START_TEST(record_does_not_continue_a_truncated_line)
{
    ck_assert_int_eq(write(stats_fd, "{\"ho", 4), 4);
    open_cache();
    ck_assert_int_eq(pincache_close(cache), 0);
    ASSERT_CONTAINS(read_stats_file(), "{\"ho\n{\"time\":");
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\n"), 2);
}
END_TEST

/* As in `PINCACHE_STATS_FILE=/dev/stdout program >file`. The loop index is the descriptor. */
START_TEST(redirected_output_gets_only_the_final_record)
{
    ck_assert_int_eq(dup2(stats_fd, _i), _i);
    setenv("PINCACHE_STATS_INTERVAL", "1ms", 1);
    open_cache_with_callback(count_report, nullptr);
    wait_for_snapshot_attempt();
    ck_assert_int_eq(write(_i, "result\n", 7), 7);
    ck_assert_int_eq(pincache_close(cache), 0);
    ASSERT_CONTAINS(read_stats_file(), "result\n{\"time\":");
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\n"), 2);
}
END_TEST

START_TEST(pipe_gets_only_the_final_record)
{
    char text[8192] = "";
    int pipe_fds[2];

    ck_assert_int_eq(pipe(pipe_fds), 0);
    dup2(pipe_fds[1], stats_fd);
    setenv("PINCACHE_STATS_INTERVAL", "1ms", 1);
    open_cache_with_callback(count_report, nullptr);
    wait_for_snapshot_attempt();
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_int_gt(read(pipe_fds[0], text, sizeof(text) - 1), 0);
    ck_assert_int_eq(count_occurrences(text, "\n"), 1);
    ASSERT_CONTAINS(text, "\"snapshot\":false,");
}
END_TEST

static bool add_owner_values(void *should_report, struct pincache_record *record)
{
    ck_assert_int_eq(pincache_record_add_number(record, "files", 12), 0);
    ck_assert_int_eq(pincache_record_add_number(record, "errors", 0), 0);
    ck_assert_int_eq(pincache_record_add_text(record, "server", "a\nb"), 0);
    ck_assert_int_eq(pincache_record_add_number(record, "files", 1), -EEXIST);
    ck_assert_int_eq(pincache_record_add_number(record, "hits", 1), -EEXIST);
    ck_assert_int_eq(pincache_record_add_text(record, "version", ""), -EEXIST);
    ck_assert_int_eq(pincache_record_add_text(record, "user", ""), -EEXIST);
    ck_assert_int_eq(pincache_record_add_number(record, "a b", 1), -EINVAL);
    pincache_record_set_note(record, "A note.");
    return *(bool *)should_report;
}

/* The loop index is the result of the callback. */
START_TEST(owner_extends_or_omits_the_record)
{
    setenv("PINCACHE_PRINT_STATS", "on", 1);
    setenv("PINCACHE_STATS_INTERVAL", "0", 1);
    open_cache_with_callback(add_owner_values, &(bool){_i});
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_int_eq(count_occurrences(read_stats_file(), "\"label1_files\":\"x\","), _i);
    ck_assert_int_eq(
        count_occurrences(read_stats_file(), "\"files\":12,\"errors\":0,\"server\":\"a\\nb\","),
        _i);
    ck_assert_int_eq(
        count_occurrences(get_captured_stderr(), " files=12 server=a?b\npincache note: A note.\n"),
        _i);
    ck_assert_int_eq(count_occurrences(get_captured_stderr(), "\n"), 2 * _i);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("measurements");
    TCase *cases = tcase_create("measurements");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, set_up, nullptr);
    tcase_add_loop_test(cases, bytes_are_counted_apart_from_pools, 0, 2);
    tcase_add_test(cases, saved_time_follows_the_cheapest_pin);
    tcase_add_test(cases, record_describes_the_job_and_its_settings);
    tcase_add_test(cases, miss_profile_has_each_reason);
    tcase_add_test(cases, miss_profile_alone_prints_the_slowest_sources_in_order);
    tcase_add_test(cases, killed_process_leaves_one_snapshot);
    tcase_add_test(cases, final_record_overwrites_only_its_own_snapshot);
    tcase_add_test(cases, record_that_has_taken_the_offset_is_kept);
    tcase_add_test(cases, forked_child_does_not_overwrite_its_parents_snapshot);
    tcase_add_test(cases, snapshot_is_skipped_while_the_file_is_locked);
    tcase_add_test(cases, overwriting_does_not_wait_for_the_locks_of_other_ranks);
    tcase_add_test(cases, record_does_not_continue_a_truncated_line);
    tcase_add_loop_test(cases, redirected_output_gets_only_the_final_record, STDOUT_FILENO,
                        STDERR_FILENO + 1);
    tcase_add_test(cases, pipe_gets_only_the_final_record);
    tcase_add_loop_test(cases, owner_extends_or_omits_the_record, 0, 2);
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
