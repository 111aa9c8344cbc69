#!/bin/bash
# Jobs on two RoCE hosts, which are network namespaces in the guest. Each has a Soft-RoCE device on
# the networks eth1 and eth2. Open MPI's runtime uses eth0, which no test disturbs.
# shellcheck source-path=SCRIPTDIR/../mpi
[[ -n ${SOFTROCE_GUEST:-} ]] || SOFTROCE_KERNEL=new exec "$(dirname "$0")/../softroce" "$0" "$@"
[[ -n ${TEST_CLUSTER:-} ]] || { rdma link delete rxe0 && rdma link delete rxe1; }
export TMPDIR=/dev/shm # cluster.sh mounts another file system on /run
# shellcheck source=../mpi/cluster.sh
. "$(dirname "$0")/../mpi/cluster.sh"

add_hosts 2 1
add_network eth0 192.0.2.%d/24
add_network eth1 198.51.100.%d/24
add_network eth2 203.0.113.%d/24
for host in "${hosts[@]}"; do
    for network in eth1 eth2; do
        run_on_host "$host" rdma link add "rxe_$host$network" type rxe netdev $network
    done
done
export OMPI_MCA_btl_pincache_transport=verbs OMPI_MCA_rcache_pincache_print_stats=1
stop_file=$work_directory/stop

count_rounds() {
    grep -c '^round ' "$output_file"
}

# Waits until the job in the background has completed another round.
wait_for_round() {
    local initial_count=${1:-$(count_rounds)}
    until (($(count_rounds) > initial_count)); do
        kill -0 $! 2>/dev/null || fail_test "the job ended after $initial_count rounds"
        sleep 0.2
    done
}

# start_job CASE: starts that case of `exchange` in the background, and waits for its first round.
start_job() {
    rm -f "$stop_file"
    run_job -n 2 -x TEST_STOP_FILE="$stop_file" "$program_directory/../verbs/exchange" "$1" &
    wait_for_round 0
}

finish_job() {
    touch "$stop_file"
    wait $! || exit 1
    assert_output_matches '^passed '
}

# Only h2 sees an event. The address returns with another GID index.
test_outages_of_5_seconds_during_traffic() {
    start_job rounds_until_stopped
    run_on_host h2 sh -c 'ip link set eth1 down; sleep 5; ip link set eth1 up'
    wait_for_round
    run_on_host h2 sh -c 'ip address delete 198.51.100.2/24 dev eth1; sleep 5
        ip address add 198.51.100.2/24 dev eth1'
    wait_for_round
    finish_job
    assert_no_output_matches 'pincache warning'
}

# The retransmission timeout is derived from PINCACHE_TIMEOUT, and is 0.27 s here.
test_packet_loss() {
    trap 'run_on_host h1 nft flush ruleset; run_on_host h2 nft flush ruleset' EXIT
    drop_packets eth1 udp dport 4791 numgen random mod 100 '<' 1
    export OMPI_MCA_btl_pincache_timeout=16s OMPI_MCA_btl_pincache_verbs_connect=ud
    assert_program_passes 2 ../verbs/exchange
    assert_program_passes 2 windows --small put_get_next_rank
    run_on_host h1 nft list ruleset >"$output_file"
    assert_output_matches 'counter packets [1-9]'
}

test_unequal_mtu() {
    trap 'run_on_host h1 ip link set eth1 mtu 1500' EXIT
    run_on_host h1 ip link set eth1 mtu 9000
    assert_program_passes 2 ../verbs/exchange
    assert_output_matches '^pincache: host=h[12] .*transport=verbs .* misses=[1-9]' 4
}

# It runs last, because the device does not return. The deletion may wait until the job ends.
test_unused_adapter_is_removed() {
    start_job few_rounds_after_signal
    (run_on_host h2 rdma link delete rxe_h2eth2 &)
    until grep -q 'no longer using the port rxe_h2eth2:1' "$output_file"; do
        kill -0 $! 2>/dev/null || fail_test "the job ended without a warning about the removal"
        sleep 0.2
    done
    finish_job
    assert_output_matches 'pincache warning' 1
}

run_tests "$@"
