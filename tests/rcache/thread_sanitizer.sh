#!/bin/bash
# Builds a program with ThreadSanitizer against the uninstrumented library, and expects no report.
set -euo pipefail

source_directory=$(cd "$(dirname "$0")/../.." && pwd)
program=$(mktemp "$PWD/tests/rcache/instrumented.XXXXXX")
trap 'rm -f "$program"' EXIT

for inline_flag in -UPINCACHE_NO_INLINE -DPINCACHE_NO_INLINE; do
    gcc -std=gnu23 -O1 -g -pthread -fsanitize=thread -Wno-tsan -D_GNU_SOURCE "$inline_flag" \
        -I"$source_directory/include" -o "$program" \
        "$source_directory/tests/rcache/instrumented_program.c" -L.libs -lpincache
    LD_LIBRARY_PATH=$PWD/.libs TSAN_OPTIONS=halt_on_error=1 timeout 120 "$program"
done
