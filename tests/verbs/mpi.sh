#!/bin/bash
# Tests MPI over the verbs transport, in the guest. --slow and --long select other sets of tests.
[[ -n ${SOFTROCE_GUEST:-} ]] || SOFTROCE_SECONDS=3000 exec "$(dirname "$0")/../softroce" "$0" "$@"
# shellcheck source=../mpi/common.sh
. "$(dirname "$0")/../mpi/common.sh"
export PINCACHE_TRANSPORT=verbs PINCACHE_PRINT_STATS=1 PINCACHE_VERBS_INCLUDE=rxe0 TEST_SECONDS=1200

# assert_passes_on_fake_device MODES RANK_COUNT PROGRAM [ARG...]; fake_device.h lists the MODES.
assert_passes_on_fake_device() {
    run_job_without_warnings -n "$2" -x FAKE_DEVICE="$1" \
        -x LD_PRELOAD="$TEST_BUILD/tests/verbs/.libs/libfake_device.so" \
        "$program_directory/$3" "${@:4}"
    assert_output_matches '^passed '
}

# run_job_on_two_hosts COMMAND [MPIRUN_OPTION...]: runs `routes` with PINCACHE_TRANSPORT=auto. The
# rank on h2 first runs the shell command COMMAND. The hosts differ only in name.
run_job_on_two_hosts() {
    printf 'h%d slots=1\n' 1 2 >"$work_directory/hostfile"
    TEST_HOSTFILE=$work_directory/hostfile TEST_NETWORK=net0 run_job -n 2 \
        -x PINCACHE_TRANSPORT=auto -x PINCACHE_PRINT_STATS -x PINCACHE_VERBS_INCLUDE "${@:2}" \
        sh -c "[ \$OMPI_COMM_WORLD_RANK = 0 ] || $1; exec $program_directory/routes"
}

# RLIMIT_MEMLOCK applies to root only without CAP_IPC_LOCK.
with_limit=(setpriv --bounding-set=-ipc_lock prlimit)

define_quick_tests() {
    test_netpipe_integrity() {
        assert_netpipe_passes 1048576 -n 3
    }

    test_replaced_buffers_over_ud_and_per_peer_queues() {
        PINCACHE_VERBS_CONNECT=ud PINCACHE_VERBS_SHARED_QUEUE=off \
            assert_program_passes 2 reuse freed remapped
        assert_counters 'invalidations >= 4 * 39 && uncached == 0'
    }

    test_message_is_truncated_to_the_receive_buffer() {
        assert_program_passes 2 messages truncation
    }

    # The limit is the usual one of an ordinary user.
    test_messages_are_striped_across_two_ports() {
        echo 4 >/proc/sys/vm/nr_hugepages
        PINCACHE_VERBS_INCLUDE='' RDMAV_FORK_SAFE=1 run_job -n 2 "${with_limit[@]}" \
            --memlock=8388608 "$program_directory/../verbs/stripe"
        assert_output_matches '^passed ' 4
        assert_output_matches 'uncached_limit='
    }

    # The pools take most of the limit, so no large message can be registered.
    test_messages_under_low_memlock_limit() {
        run_job -n 2 "${with_limit[@]}" --memlock=1500000 "$program_directory/messages" \
            --small every_size flood
        assert_output_matches '^passed flood'
        assert_output_matches 'uncached_limit='
    }

    # Under the first limit, slabs of 2 MiB would not fit. Under the second, no pool fits.
    test_only_a_module_that_starts_has_statistics() {
        PINCACHE_PAGE_SIZE=2M run_job_without_warnings -n 1 "${with_limit[@]}" --memlock=8388608 \
            "$program_directory/routes"
        assert_output_matches '^pincache: host=.* transport=verbs .* pool_bytes=' 1
        OMPI_MCA_btl_base_verbose=10 run_job -n 1 "${with_limit[@]}" --memlock=65536 \
            env PINCACHE_TRANSPORT=auto "$program_directory/routes"
        assert_output_matches 'not using verbs: .*ulimit -l' 1
        assert_output_matches '^pincache: host=.* transport=tcp' 1
        assert_no_output_matches transport=verbs
    }

    # h2's port is on another subnet than h1's.
    test_fallback_to_tcp_names_both_ports() {
        run_job_on_two_hosts 'export PINCACHE_VERBS_INCLUDE=rxe1'
        assert_output_matches '^route .->. tcp$' 2
        assert_output_matches \
            'warning: verbs does not connect h1 to h2: rxe0:1 .* on h2 \(it has rxe1:1 ' 1
        assert_output_matches 'pincache warning' 2
        assert_output_matches 'transport=tcp' 2
    }

    test_only_the_host_with_an_unusable_port_warns() {
        ip link set net1 down
        trap 'ip link set net1 up' EXIT
        run_job_on_two_hosts 'export PINCACHE_VERBS_INCLUDE=rxe1'
        assert_output_matches 'warning: verbs .*: on h2, .*rxe1:1: it is not active' 1
        assert_output_matches 'pincache warning' 1
    }

    test_host_without_pincache_is_named() {
        TEST_BTL=self,tcp,pincache run_job_on_two_hosts 'export OMPI_MCA_btl=self,tcp'
        assert_output_matches '^route 0->1 other$' 1
        assert_output_matches 'warning: verbs .*: h2 has not loaded mca_btl_pincache' 1
    }
}

define_slow_tests() {
    test_200_kb_ping_pong_hits() {
        assert_program_passes 2 reuse one_large_buffer
        assert_counters 'hits * 100 > (hits + misses) * 99'
    }

    test_windows() {
        PINCACHE_VERBS_INCLUDE='' assert_program_passes 2 windows --small
    }

    # With --enable-recovery mpirun keeps the other ranks running, so pincache must end them.
    test_killed_rank_is_reported() {
        "$script_directory/launch" -n 2 --enable-recovery "$program_directory/faults" \
            killed_rank >"$output_file" 2>&1
        (($? != 124)) || fail_test "the job timed out"
        assert_output_matches 'guest \(rxe0:1\) lost peer .* on guest'
    }

    test_port_down_ends_job() {
        {
            until grep -q '^fault at ' "$output_file"; do sleep 0.2; done
            ip link set net1 down
        } &
        PINCACHE_VERBS_INCLUDE=rxe1 PINCACHE_TIMEOUT=6s \
            assert_job_fails -n 2 "$program_directory/faults" busy_partition
        wait
        ip link set net1 up
        # Soft-RoCE may fail a busy connection's request before it reports the port event.
        assert_output_matches \
            '\(rxe1:1\) lost peer .*: (the port rxe1:1 has been down|.* not reachable again within)'
    }
}

define_long_tests() {
    test_netpipe_integrity() {
        assert_netpipe_passes 4194304 -n 5
    }

    test_hpcc() {
        assert_hpcc_passes 1
        assert_output_matches '^pincache: host=.* transport=verbs' 4
    }

    test_hpcc_on_two_ports_over_ud() {
        PINCACHE_VERBS_INCLUDE='' PINCACHE_VERBS_CONNECT=ud assert_hpcc_passes 2
    }

    test_messages_on_two_ports() {
        PINCACHE_VERBS_INCLUDE='' assert_program_passes 2 messages --small
    }

    test_collectives() {
        assert_program_passes 5 collectives --small
    }

    test_threads() {
        assert_program_passes 2 threads --small
    }

    test_windows_of_three_ranks_and_of_one() {
        assert_program_passes 3 windows --small
        assert_program_passes 1 windows --small
    }

    test_spawn_connect_and_disconnect() {
        assert_program_passes 2 spawn --small
        assert_program_passes 2 spawn --small accept
    }

    test_staggered_start_and_exit() {
        assert_program_passes 4 messages --small staggered
    }

    test_coexists_with_shared_memory_btl() {
        TEST_BTL=self,vader,pincache assert_program_passes 2 messages --small
    }

    test_verbs_has_priority_over_btl_tcp() {
        TEST_BTL=self,tcp,pincache run_job_without_warnings -n 2 env PINCACHE_TRANSPORT=auto \
            "$program_directory/reuse" one_buffer
        assert_output_matches 'transport=verbs .* hits=[1-9]' 2
    }

    test_messages_by_put() {
        OMPI_MCA_btl_pincache_flags=send,put assert_program_passes 2 messages --small
    }

    test_messages_above_max_msg_sz() {
        assert_program_passes 2 messages every_size
        assert_passes_on_fake_device "infiniband small-limits" 2 messages --small
    }

    test_iwarp() {
        assert_passes_on_fake_device iwarp 3 messages --small
    }

    test_no_hits_with_leave_pinned_off() {
        PINCACHE_LEAVE_PINNED=off assert_program_passes 2 reuse one_large_buffer
        assert_counters 'hits == 0 && misses > 0'
    }

    test_grdma_cache_is_usable() {
        OMPI_MCA_btl_pincache_rcache=grdma assert_program_passes 2 reuse sixteen_buffers freed
    }

    test_low_memlock_limit_on_receiver_only() {
        run_job -n 1 "$program_directory/messages" --small every_size : \
            -n 1 "${with_limit[@]}" --memlock=1500000 "$program_directory/messages" \
            --small every_size
        assert_output_matches '^passed every_size'
    }

    test_default_memlock_limit_of_8_mib() {
        PINCACHE_VERBS_INCLUDE='' run_job -n 3 "${with_limit[@]}" --memlock=8388608 \
            "$program_directory/messages"
        assert_output_matches '^passed flood'
    }

    test_error_names_memlock_limit() {
        assert_job_fails -n 2 "${with_limit[@]}" --memlock=65536 "$program_directory/collectives" \
            --small
        assert_output_matches 'cannot start: .*ulimit -l'
        local set_limit="exec ${with_limit[*]} --memlock=65536 $program_directory/routes" btl_list
        for btl_list in self,pincache ^openib,ofi,uct; do
            TEST_BTL=$btl_list run_job_on_two_hosts "$set_limit"
            assert_output_matches 'warning: verbs does not connect h2 to h1: on h2, .*ulimit -l' 1
        done
    }
}

case ${1:-} in
--slow) define_slow_tests && shift ;;
--long) define_long_tests && shift ;;
*) define_quick_tests ;;
esac
run_tests "$@"
