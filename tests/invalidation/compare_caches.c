/* Runs the scenarios on every cache that is built, and prints the results as a Markdown table. */
#include "tests/invalidation/scenario.h"

#include <stdio.h>
#include <stdlib.h>

static constexpr int MAX_COLUMNS = 8;

static struct column {
    const char *name;
    unsigned passed_counts[CALL_PATH_COUNT], run_counts[CALL_PATH_COUNT];
} columns[MAX_COLUMNS];

static size_t column_count;
static FILE *table;

/* Returns '.' for passed, 'S' for stale, 'X' for another failure and '-' for skipped. */
static char get_result_mark(const struct scenario_result *result)
{
    if (result->status == SCENARIO_SKIPPED)
        return '-';
    if (result->caches[0].stale_reads)
        return 'S';
    return result->status == SCENARIO_FAILED || result->caches[0].failed_acquires ? 'X' : '.';
}

static void print_cell(const struct scenario *scenario, struct column *column,
                       struct scenario_result *result)
{
    struct run_config config = {
        {column->name}, .close_index = -1, .race_seconds = 0.2, .timeout_seconds = 20};
    char marks[CALL_PATH_COUNT + 1] = {};

    for (enum call_path path = VIA_LIBC; path < count_call_paths(scenario); path++) {
        enum call_path counted_path = scenario->flags & BYPASSES_LIBC ? VIA_INLINE : path;

        run_scenario_in_child(scenario, path, &config, result);
        marks[path] = get_result_mark(result);
        column->passed_counts[counted_path] += marks[path] == '.';
        column->run_counts[counted_path] += marks[path] != '-';
    }
    fprintf(table, " `%s` |", marks);
}

int main(void)
{
    struct scenario_result *result = create_shared_result();
    const struct scenario *scenario;

    /*
     * UCX logs to standard output, so redirect that to standard error and keep a copy for the
     * table.
     */
    int table_fd = dup(STDOUT_FILENO);
    table = table_fd < 0 ? nullptr : fdopen(table_fd, "w");
    if (!table || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return EXIT_FAILURE;

    fprintf(table, "| Scenario |");
    for (const char *const *name = cache_names; *name; name++)
        if (is_cache_built(*name))
            fprintf(table, " %s |", columns[column_count++].name = *name);
    fprintf(table, "\n| --- |");
    for (size_t i = 0; i < column_count; i++)
        fprintf(table, " --- |");

    for (size_t row = 0; (scenario = get_scenario(row)); row++) {
        fprintf(table, "\n| %s |", scenario->name);
        for (size_t i = 0; i < column_count; i++)
            print_cell(scenario, &columns[i], result);
    }
    for (enum call_path path = VIA_LIBC; path < CALL_PATH_COUNT; path++) {
        fprintf(table, "\n| **Passed, %s** |", call_path_names[path]);
        for (size_t i = 0; i < column_count; i++)
            fprintf(table, " **%u of %u** |", columns[i].passed_counts[path],
                    columns[i].run_counts[path]);
    }
    fprintf(table, "\n");
    return EXIT_SUCCESS;
}
