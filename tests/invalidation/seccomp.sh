#!/bin/bash
# Runs the scenarios, and checks the statistics line, while seccomp denies a monitor or membarrier.
. "$(dirname "$0")/common.sh"

# assert_monitor_is DENIED_FEATURES EXPECTED: checks that the statistics line has monitor=EXPECTED.
# shellcheck disable=SC2317 # run_step calls it
assert_monitor_is() {
    local output
    output=$(PINCACHE_PRINT_STATS=1 "$seccomp_exec" "$1" "$run_scenarios" munmap/libc 2>&1)
    grep -E "^pincache:.* monitor=$2( |\$)" <<<"$output" || { echo "$output" && false; }
}

# shellcheck disable=SC2317
assert_one_warning() {
    local output
    output=$("$seccomp_exec" userfaultfd,writable-code "$run_scenarios" -m none \
        munmap-repeated/libc 2>&1)
    echo "$output"
    [ "$(grep -c '^pincache warning:' <<<"$output")" = 1 ]
}

check_prerequisite "seccomp filters" "$seccomp_exec" membarrier true || exit 0
run_step "$seccomp_exec" userfaultfd "$run_scenarios" -m none 2>/dev/null
run_step "$seccomp_exec" writable-code "$run_scenarios" -m userfaultfd
run_step "$seccomp_exec" userfaultfd,writable-code "$run_scenarios" -m none -q 2>/dev/null
run_step "$seccomp_exec" membarrier "$run_scenarios"
run_step "$seccomp_exec" membarrier tests/invalidation/soak 2
run_step env "$hooks_only" "$run_scenarios" -m hooks
run_step env "$hooks_only" "$seccomp_exec" procmap-query "$run_scenarios" -m hooks '*/libc'
run_step env PINCACHE_USE_HOOKS=off "$run_scenarios" -m userfaultfd -q

run_step assert_monitor_is membarrier 'hooks\+userfaultfd'
run_step assert_monitor_is userfaultfd hooks
run_step assert_monitor_is writable-code userfaultfd
run_step assert_monitor_is userfaultfd,writable-code none
run_step assert_one_warning
