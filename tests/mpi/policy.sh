#!/bin/bash
# A site's controls: PINCACHE_ENABLE, PINCACHE_FALLBACK and the precedence of parameter files.
# tests/verbs/mpi.sh has the cases that need a working RDMA port.
# shellcheck source=cluster.sh
. "$(dirname "$0")/cluster.sh"

routes=$program_directory/routes
all_btls=^ofi,uct,openib

# Two hosts with two ranks each. verbs has no usable port, whether or not the machine has one.
create_cluster() {
    add_hosts 2 2
    add_network eth0 192.0.2.%d/24
    export OMPI_MCA_btl_pincache_transport=auto OMPI_MCA_btl_pincache_verbs_exclude='*'
}

# write_user_parameters LINE...: makes the lines the user's default parameter file.
write_user_parameters() {
    export HOME=$work_directory/home
    mkdir -p "$HOME/.openmpi"
    printf '%s\n' "$@" >"$HOME/.openmpi/mca-params.conf"
}

test_disabled_components_start_nothing() {
    export TEST_BTL=$all_btls OMPI_MCA_osc_base_verbose=10 PINCACHE_PRINT_STATS=on
    write_user_parameters 'btl_pincache_enable = off' 'btl_pincache_transport = verbs'
    run_job -n 2 "$program_directory/footprint"
    assert_output_matches '^threads=0 userfaultfds=0 patched=0$' 2
    assert_no_output_matches '^pincache|osc:pincache: creating'

    PINCACHE_ENABLE=on PINCACHE_TRANSPORT=tcp run_job -n 2 "$program_directory/footprint"
    assert_output_matches '^pincache: host=' 2
    assert_output_matches 'osc:pincache: creating' 2
}

test_one_disabled_host_uses_another_btl() {
    create_cluster
    # shellcheck disable=SC2016 # each rank's shell expands it
    OMPI_MCA_btl_pincache_transport=tcp TEST_BTL=$all_btls run_job_without_warnings -n 3 sh -c \
        '[ "$OMPI_COMM_WORLD_RANK" != 2 ] || export PINCACHE_ENABLE=off; exec "$0"' "$routes"
    assert_output_matches '^route [01]->2 other$' 2
    assert_output_matches '^route 2->[01] none$' 2
}

test_disabled_btl_explains_an_unreachable_host() {
    create_cluster
    TEST_BTL=self,vader,pincache assert_job_fails -n 3 -x PINCACHE_ENABLE=off "$routes" \
        send_to_last_rank
    assert_output_matches 'warning: PINCACHE_ENABLE .* is off.* add tcp' 1
}

test_variable_overrides_a_file_but_not_a_parameter() {
    export PINCACHE_TCP_PIN=on PINCACHE_PRINT_STATS=on PINCACHE_LEAVE_PINNED=off
    write_user_parameters 'rcache_pincache_leave_pinned = on'
    assert_program_passes 2 reuse sixteen_buffers
    assert_counters 'hits == 0 && misses > 0'

    write_user_parameters 'rcache_pincache_leave_pinned = off'
    OMPI_MCA_rcache_pincache_leave_pinned=on assert_program_passes 2 reuse sixteen_buffers
    assert_counters 'hits > 0'

    write_user_parameters 'mpi_leave_pinned = 0' 'rcache_pincache_max_entries = 4'
    PINCACHE_LEAVE_PINNED=on PINCACHE_MAX_ENTRIES=lots \
        run_job -n 2 "$program_directory/reuse" sixteen_buffers
    assert_counters 'evictions > 0'
}

test_fallback_warns_once_per_host() {
    local btl_list expected_route
    create_cluster
    for btl_list in self,vader,pincache $all_btls; do
        TEST_BTL=$btl_list run_job -n 4 -x PINCACHE_FALLBACK=warn "$routes"
        assert_output_matches 'pincache warning' 2
        assert_output_matches 'warning: verbs does not connect h1 to h2: on h1, .*RDMA' 1
        assert_output_matches 'warning: verbs does not connect h2 to h1: on h2, .*RDMA' 1
        [[ $btl_list == "$all_btls" ]] && expected_route=none || expected_route=tcp
        assert_output_matches "^route ([01]->[23]|[23]->[01]) $expected_route\$" 8
    done
    TEST_BTL=self,vader,pincache run_job_without_warnings -n 4 -x PINCACHE_FALLBACK=allow "$routes"
    assert_output_matches '^route (0->1|1->0|2->3|3->2) other$' 4
}

test_fallback_abort_applies_only_across_hosts() {
    create_cluster
    export TEST_BTL=$all_btls OMPI_MCA_btl_pincache_fallback=abort
    assert_program_passes 2 routes
    assert_job_fails -n 3 "$routes" send_to_last_rank
    assert_output_matches 'warning: verbs does not connect h. to h.: .*PINCACHE_FALLBACK is abort'
    OMPI_MCA_btl_pincache_transport=tcp assert_program_passes 3 routes
}

run_tests "$@"
