#!/bin/bash
# Third-party MPI benchmarks, with problem sizes that run in seconds.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

test_hpcc() {
    require_commands hpcc
    PINCACHE_PRINT_STATS=1 assert_hpcc_passes 4
    assert_output_matches '^pincache: host=' 4
}

test_netpipe_integrity() {
    require_commands NPopenmpi
    assert_netpipe_passes 4194304
}

run_tests "$@"
