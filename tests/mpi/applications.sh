#!/bin/bash
# Real applications, whose results over pincache must equal those over Open MPI's tcp BTL.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=mpi4py.sh
. "$script_directory/mpi4py.sh"

export TEST_SECONDS=1500 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PINCACHE_TCP_PIN=1

# The final positions and velocities of all atoms must be bitwise identical.
test_lammps() {
    local btl
    require_commands lmp
    for btl in tcp pincache; do
        PINCACHE_PRINT_STATS=1 TEST_BTL=self,$btl run_job_without_warnings -n 4 \
            lmp -log none -in "$script_directory/melt.lammps" -var result "$work_directory/$btl"
        grep '^Loop time' "$output_file"
    done
    assert_counters 'hits > 0'
    (($(wc -l <"$work_directory/tcp") > 55296)) ||
        fail_test "LAMMPS wrote fewer than the expected 55296 atoms"
    cmp "$work_directory/tcp" "$work_directory/pincache" ||
        fail_test "LAMMPS's results differ between btl/tcp and pincache"
}

test_mpi4py() {
    fetch_mpi4py
    TEST_SECONDS=600 assert_mpi4py_passes 3 "${MPI4PY_FILES:-test_*}"
}

run_tests "$@"
