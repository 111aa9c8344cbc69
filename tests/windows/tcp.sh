#!/bin/bash
# shellcheck source-path=SCRIPTDIR/../mpi
# MPI windows over the tcp transport and shared memory, on hosts with unequal rank counts.
# shellcheck source=../mpi/cluster.sh
. "$(dirname "$0")/../mpi/cluster.sh"
# shellcheck source=helpers.sh
. "$(dirname "$0")/helpers.sh"

test_operations() {
    create_hosts 2 1 1
    assert_cases_pass operations
}

test_epochs() {
    create_hosts 2 1
    assert_cases_pass epochs
}

test_dynamic() {
    create_hosts 2 1
    assert_cases_pass dynamic
}

test_memory() {
    create_hosts 2 1
    assert_cases_pass memory
}

test_model() {
    create_hosts 2 1 1
    assert_cases_pass model
}

test_one_host() {
    create_hosts 2
    assert_cases_pass memory one_host_uses_shared_memory
}

# assert_windows_created COUNT: pincache's component has logged that many creations, over all ranks.
assert_windows_created() {
    assert_output_matches 'osc:pincache: creating a window' "$1"
}

# The case creates three windows on each rank.
test_selected_by_default() {
    export OMPI_MCA_osc_base_verbose=10
    create_hosts 2 1
    assert_cases_pass operations uneven_hosts
    assert_windows_created 9
    create_hosts 2
    assert_cases_pass operations uneven_hosts
    assert_windows_created 6
}

# Debian excludes osc/pt2pt, which Open MPI 4.1 needs over btl/tcp.
test_declines_without_the_btl() {
    create_hosts 1 1
    OMPI_MCA_osc=^ucx OMPI_MCA_osc_base_verbose=10 TEST_BTL=self,tcp \
        assert_cases_pass operations uneven_hosts
    assert_windows_created 0
}

test_declines_if_one_rank_lacks_pincache() {
    local setting
    export OMPI_MCA_btl_base_verbose=10
    create_hosts 1 1 1
    for setting in mca_base_component_path=SYSTEM_DEFAULT osc=^ucx,pincache btl=self,tcp; do
        # shellcheck disable=SC2016 # each rank's shell expands these
        OMPI_MCA_osc=^ucx OMPI_MCA_osc_base_verbose=10 TEST_BTL=^ofi,uct,openib run_job -n 3 \
            sh -c '[ "$OMPI_COMM_WORLD_RANK" != 2 ] || export "$0"; exec "$@"' \
            "OMPI_MCA_$setting" "$window_programs/operations" uneven_hosts
        assert_output_matches '^passed '
        assert_windows_created 0
        # On Open MPI 5.0 a failed lookup ends by a timeout, so each of the two others makes one.
        [[ $setting == osc=* ]] || assert_output_matches 'btl:pincache: rank 2 has no modex entry' 2
    done
}

test_spawned_processes_and_sessions() {
    export OMPI_MCA_osc_base_verbose=10
    create_hosts 2 1
    run_job_without_warnings -n 2 "$window_programs/startup" spawn
    assert_windows_created 3
    run_job_without_warnings -n 3 "$window_programs/startup" sessions
    grep -q '^this MPI has no sessions' "$output_file" || assert_windows_created 6
}

run_tests "$@"
