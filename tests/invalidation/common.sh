# Functions that this directory's scripts share. The scripts run in the build directory.
# shellcheck shell=bash
set -uo pipefail
export run_scenarios=tests/invalidation/run_scenarios
export seccomp_exec=tests/invalidation/seccomp_exec
# The scenarios can bypass libc, so without userfaultfd they are cached only under this setting.
export hooks_only=PINCACHE_USE_KERNEL_CACHE=off
exit_status=0

# run_step COMMAND...: runs COMMAND and records a failure (1) or a skip (77) in exit_status. A
# failure takes precedence. The script continues, so that one log shows every failure.
run_step() {
    echo "== $*"
    "$@"
    local result=$?
    if ((result == 77 && exit_status == 0)); then
        exit_status=77
    elif ((result != 0 && result != 77)); then
        exit_status=1
    fi
}

# check_prerequisite DESCRIPTION COMMAND...: returns whether COMMAND succeeds. If it fails, the
# script counts as skipped.
check_prerequisite() {
    "${@:2}" >/dev/null 2>&1 && return
    echo "skipped: needs $1"
    ((exit_status != 0)) || exit_status=77
    return 1
}

trap '(($? == 0)) && exit $exit_status' EXIT
