#!/bin/bash
# Cross-compiles libpincache and fiber_migration.c for arm64, and runs the test under qemu-user.
set -euo pipefail

host=aarch64-linux-gnu
compiler=(clang-22 --target="$host")
for command in clang-22 "$host-ld" qemu-aarch64; do
    if ! command -v "$command" >/dev/null; then
        echo "skipped: needs $command"
        exit 77
    fi
done

source_directory=$(cd "$(dirname "$0")/../.." && pwd)
build_directory=$(mktemp -d "$PWD/tests/rcache/aarch64.XXXXXX")
trap 'rm -rf "$build_directory"' EXIT
cd "$build_directory"

# The native build's flags do not apply. Only libpincache is built, and it needs no other package.
unset MAKEFLAGS CPPFLAGS LDFLAGS
"$source_directory/configure" -q --host="$host" CC="${compiler[*]}" CFLAGS="-O2 -Werror" \
    --enable-cache-only PKG_CONFIG_LIBDIR=/nonexistent
make -s -j2 V=0 libpincache.la >/dev/null
"${compiler[@]}" -std=gnu23 -O2 -pthread -I"$source_directory/include" -o fiber_migration \
    "$source_directory/tests/rcache/fiber_migration.c" -L.libs -lpincache
# qemu-user has no userfaultfd, and the page with its signal trampoline looks like generated code.
export PINCACHE_USE_KERNEL_CACHE=off
qemu-aarch64 -L "/usr/$host" -E LD_LIBRARY_PATH="$PWD/.libs" ./fiber_migration
