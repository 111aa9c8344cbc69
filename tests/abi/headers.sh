#!/bin/bash
# headers.sh DIRECTORY: compares openmpi/abi with the headers of Open MPI 4.1 in Debian 12 and of
# 5.0 in Debian 13, each plain and CUDA-aware. It unpacks the packages in DIRECTORY, where they stay
# for the next run, and needs no root.
set -euo pipefail
script_directory=$(realpath "$(dirname "$0")")
mkdir -p "${1:?usage: headers.sh DIRECTORY}"
cd "$1"

# unpack_headers SUITE: the source archive supplies the headers that Debian's package omits.
unpack_headers() (
    [[ ! -e $1/complete ]] || exit 0
    rm -rf "$1"
    mkdir -p "$1"/{lists/partial,cache,source}
    cd "$1"
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed 1q)
    printf "%s $mirror $1 main\n" deb deb-src >sources.list
    apt=(apt-get -qq -o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o APT::Sandbox::User=root
        -o Dir::State::status=/dev/null -o Acquire::Languages=none -o Acquire::Retries=3)
    "${apt[@]}" update
    "${apt[@]}" download libopenmpi-dev libpmix-dev
    "${apt[@]}" source --download-only openmpi >/dev/null
    for package in ./*.deb; do
        dpkg-deb --extract "$package" .
    done
    rm -f ./*.asc
    tar -x -f openmpi_*.orig.tar.* -C source --strip-components=1 --wildcards '*/opal/*.h'
    rm -rf lists cache ./*.deb openmpi_*
    touch complete
)

# compare_headers SUITE HAS_CUDA: HAS_CUDA is 0 or 1, and replaces the two results of Open MPI's
# configure that select its CUDA-aware structs.
compare_headers() {
    local libraries=("$PWD/$1"/usr/lib/*-linux-gnu*) configuration=$PWD/$1/cuda$2
    local includes=${libraries[0]}/openmpi/include

    mkdir -p "$configuration"
    sed -E "s/^(#define OPAL_CUDA(_GDR)?_SUPPORT) .*/\1 $2/" "$includes/openmpi/opal_config.h" \
        >"$configuration/opal_config.h"
    (($(grep -cE "^#define OPAL_CUDA(_GDR)?_SUPPORT $2" "$configuration/opal_config.h") == 2))
    printf '%s, CUDA support %d: ' "$1" "$2"
    # -include, because a header next to the original opal_config.h would find that one first.
    REAL_CPPFLAGS="-include $configuration/opal_config.h" "$script_directory/compare_headers.py" \
        -I"$includes" -I"$includes/openmpi" -I"${libraries[0]}/pmix2/include" -I"$PWD/$1/source"
}

for suite in bookworm trixie; do
    unpack_headers $suite
    compare_headers $suite 0
    compare_headers $suite 1
done
