/*
 * Times pincache and the other caches on the same workloads, alternating between them, and prints
 * medians, ranges and ratios.
 */
#include "tests/bench/cache.h"

#include <fnmatch.h>
#include <math.h>
#include <signal.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static constexpr int MAX_ROUNDS = 101;

/* Indexes into cache_names. */
enum cache_index { PINCACHE, MCA, UCX, NEW_UCX, LIBFABRIC, GRDMA, CACHE_COUNT };

static struct {
    const char *rows, *caches;
    long round_count, milliseconds, timeout_seconds;
    FILE *tsv_file;
} options = {"*", "*", 7, 40, 5, nullptr};

/* Shared memory in which a trial's process returns its result. */
static struct trial_output {
    double value;
    char title[32];
} *trial_output;

struct result {
    double values[MAX_ROUNDS];
    size_t count;
    double median; /* NAN if there is none */
    const char *failure_reason;
    char title[sizeof(trial_output->title)];
};

static void run_trial(const struct row *row, const char *name, struct result *result)
{
    int status = 0;

    fflush(nullptr);
    pid_t child = fork();
    assert_true(child >= 0, "fork to succeed");
    if (child == 0) {
        struct trial trial = {name, {}, row->size, (double)options.milliseconds / 1e3};

        alarm((unsigned)(options.timeout_seconds + options.milliseconds / 1000));
        trial_output->value = row->measure(&trial);
        snprintf(trial_output->title, sizeof(trial_output->title), "%s", trial.cache.ops->title);
        _exit(EXIT_SUCCESS);
    }
    waitpid(child, &status, 0);
    if (status == 0) {
        result->values[result->count++] = trial_output->value;
        memcpy(result->title, trial_output->title, sizeof(result->title));
    } else {
        result->failure_reason =
            WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "timed out" : "failed";
    }
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static void print_summary(const struct row *row, const char *name, struct result *result)
{
    const double *values = result->values;
    size_t count = result->count;

    result->median = NAN;
    if (result->failure_reason)
        printf("  %-10s %s\n", name, result->failure_reason);
    if (result->failure_reason || count == 0)
        return;
    qsort(result->values, count, sizeof(*values), compare_doubles);
    result->median = (values[count / 2] + values[(count - 1) / 2]) / 2;
    printf("  %-10s %10.1f %-5s  (%.1f to %.1f)  %s\n", name, result->median, row->unit, values[0],
           values[count - 1], result->title);
    if (options.tsv_file)
        fprintf(options.tsv_file, "%s\t%s\t%s\t%s\t%s\t%.2f\t%.2f\t%.2f\n", row->name,
                row->description, row->unit, name, result->title, result->median, values[0],
                values[count - 1]);
}

static void print_ratio(const char *description, double ratio, double target)
{
    if (!isfinite(ratio))
        return;
    printf("  -> %s: %.2fx", description, ratio);
    if (target > 0)
        printf(", target %.2fx: %s", target, ratio >= target ? "met" : "MISSED");
    printf("\n");
}

static void print_ratios(const struct row *row, const struct result *results)
{
    static double single_thread_median = NAN;
    double pincache_median = results[PINCACHE].median, mca_median = results[MCA].median;
    double ucx_median = fmin(results[UCX].median, results[NEW_UCX].median);
    double best_peer_median =
        fmin(ucx_median, fmin(results[LIBFABRIC].median, results[GRDMA].median));

    if (row->compares_with_ucx)
        print_ratio("UCX / pincache", ucx_median / pincache_median, row->target_ratio);
    else
        print_ratio("best peer / pincache", best_peer_median / pincache_median, row->target_ratio);
    print_ratio("UCX / MCA component", ucx_median / mca_median, row->has_mca_target ? 1 : 0);
    print_ratio("grdma / MCA component", results[GRDMA].median / mca_median,
                row->has_mca_target ? 5 : 0);
    if (row->target_maximum > 0 && isfinite(pincache_median))
        printf("  -> target %.0f %s: %s\n", row->target_maximum, row->unit,
               pincache_median <= row->target_maximum ? "met" : "MISSED");
    if (strcmp(row->name, "hit-1") == 0)
        single_thread_median = pincache_median;
    if (strncmp(row->name, "threads-", 8) == 0)
        print_ratio("hit-1 / this row", single_thread_median / pincache_median,
                    row->target_ratio > 0 ? 1 / 1.2 : 0);
}

static bool matches_any_pattern(const char *patterns, const char *name)
{
    char group[256];

    snprintf(group, sizeof(group), "@(%s)", patterns);
    for (char *comma = group; (comma = strchr(comma, ','));)
        *comma = '|';
    return fnmatch(group, name, FNM_EXTMATCH) == 0;
}

/* Returns whether pincache and its MCA component completed every trial of `row`. */
static bool run_row(const struct row *row)
{
    struct result results[CACHE_COUNT] = {};

    printf("\n%s: %s\n", row->name, row->description);
    for (long round = 0; round < options.round_count; round++)
        for (int i = 0; i < CACHE_COUNT; i++)
            if (matches_any_pattern(options.caches, cache_names[i]) &&
                is_cache_built(cache_names[i]) && !results[i].failure_reason)
                run_trial(row, cache_names[i], &results[i]);
    for (int i = 0; i < CACHE_COUNT; i++)
        print_summary(row, cache_names[i], &results[i]);
    print_ratios(row, results);
    return !results[PINCACHE].failure_reason && !results[MCA].failure_reason;
}

static void print_machine(void)
{
    static const char *const keys[] = {"cpu family\t", "model\t", "model name\t", "CPU part\t"};
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[256];

    if (!file) {
        perror("/proc/cpuinfo");
        exit(EXIT_FAILURE);
    }
    printf("Processor:");
    while (fgets(line, sizeof(line), file) && line[0] != '\n')
        for (size_t i = 0; i < countof(keys); i++)
            if (strncmp(line, keys[i], strlen(keys[i])) == 0)
                printf(" %.*s%s,", (int)strlen(keys[i]) - 1, keys[i],
                       strtok(strchr(line, ':') + 1, "\n"));
    fclose(file);
    printf(" %ld cores\nMedian and range of %ld rounds of %ld ms. Lower is better.\n",
           sysconf(_SC_NPROCESSORS_ONLN), options.round_count, options.milliseconds);
    for (int i = 0; i < CACHE_COUNT; i++)
        if (!is_cache_built(cache_names[i]))
            printf("Not built: %s\n", cache_names[i]);
}

static int print_usage(void)
{
    fprintf(stderr, "usage: cache-bench [-r ROWS] [-c CACHES] [-n ROUNDS] [-t MILLISECONDS]\n"
                    "                   [-p TIMEOUT_SECONDS] [-o TSV_FILE]\n"
                    "ROWS and CACHES are comma-separated shell patterns.\n\nCaches:");
    for (int i = 0; i < CACHE_COUNT; i++)
        fprintf(stderr, " %s", cache_names[i]);
    fprintf(stderr, "\nRows:\n");
    for (const struct row *row = rows; row->name; row++)
        fprintf(stderr, "  %-20s %s\n", row->name, row->description);
    return 2;
}

int main(int argc, char **argv)
{
    bool has_matching_row = false, all_completed = true;

    for (int option; (option = getopt(argc, argv, "r:c:n:t:p:o:")) != -1;) {
        if (option == 'r')
            options.rows = optarg;
        else if (option == 'c')
            options.caches = optarg;
        else if (option == 'n')
            options.round_count = strtol(optarg, nullptr, 10);
        else if (option == 't')
            options.milliseconds = strtol(optarg, nullptr, 10);
        else if (option == 'p')
            options.timeout_seconds = strtol(optarg, nullptr, 10);
        else if (option == 'o')
            assert_true((options.tsv_file = fopen(optarg, "we")),
                        "the TSV_FILE of -o to be writable");
        else
            return print_usage();
    }
    for (const struct row *row = rows; row->name; row++)
        has_matching_row |= matches_any_pattern(options.rows, row->name);
    if (!has_matching_row || optind < argc || options.round_count < 1 ||
        options.round_count > MAX_ROUNDS || options.milliseconds < 1 || options.timeout_seconds < 1)
        return print_usage();

    trial_output =
        mmap(nullptr, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(trial_output != MAP_FAILED, "mmap to succeed");
    print_machine();
    for (const struct row *row = rows; row->name; row++)
        if (matches_any_pattern(options.rows, row->name))
            all_completed &= run_row(row);
    return all_completed ? EXIT_SUCCESS : EXIT_FAILURE;
}
