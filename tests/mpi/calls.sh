#!/bin/bash
# MPI calls on one host, with each of ob1's protocols and together with other BTLs.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

test_messages() {
    assert_program_passes 3 messages
}

test_messages_to_itself_without_btl_self() {
    TEST_BTL=pincache assert_program_passes 1 messages --small every_size noncontiguous send_modes
}

test_messages_by_put() {
    OMPI_MCA_btl_pincache_flags=send,put assert_program_passes 2 messages --small
}

test_messages_by_put_pipeline() {
    OMPI_MCA_btl_pincache_flags=send,put OMPI_MCA_mpi_leave_pinned=0 \
        OMPI_MCA_btl_pincache_min_rdma_pipeline_size=100000 \
        OMPI_MCA_btl_pincache_rdma_pipeline_frag_size=50000 assert_program_passes 2 messages --small
}

test_messages_by_small_sends() {
    OMPI_MCA_btl_pincache_flags=send OMPI_MCA_btl_pincache_eager_limit=512 \
        OMPI_MCA_btl_pincache_max_send_size=5000 assert_program_passes 2 messages --small
}

test_messages_by_sends_in_place() {
    OMPI_MCA_btl_pincache_flags=send,inplace assert_program_passes 2 messages --small
}

test_staggered_start_and_finalize() {
    assert_program_passes 5 messages staggered
}

test_collectives() {
    assert_program_passes 5 collectives
}

test_windows() {
    assert_program_passes 3 windows
}

test_windows_with_shared_memory() {
    TEST_BTL=self,vader,pincache assert_program_passes 3 windows --small shared_window \
        mixed_add_and_compare_swap put_get_next_rank
}

test_leaked_windows_do_not_block_finalize() {
    TEST_SECONDS=60 assert_program_passes 3 windows leaked_windows
}

# assert_window_selection EXPECTED_COUNT SETTING: runs three ranks that share a window, with SETTING
# in the environment of rank 2. EXPECTED_COUNT ranks must select osc/pincache.
assert_window_selection() {
    # shellcheck disable=SC2016 # each rank's shell expands it
    OMPI_MCA_osc=^ucx OMPI_MCA_osc_base_verbose=10 TEST_BTL=self,vader,pincache TEST_SECONDS=60 \
        run_job_without_warnings -n 3 sh -c \
        '[ "$OMPI_COMM_WORLD_RANK" != 2 ] || export "$1"; exec "$0" allocated_window' \
        "$program_directory/windows" "$2"
    assert_output_matches '^passed allocated_window'
    assert_output_matches 'osc:pincache: creating a window of 3 ranks' "$1"
}

test_all_ranks_select_the_same_window_component() {
    assert_window_selection 3 OMPI_MCA_btl=self,vader,pincache
    assert_window_selection 0 OMPI_MCA_btl=self,vader
    assert_window_selection 0 OMPI_MCA_osc=^ucx,pincache
}

test_window_of_one_rank() {
    assert_program_passes 1 windows --small
}

test_threads() {
    assert_program_passes 2 threads
}

test_spawn_connect_and_disconnect() {
    assert_program_passes 2 spawn
    assert_program_passes 2 spawn accept
}

test_with_shared_memory() {
    TEST_BTL=self,vader,pincache assert_program_passes 3 messages --small
}

# Rank 2 does not load the BTL, so it publishes no modex entry for it.
test_rank_without_pincache() {
    export PINCACHE_TCP_PIN=1
    # shellcheck disable=SC2016 # each rank's shell expands it
    TEST_BTL=self,tcp,pincache PINCACHE_PRINT_STATS=1 run_job_without_warnings -n 3 sh -c \
        '[ "$OMPI_COMM_WORLD_RANK" != 2 ] || OMPI_MCA_btl=self,tcp; exec "$0"' \
        "$program_directory/collectives"
    assert_output_matches '^pincache: host=.* hits=[1-9]' 2
    assert_output_matches '^passed all_pairs'
}

test_sessions_reopen_the_components() {
    PINCACHE_PRINT_STATS=1 run_job_without_warnings -n 2 "$program_directory/sessions"
    assert_output_matches '^(passed|this MPI has no sessions)'
}

test_killed_rank_ends_the_job() {
    assert_job_fails -n 3 "$program_directory/faults" killed_rank
    assert_job_ended_within 10
}

test_job_returns_the_status_of_an_exiting_rank() {
    local status
    for _ in 1 2 3; do
        "$script_directory/launch" -n 3 "$program_directory/faults" exiting_rank >"$output_file" \
            2>&1
        status=$?
        ((status == 42)) || fail_test "mpirun returned $status, expected the rank's status 42"
    done
}

# With --enable-recovery, mpirun does not kill the surviving rank, so pincache must end it.
test_killed_rank_reaches_the_error_path() {
    "$script_directory/launch" -n 2 --enable-recovery \
        "$program_directory/faults" killed_rank >"$output_file" 2>&1
    assert_job_ended_within 10 3 # the BTL first gives mpirun 3 s to end the job
    assert_output_matches 'pincache warning: rank 0 .* communicating with rank 1 .* died'
}

test_btl_functions() {
    export PINCACHE_TCP_PIN=1 # without it, small sources of a get are not registered
    TEST_BTL=pincache PINCACHE_TRANSPORT=tcp run_job -n 1 "$program_directory/btl_vtable"
    assert_output_matches '^passed ' 4
    assert_output_matches \
        'warning: .* of 8 bytes at remote address 0x.* failed: Permission denied' 8
    assert_output_matches 'warning: .* with tag (128|255), for which Open MPI has no handler' 2
}

test_error_without_callback_aborts_the_job() {
    TEST_BTL=pincache PINCACHE_TRANSPORT=tcp \
        assert_job_fails -n 1 "$program_directory/btl_vtable" error_without_callback
    assert_output_matches 'pincache warning: rank 0 on '
    assert_no_output_matches '^(passed|FAILED) '
}

run_tests "$@"
