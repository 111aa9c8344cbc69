#!/bin/bash
# coexistence.sh [--long]: runs the scenarios with another cache that also hooks libc.
. "$(dirname "$0")/common.sh"

options=(-q)
[ "${1:-}" != --long ] || options=()
peers=(ucx libfabric grdma)
# UCX 1.22 takes half a second to start, so it runs only with --long, and only with -q.
[ "${1:-}" = --long ] && [ -f tests/cache_adapters/newucx.la ] && peers+=(newucx)

for peer in "${peers[@]}"; do
    [ "$peer" != newucx ] || options=(-q)
    run_step "$run_scenarios" "${options[@]}" -b "$peer"
    # userfaultfd would mask a hook that the other cache has overwritten.
    run_step env "$hooks_only" "$run_scenarios" "${options[@]}" -b "$peer" \
        -m hooks '*/libc' '*/syscall'
done
