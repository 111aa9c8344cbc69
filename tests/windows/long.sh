#!/bin/bash
# shellcheck source-path=SCRIPTDIR/../mpi
# The window tests that need several minutes or many ranks.
# shellcheck source=../mpi/cluster.sh
. "$(dirname "$0")/../mpi/cluster.sh"
# shellcheck source=helpers.sh
. "$(dirname "$0")/helpers.sh"

export TEST_SECONDS=1500

test_cost_of_1000_windows() {
    create_hosts 2 1 1
    assert_cases_pass memory cost_of_1000_windows
    grep ' windows on ' "$output_file"
}

test_cost_on_64_ranks() {
    create_hosts 15 9 8 8 8 8 7 1
    assert_cases_pass memory cost_of_20_windows
    grep ' windows on ' "$output_file"
}

test_model() {
    create_hosts 3 2 1
    TEST_SEED=${TEST_SEED:-100} TEST_WINDOW_COUNT=${TEST_WINDOW_COUNT:-300} assert_cases_pass model
}

test_model_with_threads() {
    create_hosts 1 2 1
    TEST_SEED=${TEST_SEED:-1000} TEST_WINDOW_COUNT=${TEST_WINDOW_COUNT:-150} \
        assert_cases_pass model_threads
}

run_tests "$@"
