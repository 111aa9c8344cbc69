#!/bin/bash
# Jobs across several hosts: interface selection, propagation of settings, and network faults.
# shellcheck source=cluster.sh
. "$(dirname "$0")/cluster.sh"

# create_cluster HOST_COUNT SLOTS_PER_HOST
create_cluster() {
    add_hosts "$1" "$2"
    add_network eth0 192.0.2.%d/24
}

# Open MPI's runtime uses eth0 and pincache uses eth1, so only pincache sees a fault on eth1.
create_cluster_with_two_networks() {
    create_cluster "$1" 1
    add_network eth1 198.51.100.%d/24
    export OMPI_MCA_btl_pincache_tcp_include=eth1
}

test_hosts_with_shared_memory() {
    create_cluster 3 2
    export TEST_BTL=self,vader,pincache OMPI_MCA_rcache_pincache_print_stats=1
    OMPI_MCA_btl_pincache_tcp_pin=1 assert_program_passes 6 collectives
    assert_output_matches '^pincache: host=h3 ' 2
    assert_no_output_matches ' hits=0 '
    assert_program_passes 6 windows --small
}

test_messages_across_hosts() {
    create_cluster 2 1
    assert_program_passes 2 messages every_size
}

test_messages_and_windows_over_two_links() {
    create_cluster 2 1
    add_network eth1 198.51.100.%d/24
    export OMPI_MCA_btl_pincache_tcp_include='*' # overrides btl_tcp_if_include
    assert_program_passes 2 messages every_size
    assert_program_passes 2 windows put_get_next_rank
    for device in eth0 eth1; do
        # shellcheck disable=SC2016 # awk expands these
        run_on_host h1 awk -v name="$device:" '$1 == name && $10 > 500000' /proc/net/dev | grep -q . ||
            fail_test "h1 has sent less than 500 KB on $device"
    done
}

test_windows_across_hosts() {
    create_cluster 3 1
    assert_program_passes 3 windows
    assert_program_passes 2 threads --small
}

# Open MPI 5.0's osc/rdma emulates put and get with sends, and 4.1 needs osc/pt2pt.
test_windows_of_another_component() {
    create_cluster 2 1
    OMPI_MCA_osc=^ucx,pincache \
        assert_program_passes 2 windows --small put_get_next_rank put_get_own_rank strided atomics
}

# At the first message to a peer, Open MPI removes the endpoints of the BTLs that it does not use.
# Collectives do not connect ranks 0 and 3, so their first message comes while a window exists.
test_windows_while_another_btl_carries_messages() {
    create_cluster 4 1
    TEST_BTL=self,tcp,pincache OMPI_MCA_btl_tcp_exclusivity=1000 TEST_SECONDS=60 \
        assert_program_passes 4 windows --small flush_and_requests put_get_next_rank
}

# Rank 0 reaches both other ranks, which have no address family in common.
test_window_with_an_unreachable_pair_is_declined() {
    create_cluster 3 1
    add_network eth1 fd00::%d/64
    # shellcheck disable=SC2016 # each rank's shell expands it
    OMPI_MCA_osc=^ucx OMPI_MCA_osc_base_verbose=10 TEST_BTL=self,tcp,pincache TEST_SECONDS=60 \
        run_job_without_warnings -n 3 sh -c 'case $OMPI_COMM_WORLD_RANK in
            1) export PINCACHE_TCP_INCLUDE=192.0.2.0/24 ;;
            2) export PINCACHE_TCP_INCLUDE=fd00::/64 ;;
            esac; exec "$0" allocated_window' "$program_directory/windows"
    assert_output_matches '^passed allocated_window'
    assert_output_matches 'osc:pincache: declining a window of 3 ranks' 3
}

# Each session listens on a new port, which the other host must learn.
test_sessions_across_hosts() {
    create_cluster 2 1
    TEST_SECONDS=60 run_job_without_warnings -n 2 "$program_directory/sessions"
    assert_output_matches '^(passed|this MPI has no sessions)' 2
}

test_settings_reach_other_hosts() {
    export OMPI_MCA_btl_pincache_tcp_pin=1 # otherwise the cache is not used
    create_cluster 2 1
    run_job -n 2 -x PINCACHE_PRINT_STATS=1 -x PINCACHE_MAX_ENTRIES=4 \
        "$program_directory/reuse" sixteen_buffers
    assert_output_matches '^pincache: host=h[12] .* evictions=[1-9]' 2
    OMPI_MCA_rcache_pincache_print_stats=1 OMPI_MCA_rcache_pincache_max_entries=4 \
        assert_program_passes 2 reuse sixteen_buffers
    assert_output_matches '^pincache: host=h[12] .* evictions=[1-9]' 2
    # As the manual states, mpirun does not forward a PINCACHE_ variable without -x.
    PINCACHE_PRINT_STATS=1 assert_program_passes 2 reuse sixteen_buffers
    assert_no_output_matches '^pincache'
}

test_interface_that_does_not_route() {
    export OMPI_MCA_btl_pincache_tcp_include='*' # overrides btl_tcp_if_include
    add_hosts 3 1
    add_unroutable_interface isolated0 10.0.0.%d/24
    add_network eth0 192.0.2.%d/24
    add_unroutable_interface isolated1 203.0.113.%d/24
    TEST_SECONDS=50 assert_program_passes 3 collectives --small
}

test_same_address_on_every_host() {
    export OMPI_MCA_btl_pincache_tcp_include='*' # overrides btl_tcp_if_include
    add_hosts 3 2
    add_unroutable_interface docker0 172.17.0.1/16%.0s
    add_network eth0 192.0.2.%d/24
    TEST_SECONDS=50 assert_program_passes 6 collectives --small
}

test_ipv6_only() {
    ! "$OMPI_INFO" --parsable | grep -x options:ipv6:no >/dev/null ||
        skip_test "the launcher of this Open MPI was built without IPv6"
    add_hosts 3 1
    if "${MPIRUN:-mpirun}" --version | grep -q ') 5\.'; then
        # Open MPI 5.0's mpirun crashes without an IPv4 address, even without pincache.
        add_network eth0 192.0.2.%d/24
        add_network eth1 fd00::%d/64
        export OMPI_MCA_btl_pincache_tcp_exclude=eth0
    else
        add_network eth0 fd00::%d/64
    fi
    assert_program_passes 3 collectives --small
}

# start_failing_job MPIRUN_ARGUMENT...: starts a job that must fail, in the background, and waits
# for its "fault at" line.
start_failing_job() {
    : >"$output_file"
    assert_job_fails "$@" &
    until grep -q '^fault at ' "$output_file"; do
        kill -0 $! 2>/dev/null || fail_test "the job ended before it printed 'fault at'"
        sleep 0.1
    done
}

# assert_listens_only_on ADDRESS SETTING=VALUE...
assert_listens_only_on() {
    local addresses
    start_failing_job -n 2 env "${@:2}" "$program_directory/faults" idle_partition
    run_on_host h1 ss -Hltnp | grep '"faults"' >"$work_directory/sockets"
    addresses=$(awk '{ sub(/:[0-9]+$/, "", $4); print $4 }' "$work_directory/sockets" | xargs)
    kill -9 "$(sed -E 's/.*pid=([0-9]+).*/\1/; q' "$work_directory/sockets")"
    wait $! || exit 1
    [[ $addresses = "$1" ]] || fail_test "with ${*:2}, rank 0 listens on $addresses, expected $1"
}

test_listens_only_on_chosen_interfaces() {
    create_cluster 2 1
    add_network eth1 198.51.100.%d/24
    assert_listens_only_on 198.51.100.1 PINCACHE_TCP_INCLUDE=eth1
    assert_listens_only_on 192.0.2.1 OMPI_MCA_btl_pincache_tcp_include=192.0.2.0/24
    assert_listens_only_on 198.51.100.1 PINCACHE_TCP_EXCLUDE=192.0.2.0/24,lo
    assert_listens_only_on 192.0.2.1 'PINCACHE_TCP_INCLUDE=eth*' PINCACHE_TCP_EXCLUDE=eth1
}

# pincache's own setting overrides the site's.
test_site_parameters_of_btl_tcp_apply() {
    create_cluster 2 1
    add_network eth1 198.51.100.%d/24
    assert_listens_only_on 198.51.100.1 OMPI_MCA_btl_tcp_if_include=eth1 \
        OMPI_MCA_btl_tcp_port_min_v4=52000 OMPI_MCA_btl_tcp_port_range_v4=50
    grep -q ':52000 ' "$work_directory/sockets" || fail_test "rank 0 does not listen on port 52000"
    assert_listens_only_on 192.0.2.1 OMPI_MCA_btl_tcp_if_include=eth1 PINCACHE_TCP_INCLUDE=eth0
}

# A range without a lowest port starts at 1024, as in btl/tcp.
test_site_parameters_for_each_ip_version_apply() {
    create_cluster 2 1
    add_network eth1 fd00::%d/64
    local site=('OMPI_MCA_btl_tcp_if_include=eth0,eth1' OMPI_MCA_btl_tcp_port_min_v6=53000
        OMPI_MCA_btl_tcp_port_range_v4=50)
    assert_listens_only_on 192.0.2.1 "${site[@]}" OMPI_MCA_btl_tcp_disable_family=6
    grep -q ':1024 ' "$work_directory/sockets" || fail_test "rank 0 does not listen on port 1024"
    assert_listens_only_on '[fd00::1]' "${site[@]}" OMPI_MCA_btl_tcp_disable_family=4
    grep -q ':53000 ' "$work_directory/sockets" || fail_test "rank 0 does not listen on port 53000"
    assert_listens_only_on '[fd00::1]' OMPI_MCA_btl_tcp_if_include=eth1 \
        OMPI_MCA_btl_tcp_port_min_v6=54000
    grep -q ':54000 ' "$work_directory/sockets" || fail_test "rank 0 does not listen on port 54000"
}

# Without a device, only the message about a value that is out of range shows that it is read.
test_site_parameters_of_openib_are_read() {
    create_cluster 2 1
    export OMPI_MCA_btl_openib_ib_service_level=99 OMPI_MCA_btl_openib_pkey=0x18001
    local long_list
    printf -v long_list 'mlx5_%d:1,' {1..300}
    export OMPI_MCA_btl_openib_if_include=$long_list OMPI_MCA_btl_openib_if_exclude=$long_list
    run_job -n 2 "$program_directory/reuse" one_buffer
    assert_output_matches 'ignoring the MCA parameter btl_openib_(ib_service_level|pkey): ' 4
    assert_output_matches 'ignoring the MCA parameter btl_openib_if_(include|exclude): ' 4
    run_job_without_warnings -n 2 -x PINCACHE_VERBS_SERVICE_LEVEL=1 \
        -x PINCACHE_VERBS_EXCLUDE=mlx4_0 \
        -x PINCACHE_VERBS_PARTITION_KEY=1 "$program_directory/reuse" one_buffer
}

# The firewall admits only the site's range, which has one port for each rank of a host.
test_port_range_that_suffices_for_btl_tcp() {
    create_cluster 2 2
    add_network eth1 198.51.100.%d/24
    drop_packets eth1 'tcp flags & (syn | ack) == syn tcp dport != 52000-52001'
    unset OMPI_MCA_btl_pincache_transport
    local job=(-n 4 env OMPI_MCA_btl_tcp_if_include=eth1 OMPI_MCA_btl_tcp_port_min_v4=52000
        OMPI_MCA_btl_tcp_port_range_v4=2 "$program_directory/collectives" --small)
    TEST_SECONDS=60 TEST_BTL=self,tcp,pincache run_job "${job[@]}"
    assert_output_matches '^passed '
    assert_output_matches 'btl_tcp_port_range_v4 or _v6 \(2\) has too few ports'
    assert_no_output_matches 'bind\(\) failed'
}

test_packet_loss() {
    create_cluster_with_two_networks 2
    drop_packets eth1 numgen random mod 100 '<' 2
    assert_program_passes 2 messages --small every_size noncontiguous flood
    assert_program_passes 2 windows --small put_get_next_rank atomics
    run_on_host h1 nft list ruleset >"$output_file"
    assert_output_matches 'counter packets [1-9]'
}

test_killed_rank() {
    create_cluster 3 1
    assert_job_fails -n 3 "$program_directory/faults" killed_rank
    assert_job_ended_within 10
}

assert_partition_ends_job() {
    create_cluster_with_two_networks 2
    start_failing_job -n 2 -x PINCACHE_TIMEOUT=3s "$program_directory/faults" "$1"
    drop_packets eth1
    wait $! || exit 1
    assert_job_ended_within 30 # the default timeout is 60 s
    assert_output_matches \
        'pincache warning: rank [01] on h[12], communicating with rank [01] on h[12]: '
}

test_partition_during_traffic() {
    assert_partition_ends_job busy_partition
}

test_partition_while_waiting() {
    assert_partition_ends_job idle_partition
}

test_partition_before_connecting() {
    create_cluster_with_two_networks 2
    drop_packets eth1
    TEST_SECONDS=40 assert_job_fails -n 2 -x PINCACHE_TIMEOUT=2s \
        "$program_directory/reuse" one_buffer
    assert_output_matches 'pincache warning: rank 0 on h1, communicating with rank 1 on h2: '
}

run_tests "$@"
