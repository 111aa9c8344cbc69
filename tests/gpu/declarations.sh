#!/bin/bash
# declarations.sh DIRECTORY: compares our declarations of CUDA's driver API, which the fake driver
# implements, with conda-forge's cuda.h. That package stays in DIRECTORY.
set -euo pipefail
source_directory=$(realpath "$(dirname "$0")/../..")
prefix=$(realpath -m "${1:?usage: declarations.sh DIRECTORY}")
include_directory=$prefix/targets/x86_64-linux/include

[[ -e $include_directory/cuda.h ]] || micromamba create --quiet --yes --prefix "$prefix" --no-deps \
    --override-channels --channel conda-forge cuda-cudart-dev_linux-64
gcc -std=gnu23 -fsyntax-only -Wall -Werror -Wno-enum-int-mismatch -I"$source_directory" \
    -isystem "$include_directory" -include cuda.h "$source_directory/tests/gpu/declarations.c"
echo "the declarations agree with $(grep '^#define CUDA_VERSION' "$include_directory/cuda.h")"
