#!/bin/bash
# Checks that a program that uses pincache runs under valgrind and AddressSanitizer.
. "$(dirname "$0")/common.sh"

if check_prerequisite valgrind valgrind --version; then
    # No monitor works under valgrind, so nothing is cached.
    run_step valgrind -q --error-exitcode=1 "$run_scenarios" -m none \
        'munmap/*' 'mmap-over/libc' 'dontneed/libc' 'malloc-realloc/*' \
        'fork-child-acquires/libc'
fi

asan=$(gcc -print-file-name=libasan.so)
if check_prerequisite "gcc's libasan" test -f "$asan"; then
    run_step env "LD_PRELOAD=$asan" ASAN_OPTIONS=quarantine_size_mb=0 "$run_scenarios"
fi
