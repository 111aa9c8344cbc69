#!/bin/bash
# Jobs across hosts over verbs, in the emulated guest. The hosts differ only in name, which is
# enough to make messages and windows use the device instead of shared memory.
[[ -n ${SOFTROCE_GUEST:-} ]] || SOFTROCE_SECONDS=3000 exec "$(dirname "$0")/../softroce" "$0" "$@"
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=mpi4py.sh
. "$script_directory/mpi4py.sh"
printf 'h%d slots=2\n' 1 2 >"$work_directory/hostfile"
printf 'h%d slots=2\n' {1..8} >"$work_directory/eight_hosts"
export TEST_HOSTFILE=$work_directory/hostfile TEST_NETWORK=net0 TEST_SECONDS=900
export OMPI_MCA_btl_pincache_transport=verbs OMPI_MCA_rcache_pincache_print_stats=1

test_messages() {
    run_job -n 2 --map-by node "$program_directory/messages" --small
    assert_output_matches '^pincache: host=h[12] .*port=rxe[01]:1 .* hits=[1-9]' 4
}

test_windows() {
    run_job_without_warnings -n 2 --map-by node "$program_directory/windows" --small
    assert_output_matches '^pincache: host=h2 .*transport=verbs'
}

test_windows_with_shared_memory() {
    TEST_BTL=self,vader,pincache assert_program_passes 3 windows --small
}

test_threads() {
    run_job_without_warnings -n 2 --map-by node "$program_directory/threads" --small
}

test_eight_hosts_all_to_all() {
    TEST_HOSTFILE=$work_directory/eight_hosts OMPI_MCA_btl_pincache_verbs_include=rxe0 \
        run_job_without_warnings -n 8 --map-by node \
            "$program_directory/collectives" --small all_pairs
    assert_output_matches '^pincache: host=h[1-8] .*transport=verbs .* misses=[1-9]' 8
}

# By default a tcp module exists in addition to the rails. It must not prevent ob1 from striping.
test_long_messages_use_both_rails() {
    OMPI_MCA_btl_pincache_transport=auto OMPI_MCA_btl_pincache_tcp_include=lo \
        run_job_without_warnings -n 2 --map-by node "$program_directory/reuse" few_long_messages
    assert_output_matches '^pincache: host=h[12] .*port=rxe[01]:1 .* hits=[1-9]' 4
}

test_only_one_of_two_ports_routes() {
    # shellcheck disable=SC2016 # each rank's shell expands it
    run_job_without_warnings -n 2 --map-by node sh -c \
        '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export PINCACHE_VERBS_INCLUDE=rxe1; exec "$0" "$@"' \
        "$program_directory/messages" --small every_size
    assert_output_matches '^pincache: host=h[12] .*port=rxe1:1 .* hits=[1-9]' 2
}

test_ipv6_only() {
    ip address add fd00::1/64 dev net1 nodad
    ip address delete 198.51.100.1/24 dev net1
    trap 'ip address add 198.51.100.1/24 dev net1; ip address delete fd00::1/64 dev net1' EXIT
    OMPI_MCA_btl_pincache_verbs_include=rxe1 \
        run_job_without_warnings -n 2 --map-by node "$program_directory/messages" --small every_size
    assert_output_matches '^pincache: host=h[12] .*port=rxe1:1 .* hits=[1-9]' 2
}

test_killed_rank() {
    assert_job_fails -n 2 --map-by node "$program_directory/faults" killed_rank
    assert_job_ended_within 10
}

test_hpcc() {
    assert_hpcc_passes 1 -x OPENBLAS_NUM_THREADS
    assert_output_matches '^pincache: host=h[12] .*transport=verbs port=rxe0' 4
}

test_mpi4py() {
    OMPI_MCA_rmaps_base_mapping_policy=node PRTE_MCA_rmaps_default_mapping_policy=node \
        assert_mpi4py_passes 2 test_p2p_buf test_cco_obj test_rma_nb
}

run_tests "$@"
