#!/bin/bash
# Runs these tests in the guest, with huge pages. Its kernel lacks PROCMAP_QUERY and guard regions.
. "$(dirname "$0")/common.sh"

if [ "${1:-}" != --inside ]; then
    export SOFTROCE_SECONDS=1800
    run_step "$(dirname "$0")/../softroce" bash "$0" --inside "$@"
    exit 0
fi

uname -r
echo 16 >/proc/sys/vm/nr_hugepages
# The guest's io_uring takes up to a second to unpin, and emulation is too slow for the large cases.
export CK_EXCLUDE_TAGS="prompt-unpin large"
run_step "$run_scenarios" -p '*huge*'
run_step tests/invalidation/test_memory_usage
if [ "${2:-}" = --long ]; then
    run_step "$run_scenarios" -p
    run_step "$run_scenarios"
    run_step "$run_scenarios" -c mca -q
    run_step env "$hooks_only" "$run_scenarios" -m hooks -q
    run_step "$seccomp_exec" writable-code "$run_scenarios" -m userfaultfd -q
    run_step tests/invalidation/test_transparency
    run_step tests/invalidation/soak 20
else
    # Omit the syscall path: the kernel sees the same calls as with the libc path.
    run_step "$run_scenarios" '*/libc' '*/inline'
    run_step env CK_RUN_CASE=calls tests/invalidation/test_transparency
fi
