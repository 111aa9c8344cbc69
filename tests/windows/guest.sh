#!/bin/bash
# MPI windows over verbs, in the emulated guest. With SOFTROCE_KERNEL=iwarp the device has no atomics.
[[ -n ${SOFTROCE_GUEST:-} ]] || SOFTROCE_SECONDS=3000 exec "$(dirname "$0")/../softroce" "$0" "$@"
# shellcheck source=../mpi/common.sh
. "$(dirname "$0")/../mpi/common.sh"
# shellcheck source=helpers.sh
. "$(dirname "$0")/helpers.sh"

export TEST_SECONDS=400 TEST_WINDOW_COUNT=3

test_operations() {
    create_hosts 2 1 1
    assert_cases_pass operations
}

test_epochs() {
    create_hosts 1 1
    assert_cases_pass epochs
}

test_dynamic() {
    create_hosts 1 1
    assert_cases_pass dynamic
}

test_memory() {
    create_hosts 1 1
    assert_cases_pass memory
}

test_model_with_threads() {
    create_hosts 2 1
    assert_cases_pass model_threads
}

run_tests "$@"
