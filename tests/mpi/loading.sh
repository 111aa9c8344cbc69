#!/bin/bash
# How Open MPI finds the components, lists them and sets their parameters.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

export PINCACHE_TCP_PIN=1 # the cache's counters show that a parameter has taken effect
component_directory=$TEST_BUILD/openmpi/.libs

run_short_job() {
    run_job -n 2 "$program_directory/reuse" sixteen_buffers
}

run_ompi_info() {
    OMPI_MCA_mca_base_component_path=$component_directory:SYSTEM_DEFAULT \
        "$script_directory/../loopback" "${OMPI_INFO:-ompi_info}" --parsable --level 9 "$@" \
        >"$output_file" 2>&1 || fail_test "ompi_info failed"
}

test_ompi_info_lists_parameters_and_variables() {
    run_ompi_info --param rcache pincache
    assert_output_matches '^mca:rcache:pincache:param:rcache_pincache_max_entries:value:unlimited$'
    assert_output_matches '^mca:rcache:pincache:param:rcache_pincache_leave_pinned:help:.*pinned'
    assert_output_matches '^mca:rcache:pincache:pvar:rcache_pincache_hits:class:counter$'
    run_ompi_info --param btl pincache
    assert_output_matches '^mca:btl:pincache:param:btl_pincache_transport:value:auto$'
    assert_output_matches '^mca:btl:pincache:param:btl_pincache_rcache:value:pincache$'
    assert_output_matches '^mca:btl:pincache:param:btl_pincache_eager_limit:'
}

test_components_export_only_their_documented_symbols() {
    local type
    for type in btl osc rcache; do
        nm -D --defined-only "$component_directory/mca_${type}_pincache.so" |
            grep -v ' mca_btl_pincache_get_transport$' >"$output_file"
        assert_output_matches . 1
        assert_output_matches " mca_${type}_pincache_component$"
    done
}

test_parameter_overrides_environment_variable() {
    export PINCACHE_PRINT_STATS=' Yes ' PINCACHE_MAX_ENTRIES=4
    OMPI_MCA_rcache_pincache_max_entries=-1 run_short_job
    assert_counters 'evictions == 0 && hits > 0'
    OMPI_MCA_rcache_pincache_max_entries='' run_short_job
    assert_counters 'evictions > 0'
    OMPI_MCA_rcache_pincache_print_stats=OFF run_short_job
    assert_no_output_matches '^pincache'
}

test_parameter_from_a_file() {
    printf 'rcache_pincache_print_stats = on\nrcache_pincache_max_bytes = 512 KiB\n' \
        >"$work_directory/conf"
    OMPI_MCA_mca_base_param_files=$work_directory/conf run_short_job
    assert_counters 'evictions > 0'
}

test_invalid_and_misspelt_parameters_are_reported() {
    OMPI_MCA_rcache_pincache_max_bytes=lots OMPI_MCA_rcache_pincache_max_entrys=4 \
        OMPI_MCA_btl_pincache_print_stats=1 OMPI_MCA_btl_pincache_eager_limit=1g run_short_job
    assert_output_matches 'warning: .*rcache_pincache_max_bytes: .*lots' 1
    assert_output_matches 'warning: .*rcache_pincache_max_entrys: .*(MAX_ENTRIES|max_entries)' 1
    assert_output_matches \
        'warning: .*btl_pincache_print_stats: its name is rcache_pincache_print_stats' 1
    assert_output_matches 'warning: btl_pincache_eager_limit is 1073741824' 1
}

test_unknown_rcache_is_reported() {
    OMPI_MCA_btl_pincache_rcache=nosuch assert_job_fails -n 2 "$program_directory/reuse" one_buffer
    assert_output_matches 'warning: .*btl_pincache_rcache is "nosuch"'
}

exclude_rdma_ports() {
    export PINCACHE_VERBS_EXCLUDE='*'
}

test_btl_is_unused_without_rdma_unless_selected() {
    exclude_rdma_ports
    export PINCACHE_PRINT_STATS=1 TEST_BTL=^vader,sm,ofi,uct,openib
    run_short_job
    assert_no_output_matches pincache
    PINCACHE_TRANSPORT=tcp run_short_job
    assert_counters 'hits > 0'
}

test_peer_without_the_btl_is_reached_by_another_btl() {
    exclude_rdma_ports
    # shellcheck disable=SC2016 # each rank's shell expands it
    TEST_BTL=^vader,sm,ofi,uct,openib PINCACHE_PRINT_STATS=1 run_job_without_warnings -n 3 sh -c \
        '[ "$OMPI_COMM_WORLD_RANK" = 2 ] || export PINCACHE_TRANSPORT=tcp; exec "$0"' \
        "$program_directory/collectives"
    assert_output_matches '^pincache: host=.* hits=[1-9]' 2
}

test_rank_without_the_btl_publishes_that() {
    exclude_rdma_ports
    # One application context, because a second one crashes Open MPI 5.0.7's mpirun.
    # shellcheck disable=SC2016 # each rank's shell expands it
    TEST_BTL=^vader,sm,ofi,uct,openib run_job_without_warnings -n 2 sh -c \
        '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || export PINCACHE_TRANSPORT=tcp; exec "$0" "$@"' \
        "$program_directory/btl_vtable" unavailable_peer
    assert_output_matches '^passed unavailable_peer'
}

test_named_transport_that_cannot_start_ends_the_job() {
    exclude_rdma_ports
    OMPI_MCA_btl_pincache_transport=verbs TEST_BTL=self,tcp,pincache \
        assert_job_fails -n 2 "$program_directory/reuse" one_buffer
    assert_output_matches 'warning: the BTL cannot start: .*(verbs|RDMA)'
}

test_other_openmpi_version_is_rejected() {
    TEST_BTL=^vader,sm,ofi,uct,openib PINCACHE_TRANSPORT=tcp run_job -n 2 \
        env LD_PRELOAD="$program_directory/.libs/fake_version.so" \
        "$program_directory/reuse" one_buffer
    assert_output_matches \
        'warning: mca_btl_pincache was built for Open MPI [45]\.[01], so Open MPI 3\.1\.6' 2
    assert_output_matches 'warning: mca_rcache_pincache was built for' 2
    assert_output_matches 'warning: mca_osc_pincache was built for' 2
}

# Open MPI initializes every BTL, whichever PML it then selects.
test_job_under_another_pml_starts_nothing() {
    export PINCACHE_TRANSPORT=tcp
    run_job_without_warnings -n 2 env OMPI_MCA_pml=^ucx,cm "$program_directory/footprint"
    assert_output_matches '^threads=[1-9] userfaultfds=[01] patched=1$' 2
    export OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any UCX_TLS=self,posix
    run_job_without_warnings -n 2 env OMPI_MCA_pml=ucx OMPI_MCA_osc=^ucx \
        "$program_directory/footprint"
    assert_output_matches '^threads=0 userfaultfds=0 patched=0$' 2
}

run_tests "$@"
