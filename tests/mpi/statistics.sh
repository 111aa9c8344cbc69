#!/bin/bash
# What the statistics of an MPI job say about its traffic, and what remains of a job that aborts.
# shellcheck source=cluster.sh
. "$(dirname "$0")/cluster.sh"
require_commands python3

stats_file=$work_directory/stats.jsonl
export OMPI_MCA_rcache_pincache_stats_file=$stats_file

# assert_records COUNT CONDITION: the file has COUNT records, and the Python expression CONDITION
# holds for each, with the record's keys as variables. Removes the file.
assert_records() {
    python3 - "$stats_file" "$@" <<'PYTHON' || fail_test "expected $1 records with $2: $(<"$stats_file")"
import json, sys
records = [json.loads(line) for line in open(sys.argv[1])]
sys.exit(len(records) != int(sys.argv[2]) or not all(eval(f"({sys.argv[3]})", r) for r in records))
PYTHON
    rm "$stats_file"
}

test_small_messages_are_counted() {
    OMPI_MCA_btl_pincache_timeout=90 assert_program_passes 3 routes
    assert_records 3 'peers == 2 and sends >= 2 and send_bytes >= 8 and puts + gets + misses == 0
        and job_size == 3 and program.endswith("routes") and not snapshot
        and settings["PINCACHE_TIMEOUT"] == "90s" and outranked_peers == fallback_peers == 0'
}

test_long_messages_are_counted_with_their_caller() {
    PINCACHE_TCP_PIN=on PINCACHE_MISS_PROFILE=on assert_program_passes 2 reuse sixteen_buffers
    assert_records 2 'gets > 0 and get_bytes * 2 == hit_bytes + miss_bytes and saved_ns > 0
        and copy_fallbacks == 0 and miss_sources[0]["reason"] == "first_use"
        and "reuse+0x" in miss_sources[0]["location"] and miss_sources[0]["function"]'
}

test_buffers_that_cannot_be_pinned_are_counted() {
    PINCACHE_TCP_PIN=on run_job -n 2 setpriv --bounding-set=-ipc_lock prlimit --memlock=0 \
        "$program_directory/reuse" sixteen_buffers
    assert_records 2 'copy_fallbacks == misses > 0 and copy_fallback_bytes == miss_bytes'
}

# Shared memory outranks pincache too, but only peers on other hosts count.
test_outranking_btl_is_named() {
    add_hosts 2 2
    add_network eth0 192.0.2.%d/24
    export TEST_BTL=self,vader,tcp,pincache
    OMPI_MCA_btl_tcp_exclusivity=1000 assert_program_passes 4 routes
    assert_output_matches '^route .->. other$' 12
    assert_records 4 'outranked_peers == 2 and outranked_by == "tcp" and "btl/tcp outranks" in note
        and sends == 0'
    assert_program_passes 4 routes
    assert_records 4 'outranked_peers == 0 and peers == 2 and "outranks" not in note'
}

test_aborted_job_leaves_snapshots() {
    PINCACHE_STATS_INTERVAL=10ms assert_job_fails -n 2 "$program_directory/routes" routes \
        abort_after_snapshots
    assert_records 2 'snapshot and sends > 0'
}

run_tests "$@"
