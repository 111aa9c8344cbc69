/* pincache-check: parses the options, runs the steps and has rank 0 print the report. */
#include "tools/check/output.h"
#include "tools/check/steps.h"
#include "tools/check/supervisor.h"

#include "config.h"

#include <argp.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>

static constexpr unsigned DEFAULT_TIMEOUT_SECONDS = 60;
static constexpr long MAX_TIMEOUT_SECONDS = 86'400;

struct options {
    bool is_json;
    unsigned timeout_seconds;
};

/* The transport of a pair is known only after its first message. */
static const struct {
    const char *description;
    void (*run)(const struct ring *, struct result *);
    bool needs_pincache; /* without it, Open MPI may be unable to create a window across hosts */
} steps[] = {
    {"verifying messages of all sizes", check_messages, false},
    {"identifying the transports", identify_transport, false},
    {"verifying invalidation", check_invalidation, false},
    {"verifying windows", check_windows, true},
    {"verifying atomic operations", check_atomics, true},
    {"measuring latency and bandwidth", measure_speed, false},
};

const char *argp_program_version = "pincache-check " PACKAGE_VERSION;

static const char help_text[] =
    "Verifies pincache across the hosts of an MPI job: messages of all sizes, invalidation of "
    "cached registrations, windows and atomic operations. It prints the transport, latency and "
    "bandwidth of each tested pair, and marks the outliers."
    "\v"
    "Start it as you would a job, preferably with one rank on each host:\n"
    "  mpirun --map-by ppr:1:node pincache-check\n"
    "  srun --mpi=pmix --ntasks-per-node=1 pincache-check\n\n"
    "The exit status is 1 if there is a fault, 2 if the check could not run, and otherwise 0.";

static const struct argp_option option_table[] = {
    {.name = "json", .key = 'j', .doc = "Write the report as one JSON object"},
    {.name = "timeout",
     .key = 't',
     .arg = "SECONDS",
     .doc = "Fail if a pair needs more than this for one step (default: 60)"},
    {},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct options *options = state->input;

    if (key == 'j') {
        options->is_json = true;
    } else if (key == 't') {
        char *end;
        long seconds = strtol(argument, &end, 10);

        if (*end || seconds < 1 || seconds > MAX_TIMEOUT_SECONDS)
            argp_error(state, "--timeout is \"%s\", but must be a number of seconds from 1 to %ld",
                       argument, MAX_TIMEOUT_SECONDS);
        options->timeout_seconds = (unsigned)seconds;
    } else {
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

/* Returns the exit status. */
static int print_report(const struct ring *ring, const struct result *results, bool is_json)
{
    struct rated_pair *pairs = rate_pairs(ring, results);
    const struct report report = {results, ring->size, pairs, count_pairs(ring)};
    int status = count_faults(&report) ? EXIT_FAULT : EXIT_SUCCESS;

    (is_json ? print_json_report : print_text_report)(&report);
    free(pairs);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("pincache-check: cannot write the report to standard output\n", stderr);
        return EXIT_ERROR;
    }
    return status;
}

/* Returns the exit status. */
static int run_steps(bool is_json)
{
    struct ring ring;
    struct result *results = nullptr;

    begin_step("connecting the ranks");
    create_ring(&ring);

    struct result result = {.member = ring.self};
    size_t results_size = ring.size * sizeof(result);
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < countof(steps); i++) {
        if (steps[i].needs_pincache && !result.is_running_in_all_ranks) {
            begin_step("skipping a step that needs pincache in every rank");
        } else {
            begin_step(steps[i].description);
            steps[i].run(&ring, &result);
        }
    }
    begin_step("collecting the results");
    if (ring.self.position == 0)
        results = require_memory(malloc(results_size), results_size);
    MPI_Gather(&result, sizeof(result), MPI_BYTE, results, sizeof(result), MPI_BYTE, 0,
               ring.communicator);
    /* Printing can block for any time, as in a pager. */
    disarm_timeout();
    if (results)
        status = print_report(&ring, results, is_json);
    free(results);

    /* A launcher may kill rank 0 when another rank fails, so none exits before the report is out.
     */
    MPI_Barrier(ring.communicator);
    destroy_ring(&ring);
    return has_fault(&result) ? EXIT_FAULT : status;
}

int main(int argc, char **argv)
{
    const struct argp parser = {.options = option_table, .parser = parse_option, .doc = help_text};
    struct options options = {.timeout_seconds = DEFAULT_TIMEOUT_SECONDS};
    int thread_level, rank_count, status = EXIT_ERROR;

    argp_err_exit_status = EXIT_ERROR;
    argp_parse(&parser, argc, argv, 0, nullptr, &options);

    /* By default tcp registers nothing, which would leave invalidation unverified. */
    setenv("PINCACHE_TCP_PIN", "on", false);
    start_supervisor(options.timeout_seconds, countof(steps) + 2);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &thread_level);
    MPI_Init(nullptr, nullptr);
    supervise_world();
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    if (rank_count > 1)
        status = run_steps(options.is_json);
    else
        fputs("pincache-check: the job has 1 rank, but needs at least 2. Start it with "
              "mpirun -n 2, or with srun --mpi=pmix -n 2.\n",
              stderr);
    arm_collective_timeout();
    MPI_T_finalize();
    MPI_Finalize();
    return status;
}
