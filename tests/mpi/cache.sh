#!/bin/bash
# Checks the cache's statistics after MPI jobs. The programs themselves verify the payload.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

export PINCACHE_PRINT_STATS=1 PINCACHE_TCP_PIN=1

test_reused_buffers_hit() {
    local case_name
    for case_name in one_buffer one_large_buffer; do
        assert_program_passes 2 reuse $case_name
        assert_output_matches '^pincache: host=.* rank=[01] .*transport=' 2
        assert_output_matches ' monitor=hooks ' 2
        assert_no_output_matches checked_hits
        assert_counters 'hits * 100 > (hits + misses) * 99'
    done
}

test_statistics_name_the_setting_if_tcp_does_not_pin() {
    unset PINCACHE_TCP_PIN
    assert_program_passes 2 reuse sixteen_buffers
    assert_counters 'hits + misses == 0'
    assert_output_matches 'Nothing was registered.*PINCACHE_TCP_PIN' 2
}

test_no_hits_if_leave_pinned_is_off() {
    local setting
    for setting in PINCACHE_LEAVE_PINNED OMPI_MCA_rcache_pincache_leave_pinned \
        OMPI_MCA_mpi_leave_pinned; do
        run_job_without_warnings -n 2 env $setting=0 "$program_directory/reuse" one_buffer
        assert_counters 'hits == 0 && misses >= 600'
    done
}

test_pipeline_setting_leaves_regions_pinned() {
    OMPI_MCA_mpi_leave_pinned_pipeline=1 assert_program_passes 2 reuse one_buffer
    assert_counters 'hits > 99 * misses'
}

test_limit_evicts() {
    assert_program_passes 2 reuse sixteen_buffers
    assert_counters 'evictions == 0 && hits > misses'
    PINCACHE_MAX_ENTRIES=4 assert_program_passes 2 reuse sixteen_buffers
    assert_counters 'evictions >= 2 * (48 - 4)'
}

test_replaced_buffers_are_never_stale() {
    local case_name
    for case_name in freed remapped; do
        assert_program_passes 2 reuse $case_name
        assert_counters 'invalidations >= 2 * 39 && uncached == 0'
    done
}

test_replaced_buffers_without_openmpi_hooks() {
    OMPI_MCA_memory=^patcher assert_program_passes 2 reuse freed remapped
    assert_counters 'invalidations >= 4 * 39 && uncached == 0'
}

# RLIMIT_MEMLOCK applies to root only without CAP_IPC_LOCK.
test_small_locked_memory_limit() {
    local drop_capability=() limit
    ((EUID != 0)) || drop_capability=(setpriv --bounding-set=-ipc_lock)
    for limit in 8388608 262144 0; do
        run_job -n 2 "${drop_capability[@]}" prlimit --memlock=$limit \
            "$program_directory/messages" every_size
        assert_output_matches '^passed every_size'
    done
    assert_counters 'uncached > 0'
    assert_output_matches 'uncached_(limit|denied)='
}

test_grdma_can_replace_the_cache() {
    OMPI_MCA_btl_pincache_rcache=grdma assert_program_passes 2 reuse one_buffer sixteen_buffers \
        freed
    assert_no_output_matches '^pincache: '
}

test_mpi_t_variables() {
    assert_program_passes 2 variables
}

run_tests "$@"
