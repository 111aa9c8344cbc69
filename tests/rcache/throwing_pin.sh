#!/bin/bash
# Builds and runs throwing_pin.cc. The build itself has no C++ compiler.
set -euo pipefail

if ! command -v g++ >/dev/null; then
    echo "skipped: needs g++"
    exit 77
fi

source_directory=$(cd "$(dirname "$0")/../.." && pwd)
program=$(mktemp "$PWD/tests/rcache/throwing_pin.XXXXXX")
trap 'rm -f "$program"' EXIT

g++ -I"$source_directory/include" -o "$program" "$source_directory/tests/rcache/throwing_pin.cc" \
    -L.libs -lpincache
LD_LIBRARY_PATH=$PWD/.libs timeout 60 "$program"
