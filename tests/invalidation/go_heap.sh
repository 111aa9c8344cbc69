#!/bin/bash
# Runs go_heap.go, whose runtime discards pages without libc, with and without userfaultfd.
. "$(dirname "$0")/common.sh"

check_prerequisite "Go (golang-go)" go version || exit 0
source_directory=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d "$PWD/tests/invalidation/go_heap.XXXXXX")
program=$work_directory/go_heap

# assert_counts MIN_HIT_PERCENT COMMAND...: checks the hits of COMMAND, and that none is stale.
# shellcheck disable=SC2317 # run_step calls it
assert_counts() {
    local stale_count hit_count acquire_count
    read -r stale_count hit_count acquire_count < <("${@:2}") || return 1
    echo "$stale_count stale acquires and $hit_count hits in $acquire_count acquires"
    ((stale_count == 0 && 100 * hit_count >= $1 * acquire_count))
}

# shellcheck disable=SC2317
assert_stale_with_hooks_alone() {
    ! assert_counts 0 env PINCACHE_USE_KERNEL_CACHE=off "$program"
}

run_step env GOCACHE="$work_directory/cache" GOPATH="$work_directory/modules" CGO_ENABLED=1 \
    CGO_CFLAGS="-O2 -I$source_directory/include -I$PWD/include" \
    CGO_LDFLAGS="-L$PWD/.libs -Wl,-rpath,$PWD/.libs -lpincache" \
    go build -o "$program" "$source_directory/tests/invalidation/go_heap.go"
if ((exit_status == 0)); then
    run_step assert_stale_with_hooks_alone
    run_step assert_counts 90 "$program"
    run_step assert_counts 0 "$seccomp_exec" userfaultfd "$program"
fi
rm -rf "$work_directory"
