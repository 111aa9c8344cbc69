#!/bin/bash
# Runs the Check programs, examples and MPI jobs that need a verbs device, in one boot of the guest.
#
#   guest.sh          the quick ones, for `make check`
#   guest.sh --slow   timeouts, outages, MPI faults and an ordinary user's limit, for
#                     `make check-guests`
#   guest.sh --long   the transport's suite with more iterations, and the BTL's suite with other
#                     connection methods, receive queues and fake devices
[[ -n ${SOFTROCE_GUEST:-} ]] || SOFTROCE_SECONDS=3000 exec "$(dirname "$0")/../softroce" "$0" "$@"
has_failed=0

# run_test [NAME=VALUE]... COMMAND...: runs COMMAND, and sets has_failed if it fails.
run_test() {
    local start=$SECONDS
    if timeout 1800 env "$@"; then
        echo "ok $* ($((SECONDS - start)) s)"
    else
        echo "FAILED $*"
        has_failed=1
    fi
}

run_btl_suite() {
    run_test PINCACHE_TRANSPORT=verbs PINCACHE_VERBS_INCLUDE=rxe0 "$@" tests/btl/test_btl
}

if [[ ${1:-} == --long ]]; then
    run_test TEST_LONG=1 tests/verbs/test_transport
    run_btl_suite TEST_LONG=1 PINCACHE_VERBS_CONNECT=ud PINCACHE_VERBS_SHARED_QUEUE=off
    preload=LD_PRELOAD=$PWD/tests/verbs/.libs/libfake_device.so
    run_btl_suite "$preload" FAKE_DEVICE="infiniband no-extensions"
    # One of the tests of closing needs more receives than "small-limits" allows.
    for test_case in messages transfers threads; do
        run_btl_suite "$preload" FAKE_DEVICE="infiniband small-limits no-extensions" \
            CK_RUN_CASE=$test_case
    done
    # The "threads" case needs atomics, which iWARP lacks.
    for test_case in messages transfers connections processes; do
        run_btl_suite "$preload" FAKE_DEVICE=iwarp CK_RUN_CASE=$test_case
    done
elif [[ ${1:-} == --slow ]]; then
    # The "faults" case mostly waits for timeouts, so it runs concurrently with another.
    { run_test CK_RUN_CASE=faults tests/verbs/test_transport && exit $has_failed; } &
    run_test CK_RUN_CASE=outages tests/verbs/test_transport
    wait $! || has_failed=1
    run_test CK_RUN_CASE=invalid_input tests/verbs/test_transport
    # RLIMIT_MEMLOCK applies to root only without CAP_IPC_LOCK.
    run_btl_suite setpriv --bounding-set=-all prlimit --memlock=8388608
    [[ ! -e tests/verbs/stripe ]] || run_test "$(dirname "$0")/mpi.sh" --slow
else
    run_test tests/verbs/test_library
    for example in registrar datagram shared-queue client-server; do
        run_test tests/verbs/example-$example
    done
    run_btl_suite
    for test_case in traffic validation ports; do
        run_test CK_RUN_CASE=$test_case tests/verbs/test_transport
    done
    # The MPI tests share this boot, because two concurrent guests would compete for the CPUs.
    [[ ! -e tests/verbs/stripe ]] || run_test "$(dirname "$0")/mpi.sh"
fi
exit $has_failed
