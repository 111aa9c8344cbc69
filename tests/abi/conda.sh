#!/bin/bash
# conda.sh VERSION DIRECTORY: runs the quick MPI tests under conda-forge's Open MPI 4.1 or 5.0, which
# is CUDA-aware and has no internal headers. The installation and the build stay in DIRECTORY.
set -euo pipefail
version=${1:?usage: conda.sh VERSION DIRECTORY}
source_directory=$(realpath "$(dirname "$0")/../..")
mkdir -p "${2:?usage: conda.sh VERSION DIRECTORY}/build"
prefix=$(realpath "$2")/openmpi

if ! command -v micromamba >/dev/null; then
    echo "installing conda-forge's Open MPI $version needs micromamba, which is not on the PATH" >&2
    exit 1
fi
# A build whose name starts with "external" is an empty package. One test selects the PML of UCX.
if [[ ! -x $prefix/bin/mpirun ]]; then
    micromamba create --quiet --yes --always-copy --prefix "$prefix" \
        --override-channels --channel conda-forge "openmpi=$version.*=h*" ucx >/dev/null
    # Open MPI queries osc/ucx for every window, and that query crashes in a second Session, or if
    # threads create windows at the same time. Debian excludes it in this file too.
    echo 'osc = ^ucx' >>"$prefix/etc/openmpi-mca-params.conf"
fi

cd "$2/build"
unset MAKEFLAGS MAKELEVEL TEST_BUILD
[[ -f Makefile ]] || "$source_directory/configure" --quiet --with-openmpi="$prefix" \
    --enable-werror --enable-assertions --disable-manual CFLAGS=-O1 >/dev/null
# Twice as many jobs as cores, since several tests wait for timeouts.
make -s -j"$((2 * $(nproc)))" V=0 LIBTOOLFLAGS=--silent VERBOSE=1 check-mpi | sed '/^  [A-Z]\+  /d'

# The fake devices serve only Open MPI 5.0's accelerator framework.
[[ $version == 5.0 ]] || exit 0
"$source_directory/tests/mpi/launch" -n 2 tests/mpi/device
"$source_directory/tests/gpu/declarations.sh" ../cuda
make -s -j"$(nproc)" V=0 LIBTOOLFLAGS=--silent check-mpi-gpu | sed '/^  [A-Z]\+  /d'
