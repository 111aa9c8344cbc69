/* pincache-report: parses the options, reads the files and prints each job's summary. */
#include "tools/report/input.h"
#include "tools/report/output.h"
#include "util/json.h"

#include "config.h"

#include <argp.h>
#include <err.h>
#include <stdio.h>
#include <unistd.h>

const char *argp_program_version = "pincache-report " PACKAGE_VERSION;

static const char help_text[] =
    "Summarizes each job in the files that PINCACHE_STATS_FILE named: totals, time saved, "
    "transports, outlier ranks, the top sources of misses, and the setting to change."
    "\v"
    "With no FILE, or if FILE is -, it reads standard input.\n\n"
    "The exit status is 1 if a line was skipped, 2 if there is no report, and otherwise 0.";

static const struct argp_option option_table[] = {
    {.name = "json", .key = 'j', .doc = "Write one JSON object, with a list of jobs"},
    {},
};

static error_t parse_option(int key, char *, struct argp_state *state)
{
    if (key == ARGP_KEY_NO_ARGS && isatty(STDIN_FILENO))
        argp_error(state, "no FILE was given");
    if (key != 'j')
        return ARGP_ERR_UNKNOWN;
    *(bool *)state->input = true;
    return 0;
}

static void print_json(const struct input *input)
{
    struct pc_json_writer writer = {.stream = stdout, .max_indent_depth = 4};

    pc_json_open_container(&writer, nullptr, '{');
    pc_json_write_literal(&writer, "skipped_lines", "%zu", input->skipped_line_count);
    pc_json_open_container(&writer, "jobs", '[');
    summarize_jobs(input->records, print_job_as_json, &writer);
    pc_json_close_container(&writer, ']');
    pc_json_close_container(&writer, '}');
}

int main(int argc, char **argv)
{
    const struct argp parser = {
        .options = option_table, .parser = parse_option, .args_doc = "[FILE...]", .doc = help_text};
    static struct input input;
    bool is_json = false;
    int file_index;

    argp_err_exit_status = EXIT_ERROR;
    argp_parse(&parser, argc, argv, 0, &file_index, &is_json);

    input = create_input();
    if (file_index == argc)
        read_file(&input, "-");
    for (int i = file_index; i < argc; i++)
        read_file(&input, argv[i]);
    if (input.skipped_line_count > 1)
        warnx("%zu lines were skipped", input.skipped_line_count);
    if (!utarray_len(input.records))
        errx(EXIT_ERROR, "the input has no record. A job writes them if PINCACHE_STATS_FILE is set "
                         "and it uses pincache.");

    if (is_json)
        print_json(&input);
    else
        summarize_jobs(input.records, print_job_as_text, &(size_t){});
    if (fflush(stdout) != 0 || ferror(stdout))
        errx(EXIT_ERROR, "cannot write the report to standard output");
    return input.skipped_line_count ? EXIT_SKIPPED_LINES : EXIT_SUCCESS;
}
