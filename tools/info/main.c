/* pincache-info: parses the options and prints the sections of the report. */
#include "tools/info/ompi_info.h"
#include "tools/info/sections.h"

#include "config.h"

#include <argp.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static constexpr int EXIT_FAULT = 1;
static constexpr int EXIT_ERROR = 2;

struct options {
    bool should_check;
    bool is_json;
};

const char *argp_program_version = "pincache-info " PACKAGE_VERSION;

/* The man page is generated from this text. */
static const char help_text[] =
    "Reports how pincache will run on this machine. It shows the transports, the RDMA ports and "
    "their GIDs, the monitors that detect changes to cached memory, the locked-memory limit, "
    "whether Open MPI finds the components, and each setting with its value and origin."
    "\v"
    "A process inherits its resource limits and environment variables, so start pincache-info in "
    "the same way as the job: under the same mpirun, srun or container.\n\n"
    "The exit status is 1 if --check was given and the report has a fault, 2 if an option is "
    "invalid or the report could not be written, and otherwise 0.";

static const struct argp_option option_table[] = {
    {.name = "check",
     .key = 'c',
     .doc = "Also test each transport within this machine: pin memory, free it, reuse its address, "
            "and verify the transferred data"},
    {.name = "json", .key = 'j', .doc = "Write one JSON object, with a list for each section"},
    {},
};

static error_t parse_option(int key, char *, struct argp_state *state)
{
    struct options *options = state->input;

    if (key == 'c')
        options->should_check = true;
    else if (key == 'j')
        options->is_json = true;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

int main(int argc, char **argv)
{
    const struct argp parser = {.options = option_table, .parser = parse_option, .doc = help_text};
    struct options options = {};
    static struct configs configs;

    argp_err_exit_status = EXIT_ERROR;
    argp_parse(&parser, argc, argv, 0, nullptr, &options);
    setlocale(LC_CTYPE, "C.UTF-8");

    begin_report(options.is_json);
    run_ompi_info();
    load_settings(&configs);
    show_transports(&configs.btl);
    show_monitors(&configs.cache);
    show_locked_memory();
    show_gpus();
    show_openmpi();
    show_settings(&configs);
    if (options.should_check)
        show_checks(&configs);

    int fault_count = end_report();

    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("pincache-info: cannot write the report to standard output\n", stderr);
        return EXIT_ERROR;
    }
    return options.should_check && fault_count ? EXIT_FAULT : EXIT_SUCCESS;
}
