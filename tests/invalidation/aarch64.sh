#!/bin/bash
# Cross-builds the cache and checks its hooks under qemu-user, which has no userfaultfd.
. "$(dirname "$0")/common.sh"

target=aarch64-linux-gnu
compiler=(clang-22 --target="$target")
check_prerequisite clang-22 clang-22 --version &&
    check_prerequisite "$target-ld" "$target-ld" --version &&
    check_prerequisite qemu-user qemu-aarch64 --version || exit 0

source_directory=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d "$PWD/tests/invalidation/aarch64.XXXXXX")

# shellcheck disable=SC2317 # run_step calls it
cross_build() (
    set -e
    cd "$work_directory"
    # The native build's flags do not apply, and libpincache depends on no other library.
    unset MAKEFLAGS CPPFLAGS LDFLAGS
    "$source_directory/configure" -q --host="$target" CC="${compiler[*]}" \
        CFLAGS="-O2 -Werror" --enable-cache-only PKG_CONFIG_LIBDIR=/nonexistent
    make -s -j2 V=0 tests/cache_adapters/pincache.la >/dev/null
    "${compiler[@]}" -std=gnu23 -D_GNU_SOURCE -I"$source_directory" -I"$source_directory/include" \
        -o run_scenarios \
        -DADAPTER_DIRECTORY="\"$work_directory/tests/cache_adapters/.libs\"" -DPLUGIN='""' \
        "$source_directory/tests/cache_adapters/caches.c" \
        "$source_directory"/tests/support/{clock,syscall_paths}.c \
        "$source_directory"/tests/invalidation/{run_scenarios,oracle,device_counting,scenario*}.c
)

run_step cross_build
if ((exit_status == 0)); then
    emulated_command=(qemu-aarch64 -L "/usr/$target" "$work_directory/run_scenarios")
    run_step "${emulated_command[@]}" -p -q
    run_step env "$hooks_only" "${emulated_command[@]}" -m hooks '*/libc' '*/syscall'
fi
rm -rf "$work_directory"
