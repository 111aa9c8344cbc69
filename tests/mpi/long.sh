#!/bin/bash
# Jobs that need several minutes or several GiB of memory.
# shellcheck source=cluster.sh
. "$(dirname "$0")/cluster.sh"
# shellcheck source=mpi4py.sh
. "$script_directory/mpi4py.sh"

export TEST_SECONDS=1200

test_message_over_4_gib() {
    assert_program_passes 2 messages over_4_gib
}

test_64_ranks_on_8_hosts() {
    add_hosts 8 8
    add_network eth0 192.0.2.%d/24
    OMPI_MCA_rcache_pincache_print_stats=1 assert_program_passes 64 collectives --small all_pairs \
        data_movement
    assert_output_matches '^pincache: host=h[1-8] ' 64
}

test_hpcc_across_hosts() {
    require_commands hpcc
    add_hosts 2 2
    add_network eth0 192.0.2.%d/24
    TEST_BTL=self,vader,pincache assert_hpcc_passes 32 -x OPENBLAS_NUM_THREADS
}

test_mpi4py_windows_across_hosts() {
    add_hosts 3 1
    add_network eth0 192.0.2.%d/24
    assert_mpi4py_passes 3 'test_rma*'
}

run_tests "$@"
