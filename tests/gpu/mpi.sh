#!/bin/bash
# Runs a CUDA-aware Open MPI on the fake driver, over tcp. With --verbs, it runs in the guest.
if [[ ${1:-} == --verbs ]]; then
    [[ -n ${SOFTROCE_GUEST:-} ]] || exec "$(dirname "$0")/../softroce" env MPIRUN="$MPIRUN" "$0" "$@"
    shift
    # shellcheck source-path=SCRIPTDIR/../mpi source=common.sh
    . "$(dirname "$0")/../mpi/common.sh"
else
    # shellcheck source-path=SCRIPTDIR/../mpi source=cluster.sh
    . "$(dirname "$0")/../mpi/cluster.sh"
fi

# assert_buffers_pass DRIVER_DIRECTORY [MPIRUN_OPTION...]; TEST_CASES selects the program's cases.
assert_buffers_pass() {
    # shellcheck disable=SC2086 # it is a list of words
    run_job_without_warnings -n 2 --mca opal_cuda_support 1 -x PINCACHE_PRINT_STATS=1 \
        -x LD_LIBRARY_PATH="$TEST_BUILD/tests/gpu/$1" "${@:2}" "$TEST_BUILD/tests/gpu/mpi_buffers" \
        ${TEST_CASES:-}
    assert_output_matches '^passed '
}

define_tcp_tests() {
    test_one_host() {
        assert_buffers_pass .libs
    }

    test_two_hosts() {
        add_hosts 2 1
        add_network eth0 192.0.2.%d/24
        assert_buffers_pass .libs
        grep '^driver calls' "$output_file" | sort
        assert_buffers_pass old/.libs -x PINCACHE_TCP_PIN=on
    }
}

# assert_verbs_passes ADAPTER_METHODS DRIVER_DIRECTORY [MPIRUN_OPTION...]; see fake_adapter.c. The
# hosts differ only in name.
assert_verbs_passes() {
    printf 'h%d slots=1\n' 1 2 >"$work_directory/hostfile"
    TEST_HOSTFILE=$work_directory/hostfile TEST_NETWORK=net0 assert_buffers_pass "$2" \
        -x PINCACHE_TRANSPORT=verbs -x PINCACHE_VERBS_INCLUDE=rxe0 -x FAKE_ADAPTER="$1" \
        -x LD_PRELOAD="$TEST_BUILD/tests/gpu/.libs/fake_adapter.so" "${@:3}"
}

define_verbs_tests() {
    test_dmabuf_needs_no_copy() {
        assert_verbs_passes dmabuf .libs -x TEST_ZERO_COPY=1 -x FAKE_CUDA=unordered
        grep '^driver calls' "$output_file" | sort
        assert_counters 'hits > 0 && invalidations > 0'
    }

    test_old_driver_uses_peer_memory() {
        TEST_CASES=messages assert_verbs_passes dmabuf,peermem old/.libs -x TEST_ZERO_COPY=1
    }

    test_memory_that_cannot_be_registered_is_copied() {
        TEST_CASES='messages put_and_get' assert_verbs_passes dmabuf,peermem .libs -x FAKE_CUDA=no-rdma
        (($(sum_counter uncached_no_rdma) > 0)) || fail_test "uncached_no_rdma is 0"
    }
}

if [[ -n ${SOFTROCE_GUEST:-} ]]; then
    define_verbs_tests
else
    define_tcp_tests
fi
run_tests "$@"
