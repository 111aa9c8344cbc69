#!/bin/bash
# Times the verbs transport in the guest, so all times are those of an emulated device.
#
#   bench.sh mpi [ROW...]   MPI over pincache, with LEAVE_PINNED on and off, and over UCX
#   bench.sh cost           doorbells and instructions per message
#
# Run it in the build directory. UCX_MPI is the prefix of an Open MPI 5 with UCX, such as one made by
# `micromamba create -p DIR -c conda-forge openmpi=5 ucx`. RUNS is the number of jobs for each
# variant, and VARIANTS selects among pincache, unpinned and ucx.
set -euo pipefail
script_directory=$(realpath "$(dirname "$0")")
ucx_program=tests/verbs/mpi-bench-ucx

if [[ -z ${SOFTROCE_GUEST:-} ]]; then
    sed -n '0,/^model name\s*: /s//Soft-RoCE under QEMU software emulation, on /p' /proc/cpuinfo
    if [[ $1 == mpi && -x ${UCX_MPI:-}/bin/mpicc ]]; then
        OMPI_CC=cc "$UCX_MPI/bin/mpicc" -O2 -o $ucx_program "$script_directory/../bench/mpi.c"
    elif [[ $1 == mpi ]]; then
        echo "no comparison with UCX: set UCX_MPI to the prefix of an Open MPI 5 that has it"
        UCX_MPI=
    fi
    SOFTROCE_SECONDS=3000 exec "$script_directory/../softroce" env UCX_MPI="${UCX_MPI:-}" \
        RUNS="${RUNS:-3}" VARIANTS="${VARIANTS:-pincache unpinned ${UCX_MPI:+ucx}}" "$0" "$@"
fi
export PINCACHE_TRANSPORT=verbs PINCACHE_VERBS_INCLUDE=rxe0

# set_rank_arguments COMMAND...: sets `ranks` to mpirun's arguments for two ranks, one on each core.
set_rank_arguments() {
    ranks=(-n 1 taskset -c 0 "$@" : -n 1 taskset -c 1 "$@")
}

run_over_pincache() {
    set_rank_arguments tests/bench/mpi-bench "$@"
    OMPI_MCA_mpi_yield_when_idle=0 "$script_directory/../mpi/launch" "${ranks[@]}"
}

run_over_unpinned() {
    PINCACHE_LEAVE_PINNED=off run_over_pincache "$@"
}

run_over_ucx() {
    set_rank_arguments $ucx_program "$@"
    UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rxe0:1 UCX_IB_GID_INDEX=1 \
        timeout 600 "$UCX_MPI/bin/mpirun" --oversubscribe --bind-to none \
        --mca mpi_yield_when_idle 0 --mca pml ucx --mca pml_ucx_tls any \
        --mca pml_ucx_devices any --mca btl self --mca osc ucx "${ranks[@]}"
}

# format_times VARIANT ROW: prints the median, minimum and maximum of the times for ROW.
format_times() {
    awk -v row="$2" '$1 == row { print $2 }' "/run/$1" | sort -g |
        awk '{ times[NR] = $1 }
            END { printf "%.1f (%.1f-%.1f)", times[int((NR + 1) / 2)], times[1], times[NR] }'
}

time_mpi() {
    local rows=("$@") run variant row line
    (($#)) || rows=(latency:8 latency:4096 latency:200000 stream:8 stream:4096 stream:1048576)
    for ((run = 0; run < RUNS; run++)); do
        for variant in $VARIANTS; do
            "run_over_$variant" "${rows[@]}" "${rows[@]}" "${rows[@]}" >>"/run/$variant"
        done
    done
    echo "Microseconds for one operation: median (minimum-maximum). Columns: $VARIANTS"
    for row in "${rows[@]}"; do
        line="| $row |"
        for variant in $VARIANTS; do
            line+=" $(format_times "$variant" "$row") |"
        done
        [[ $VARIANTS != *ucx* ]] ||
            line+=$(echo "$(format_times ucx "$row") $(format_times pincache "$row")" |
                awk '{ printf " %.2fx |", $1 / $3 }')
        echo "$line"
    done
}

count_costs() {
    LD_PRELOAD=$PWD/tests/verbs/.libs/libfake_device.so tests/verbs/bench_instructions
    command -v valgrind >/dev/null || { echo "no instruction counts without valgrind" && return; }
    PINCACHE_TIMEOUT=1h valgrind -q --tool=callgrind \
        --callgrind-out-file=tests/verbs/callgrind.out tests/verbs/bench_instructions
    callgrind_annotate --inclusive=yes --threshold=100 --auto=no tests/verbs/callgrind.out |
        awk 'match($0, /measure_[a-z_0-9]+/) && !seen[step = substr($0, RSTART + 8, RLENGTH - 8)]++ {
            gsub(",", "", $1); printf "%s: %.0f instructions\n", step, $1 / 1024 }'
}

case $1 in
mpi) time_mpi "${@:2}" ;;
cost) count_costs ;;
*) exit 2 ;;
esac
