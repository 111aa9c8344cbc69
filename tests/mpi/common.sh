# shellcheck shell=bash
# Helpers for the MPI test scripts. A script defines functions named test_*, and ends with
# `run_tests "$@"`. Run it in the build directory; its arguments select tests, by default all.
set -u
script_directory=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
export TEST_BUILD=${TEST_BUILD:-$PWD}
# shellcheck source=../../openmpi/commands.sh.in
. "$TEST_BUILD/openmpi/commands.sh"
program_directory=$TEST_BUILD/tests/mpi
work_directory=$(mktemp -d)
output_file=$work_directory/output
trap 'rm -rf "$work_directory"' EXIT

skip_test() {
    echo "skipped: $*"
    exit 77
}

require_commands() {
    local command
    for command; do
        command -v "$command" >/dev/null || skip_test "$command is not installed"
    done
}

fail_test() {
    echo "$*" >&2
    exit 1
}

# run_job MPIRUN_ARGUMENT...: runs a job that must succeed, and saves its output in $output_file.
run_job() {
    "$script_directory/launch" "$@" >"$output_file" 2>&1 ||
        fail_test "expected status 0 but got $? from mpirun $*"
}

# Like run_job, but also fails if pincache prints a warning.
run_job_without_warnings() {
    run_job "$@"
    assert_no_output_matches 'pincache warning'
}

# Runs a job that must exit with an error before its timeout (status 124).
assert_job_fails() {
    local status=0
    "$script_directory/launch" "$@" >"$output_file" 2>&1 || status=$?
    ((status != 0 && status != 124)) ||
        fail_test "expected an error but got status $status from mpirun $*"
}

# assert_program_passes RANK_COUNT PROGRAM [ARG...]: runs a program from $program_directory.
assert_program_passes() {
    run_job_without_warnings -n "$1" "$program_directory/$2" "${@:3}"
    assert_output_matches '^passed '
}

# assert_output_matches PATTERN [COUNT]: exactly COUNT lines of $output_file match PATTERN.
# Without COUNT, at least one line does.
assert_output_matches() {
    local count
    count=$(grep -acE -- "$1" "$output_file")
    (($# > 1 ? count == ${2:-0} : count > 0)) ||
        fail_test "$count lines match '$1', expected ${2:-at least 1}"
}

assert_no_output_matches() {
    assert_output_matches "$1" 0
}

# assert_job_ended_within MAX_SECONDS [MIN_SECONDS]: checks the time from the "fault at" line of the
# job that has just ended until now.
assert_job_ended_within() {
    assert_output_matches '^fault at '
    assert_no_output_matches '^FAILED'
    local seconds=$(($(date +%s) - $(sed -n 's/^fault at //p' "$output_file")))
    echo "the job ended $seconds s after the fault"
    ((seconds <= $1)) || fail_test "expected at most $1 s"
    ((seconds >= ${2:-0})) || fail_test "expected at least ${2:-0} s"
}

# sum_counter NAME: prints the sum of that counter over the statistics lines in $output_file.
sum_counter() {
    grep -a 'pincache: host=' "$output_file" | tr ' ' '\n' |
        awk -F= -v name="$1" '$1 == name { sum += $2 } END { print sum + 0 }'
}

# assert_counters 'A > B': evaluates an arithmetic condition on the sums of the main counters.
assert_counters() {
    local name
    for name in hits misses evictions invalidations uncached; do
        local "$name=$(sum_counter $name)"
    done
    (($1)) || fail_test "the counters do not satisfy: $1"
}

# assert_hpcc_passes MIB [MPIRUN_OPTION...]: runs HPC Challenge on 4 ranks with MIB MiB each.
assert_hpcc_passes() {
    rm -f "$work_directory/hpccoutf.txt"
    echo "Process=$1" >"$work_directory/hpccmemf.txt"
    OPENBLAS_NUM_THREADS=1 run_job_without_warnings -n 4 --wdir "$work_directory" "${@:2}" hpcc
    cat "$work_directory/hpccoutf.txt" >>"$output_file"
    assert_output_matches '^Success=1$'
    assert_output_matches '^CommWorldProcs=4$'
}

# assert_netpipe_passes BYTES [NETPIPE_OPTION...]: runs NetPIPE's integrity check up to BYTES.
assert_netpipe_passes() {
    run_job_without_warnings -n 2 NPopenmpi -i -u "$1" -o "$work_directory/np.out" "${@:2}"
    assert_output_matches "$(($1 * 3 / 4 + 1)) bytes .* Integrity check passed"
    assert_no_output_matches 'Integrity check failed'
}

run_tests() {
    local names=("$@") name status start passed=0 failed=0 skipped=0
    "$script_directory/../loopback" true || exit
    (($#)) || mapfile -t names < <(compgen -A function test_)
    for name in "${names[@]}"; do
        : >"$output_file"
        start=$SECONDS
        ("test_${name#test_}")
        status=$?
        case $status in
        0) passed=$((passed + 1)) && echo "ok ${name#test_} ($((SECONDS - start)) s)" ;;
        77) skipped=$((skipped + 1)) ;;
        *) failed=$((failed + 1)) && tail -n 60 "$output_file" && echo "FAILED ${name#test_}" ;;
        esac
    done
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0)) || exit 1
    ((skipped == 0)) || exit 77
}
