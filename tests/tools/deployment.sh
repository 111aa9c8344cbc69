#!/bin/bash
# Follows docs/deployment.md, by running its commands on two simulated hosts under Slurm.
# Run it in a configured build directory, as root.
if [[ $(id -u) != 0 ]]; then
    echo "skipped: slurmd must run as root"
    exit 77
fi
# The daemons end with the first process of this PID namespace.
[[ $$ == 1 ]] || exec unshare --pid --fork --kill-child --mount-proc --uts "$0" "$@"
# shellcheck source-path=SCRIPTDIR/../mpi source=cluster.sh
. "$(dirname "$0")/../mpi/cluster.sh"

page=$script_directory/../../docs/deployment.md

# print_blocks SECTION LANGUAGE: prints the code blocks of that section of the page.
print_blocks() {
    awk -v heading="## $1" -v fence="\`\`\`$2" '
        /^```$/ { in_block = 0 }
        in_block { print; found = 1; next }
        /^## / { in_section = $0 == heading }
        in_section && $0 == fence { in_block = 1 }
        END { exit !found }' "$page"
}

# run_section SECTION: runs its commands in the source tree, and stops at the first that fails.
run_section() {
    local commands
    commands=$(print_blocks "$1" sh) || fail_test "$page has no commands under \"$1\""
    timeout 600 bash -e -c "$commands" >"$output_file" 2>&1 </dev/null ||
        fail_test "a command under \"$1\" failed"
    echo "ran \"$1\" (at $SECONDS s)"
}

# wait_until COMMAND...
wait_until() {
    local deadline=$((SECONDS + 60))
    until "$@" >"$output_file" 2>&1; do
        ((SECONDS < deadline)) || fail_test "timeout waiting for: $*"
        sleep 0.2
    done
}

are_nodes_idle() {
    [[ $(sinfo --noheader --format='%D %t') == '2 idle' ]]
}

is_queue_empty() {
    [[ -z $(squeue --noheader) ]]
}

write_slurm_config() {
    cat <<END
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket=/run/munge/socket
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
TmpFS=/run/slurm/%n
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
NodeName=h[1-2]
PartitionName=all Nodes=ALL Default=YES
END
    print_blocks 'Raise the locked-memory limit' ini
}

start_slurm() {
    local host
    hostname head
    echo '192.0.2.254 head' >>"$work_directory/hosts"
    chmod 755 /run
    mkdir -p /run/munge /run/slurm/h{1,2}
    export SLURM_CONF=/run/slurm/slurm.conf
    write_slurm_config >"$SLURM_CONF" || fail_test "$page has no line for slurm.conf"
    mungekey --keyfile=/run/munge/key
    munged --key-file=/run/munge/key --socket=/run/munge/socket --pid-file=/run/munge/pid \
        --seed-file=/run/munge/seed --log-file=/run/munge/log || fail_test "munged did not start"
    slurmctld -D >/run/slurm/head.log 2>&1 &
    for host in "${hosts[@]}"; do
        # shellcheck disable=SC2016 # the inner shell expands it
        run_on_host "$host" unshare --uts sh -c 'hostname "$0" && exec slurmd -D' "$host" \
            >"/run/slurm/$host.log" 2>&1 &
    done
    wait_until are_nodes_idle
}

# The page's first block names these directories. Open MPI's own is replaced by a copy.
create_site() {
    export prefix=$work_directory/prefix statistics_directory=$work_directory/statistics
    export config_directory=/etc/openmpi
    cp -r "$config_directory" "$work_directory/config"
    mount --bind "$work_directory/config" "$config_directory"
    make -s -C "$TEST_BUILD" distdir distdir="$work_directory/source" >"$output_file" 2>&1 ||
        fail_test "make distdir failed"
    cd "$work_directory/source" || exit
    mpicc -x c -o program - <<'END' || fail_test "cannot compile the program"
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **)
{
    static int data[1 << 18];
    MPI_Init(nullptr, nullptr);
    for (int i = 0; i < 10 || argc > 1; i++)
        MPI_Bcast(data, 1 << 18, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    puts("finished");
}
END
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
    export USER=root OMPI_MCA_oob_tcp_if_include=eth0 OMPI_MCA_btl_tcp_if_include=eth0
}

# assert_pincache_is_unused [VARIABLE=VALUE...]
assert_pincache_is_unused() {
    env PINCACHE_PRINT_STATS=on "$@" timeout 120 srun -N 2 --mpi=pmix ./program \
        >"$output_file" 2>&1 || fail_test "a job without pincache failed"
    assert_output_matches '^finished' 2
    assert_no_output_matches '^pincache: '
}

has_two_snapshots() {
    [[ $(cat "$statistics_directory"/*.jsonl | grep -c '"snapshot":true') == 2 ]]
}

assert_cancelled_job_is_reported() {
    rm "$statistics_directory"/*.jsonl
    srun -N 2 --mpi=pmix --job-name=endless ./program endless >/dev/null 2>&1 &
    wait_until has_two_snapshots
    scancel --name=endless
    wait_until is_queue_empty
    pincache-report "$statistics_directory"/*.jsonl >"$output_file" 2>&1 || fail_test "no report"
    assert_output_matches '^  Ranks +2 on 2 hosts, .*; 2 killed or still running'
}

print_site_parameters() {
    grep '^[^#]' "$config_directory/openmpi-mca-params.conf"
}

test_deployment_page() {
    local node_limit original_parameters
    require_commands munged slurmctld slurmd srun
    add_hosts 2 1
    add_network eth0 192.0.2.%d/24
    node_limit=$(ulimit -l)
    start_slurm
    ulimit -S -l 64 # as on a login node
    create_site
    original_parameters=$(print_site_parameters)

    CFLAGS=-O0 run_section Install
    PATH=$prefix/bin:$PATH
    assert_pincache_is_unused

    run_section 'Raise the locked-memory limit'
    assert_output_matches "^h[12]: $node_limit$" 2

    run_section Verify
    assert_output_matches '^PASSED: 0 faults in 2 ranks on 2 hosts' 2
    assert_output_matches '^ +0  h1 +1  h2 +tcp ' 2
    assert_no_output_matches '^Warning'

    run_section Enable
    run_section Monitor
    assert_output_matches '^Job [0-9]+.*: program by root'
    assert_output_matches '^  Transports +tcp in 2 ranks: peers 2, .* \(10\.. MiB\)'
    assert_cancelled_job_is_reported
    assert_pincache_is_unused PINCACHE_ENABLE=off

    run_section 'Roll back'
    assert_pincache_is_unused PINCACHE_ENABLE=on OMPI_MCA_btl=^openib
    print_site_parameters >"$output_file"
    assert_no_output_matches '^pml = ob1'

    run_section Uninstall
    [[ $(print_site_parameters) == "$original_parameters" ]] ||
        fail_test "the site's parameters are not restored: $(print_site_parameters)"
    assert_pincache_is_unused
    find "$prefix" ! -type d >"$output_file"
    assert_no_output_matches .
}

run_tests "$@"
