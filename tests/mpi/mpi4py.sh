# shellcheck shell=bash disable=SC2154 # common.sh sets the variables
# mpi4py's own test suite, for a script that has sourced common.sh.
python=/usr/bin/python3
mpi4py_archive=$TEST_BUILD/tests/mpi/mpi4py.tar

# Debian ships the tests only in the source package.
fetch_mpi4py() {
    "$script_directory/../support/fetch-debian-source" mpi4py "$mpi4py_archive" ||
        skip_test "apt cannot fetch mpi4py's source"
}

# run_python_job RANK_COUNT PYTHON_ARGUMENT...
run_python_job() {
    "$script_directory/launch" -n "$1" --wdir "$work_directory/mpi4py/test" $python "${@:2}" \
        >"$output_file" 2>&1
}

# list_mpi4py_tests PATTERN...: prints the names of the matching test modules. Each runs as a
# separate job, so that a crash affects no other. test_spawn is split into its individual tests.
list_mpi4py_tests() {
    local pattern file
    for pattern; do
        for file in "$work_directory"/mpi4py/test/$pattern.py; do
            if [[ $file != */test_spawn.py ]]; then
                basename "$file" .py
                continue
            fi
            run_python_job 1 -c 'import unittest, test_spawn
for suite in unittest.defaultTestLoader.loadTestsFromModule(test_spawn):
    for test in suite: print(test.id())'
            grep '^test_spawn\.' "$output_file" || fail_test "cannot list the tests of test_spawn"
        done
    done
}

# run_mpi4py_test RANK_COUNT NAME. A spawned process sometimes hangs in PMIx_Init, before it loads
# any component, and more often after earlier spawns. A spawn test therefore gets three attempts.
run_mpi4py_test() {
    local runner=runtests.py
    [[ -e $work_directory/mpi4py/test/$runner ]] || runner=main.py
    if [[ $2 != test_spawn.* ]]; then
        run_python_job "$1" $runner --no-builddir -i "$2(\.py)?\$"
        return
    fi
    for _ in 1 2 3; do
        TEST_SECONDS=60 run_python_job "$1" -m unittest "$2" && return
    done
    return 1
}

# print_mpi4py_failures STATUS: prints STATUS and the failed tests in $output_file.
print_mpi4py_failures() {
    echo "status $1"
    grep -aE '^(ERROR|FAIL): ' "$output_file"
}

# assert_mpi4py_passes RANK_COUNT PATTERN...: each matching module passes, or has the same failures
# over btl/tcp. That run enables osc/pt2pt, which Debian excludes but Open MPI 4.1 needs there.
assert_mpi4py_passes() {
    local names status name count test_count=0 common_failures=() pincache_failures=()
    $python -c 'import mpi4py, numpy' ||
        skip_test "python3-mpi4py and python3-numpy are not installed"
    [[ -e $mpi4py_archive ]] || skip_test "applications.sh has not fetched mpi4py's source"
    mkdir -p "$work_directory/mpi4py"
    tar -xf "$mpi4py_archive" -C "$work_directory/mpi4py" --strip-components=1
    names=$(list_mpi4py_tests "${@:2}") || exit
    for name in $names; do
        run_mpi4py_test "$1" "$name"
        status=$?
        if ((status == 0)); then
            count=$(sed -nE 's/.*Ran ([0-9]+) tests?.*/\1/p' "$output_file" | head -n 1)
            test_count=$((test_count + ${count:-0}))
            continue
        fi
        echo "$name failed:" && tail -n 30 "$output_file"
        print_mpi4py_failures "$status" >"$work_directory/pincache_failures"
        OMPI_MCA_osc=^ucx TEST_BTL=self,tcp run_mpi4py_test "$1" "$name"
        print_mpi4py_failures $? >"$work_directory/tcp_failures"
        if grep -vxFf "$work_directory/tcp_failures" "$work_directory/pincache_failures"; then
            pincache_failures+=("$name")
        else
            common_failures+=("$name")
        fi
    done
    echo "mpi4py: $test_count tests pass"
    echo "these fail over btl/tcp too: ${common_failures[*]:-none}"
    ((test_count > 0)) || fail_test "no test ran"
    ((${#pincache_failures[@]} == 0)) ||
        fail_test "these fail over pincache only: ${pincache_failures[*]}"
}
