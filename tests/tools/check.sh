#!/bin/bash
# Tests pincache-check on simulated hosts, with and without faults.
# shellcheck source-path=SCRIPTDIR/../mpi source=cluster.sh
. "$(dirname "$0")/../mpi/cluster.sh"

tool=$TEST_BUILD/tools/check/pincache-check

# create_cluster HOST_COUNT SLOTS_PER_HOST
create_cluster() {
    add_hosts "$1" "$2"
    add_network eth0 192.0.2.%d/24
}

# assert_fault_is_detected FAULT [OPTION...]: see inject_fault.c.
assert_fault_is_detected() {
    assert_job_fails -n 2 -x TEST_FAULT="$1" \
        -x LD_PRELOAD="$TEST_BUILD/tests/tools/.libs/inject_fault.so" "$tool" "${@:2}"
    assert_output_matches '^  Remedy: '
    assert_no_output_matches '^PASSED'
}

test_uneven_hosts_pass() {
    create_cluster 3 2
    # shellcheck disable=SC2016 # each rank's shell expands it
    TEST_BTL=self,vader,pincache run_job_without_warnings -n 5 \
        sh -c 'exec "$0" --json >>"$1"' "$tool" "$work_directory/report.json"
    assert_output_matches '^\[[1-8]/8\] ' 8
    python3 - "$work_directory/report.json" <<'END' || fail_test "$(<"$work_directory/report.json")"
import json, sys
report = json.load(open(sys.argv[1]))
assert (report["passed"], report["ranks"], report["hosts"]) == (True, 5, 3)
pairs = [(pair["rank"], pair["peer_rank"], pair["transport"]) for pair in report["pairs"]]
assert pairs == [(0, 2, "tcp"), (2, 4, "tcp"), (4, 1, "tcp"), (1, 3, "tcp"), (3, 0, "tcp")]
assert all(pair["latency_us"] > 0 and pair["bandwidth_mib_per_s"] > 0 for pair in report["pairs"])
assert min(report["pins"], report["hits"], report["invalidations"]) >= 5 * 12
assert {finding["kind"] for finding in report["findings"]} <= {"slow_pair"}
END
}

test_slow_pair_is_an_outlier() {
    create_cluster 3 1
    run_job -n 3 -x TEST_FAULT=slow -x LD_PRELOAD="$TEST_BUILD/tests/tools/.libs/inject_fault.so" \
        "$tool"
    assert_output_matches '^ +1  h2 +2  h3 +tcp .* OUTLIER:.* bandwidth'
    assert_output_matches '^Warning: rank 1 on h2: .* to rank 2 on h3, where .* are typical'
    assert_output_matches '^PASSED: 0 faults in 3 ranks on 3 hosts'
}

test_wrong_data_is_detected_by_each_step() {
    create_cluster 2 1
    assert_fault_is_detected data
    assert_output_matches '^FAULT: rank 1 on h2: a message of 65537 bytes from rank 0 on h1 .* 65536'
    assert_output_matches '^FAULT: rank 1 on h2: .* wrong after .* replaced the pages'
    assert_output_matches '^FAULT: rank 0 on h1: a put of 1000 bytes by rank 1 on h2 was wrong'
    assert_output_matches '^FAULT: rank 0 on h1: MPI_Accumulate .* expected 496'
    assert_output_matches '^FAILED: 4 faults'
    assert_fault_is_detected overrun
    assert_output_matches '^FAULT: rank 1 on h2: a message of 100 bytes .* outside its buffer'
}

# The fault is not pincache's, so the job that the remedy describes must find it too.
test_remedy_for_wrong_data_can_be_followed() {
    local btl_list
    create_cluster 2 1
    assert_fault_is_detected overrun
    btl_list=$(sed -n 's/^  Remedy: .* OMPI_MCA_btl=\([a-z,]*\).*/\1/p' "$output_file")
    [[ -n $btl_list ]] || fail_test "the remedy names no btl list"
    TEST_BTL=$btl_list assert_fault_is_detected overrun
    assert_output_matches '^FAULT: rank 1 on h2: a message of 100 bytes .* outside its buffer'
    assert_output_matches "pincache's BTL is not running" 2
}

test_hang_and_mpi_error_name_the_pair() {
    create_cluster 2 1
    assert_fault_is_detected error
    assert_output_matches 'rank 1 on h2 got the error "MPI_ERR_TRUNCATE.* with rank 0 on h1'
    assert_fault_is_detected hang --timeout 10
    assert_output_matches 'rank . on h. waited 10 s for rank . on h. in the step "verifying messages'
}

test_host_without_pincache_is_a_fault() {
    create_cluster 2 1
    # shellcheck disable=SC2016 # each rank's shell expands it
    TEST_BTL=self,tcp,pincache assert_job_fails -n 2 sh -c \
        '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export PINCACHE_ENABLE=off; exec "$0"' "$tool"
    assert_output_matches "^FAULT: rank 1 on h2: pincache's BTL is not running"
    assert_output_matches '^FAILED: 1 fault '
}

test_job_that_uses_only_shared_memory_is_a_fault() {
    TEST_BTL=self,vader,pincache assert_job_fails -n 2 "$tool"
    assert_output_matches '^FAULT: no pair used pincache'
}

test_rank_that_caches_nothing_gets_a_warning() {
    run_job -n 2 -x PINCACHE_TCP_PIN=off "$tool"
    assert_output_matches '^Warning: rank . on .*: no cached registration was invalidated' 2
}

test_usage_errors() {
    "$tool" --help >"$output_file" || fail_test "--help failed"
    assert_output_matches --json
    "$tool" --timeout=1x 2>"$output_file"
    (($? == 2)) || fail_test "expected status 2"
    assert_output_matches '--timeout is "1x", but must be'
    assert_job_fails -n 1 "$tool"
    assert_output_matches 'the job has 1 rank, but needs at least 2'
}

run_tests "$@"
