# shellcheck shell=bash disable=SC2154 # tests/mpi/common.sh sets the variables
# Helpers for the scripts in this directory, which source tests/mpi/common.sh or cluster.sh first.
window_programs=$TEST_BUILD/tests/windows
export TEST_BTL=${TEST_BTL:-self,vader,pincache}
# The variables for each rank of assert_cases_pass. The leak tests read mallinfo2(), which would
# count the blocks in glibc's thread caches as allocated.
job_environment=(GLIBC_TUNABLES=glibc.malloc.tcache_count=0)

# The usual `ulimit -l` of 8 MiB. Without CAP_IPC_LOCK it applies to root too.
limit_locked_memory=(prlimit --memlock=8388608 setpriv --bounding-set=-ipc_lock
    --inh-caps=-ipc_lock)

# create_hosts RANK_COUNT...: creates one host for each argument, and sets `rank_count` to the sum.
# In the emulated guest the hosts share the devices and differ only in name.
create_hosts() {
    local host_number=0 count
    if [[ -n ${SOFTROCE_GUEST:-} ]]; then
        export TEST_NETWORK=net0 OMPI_MCA_btl_pincache_transport=verbs \
            OMPI_MCA_btl_pincache_verbs_include=net0 OMPI_MCA_rcache_pincache_print_stats=1
    else
        add_hosts $# 1
        add_network eth0 192.0.2.%d/24
    fi
    export TEST_HOSTFILE=$work_directory/hostfile
    rank_count=0
    for count; do
        echo "h$((++host_number)) slots=$count"
        rank_count=$((rank_count + count))
    done >"$TEST_HOSTFILE"
}

# assert_cases_pass PROGRAM [CASE...]: runs a program of this directory on all ranks of the hosts.
assert_cases_pass() {
    run_job_without_warnings -n "$rank_count" "${limit_locked_memory[@]}" env "${job_environment[@]}" \
        TEST_SEED="${TEST_SEED:-1}" TEST_WINDOW_COUNT="${TEST_WINDOW_COUNT:-10}" \
        "$window_programs/$1" ${SOFTROCE_GUEST:+--small} "${@:2}"
    assert_output_matches '^passed '
    [[ -z ${SOFTROCE_GUEST:-} ]] ||
        assert_output_matches '^pincache: host=.*transport=verbs' "$rank_count"
}
