#!/bin/bash
# Jobs in which a peer computes or dies, which may affect only the traffic to that peer.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

test_sends_to_a_computing_rank() {
    assert_program_passes 3 slow_peers
}

# Without --enable-recovery, mpirun itself would end the server, since it has started both jobs.
test_client_that_dies_after_disconnecting() {
    "$script_directory/launch" -n 1 --enable-recovery \
        "$program_directory/slow_peers" killed_client >"$output_file" 2>&1
    assert_output_matches 'pincache warning: rank 0 .* continues without a process of another job'
    assert_output_matches '^passed killed_client'
}

test_receive_from_a_client_that_dies_while_connected() {
    local status=0
    TEST_SECONDS=60 "$script_directory/launch" -n 1 --enable-recovery \
        "$program_directory/slow_peers" receive_from_killed_client >"$output_file" 2>&1 || status=$?
    ((status != 124)) || fail_test "the receive did not end the job"
    assert_output_matches '^waiting for the receive'
    assert_output_matches 'pincache warning: rank 0 .* was lost before MPI_Comm_disconnect'
    assert_no_output_matches '^(passed|FAILED)'
}

run_tests "$@"
