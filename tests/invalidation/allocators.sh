#!/bin/bash
# Runs the heap scenarios under other allocators, each configured to return memory immediately.
. "$(dirname "$0")/common.sh"

# shellcheck disable=SC2317 # check_prerequisite calls it
can_preload() {
    [ -z "$(LD_PRELOAD=$1 env true 2>&1)" ]
}

# run_with_allocator LIBRARY NAME=VALUE...
run_with_allocator() {
    local prefix=(env "LD_PRELOAD=$1" "${@:2}")
    check_prerequisite "$1" can_preload "$1" || return 0
    run_step "${prefix[@]}" "$run_scenarios" -p 'malloc-*'
    run_step "${prefix[@]}" "$run_scenarios" 'malloc-*' 'stack*' 'fork-with-threads/*'
    run_step "${prefix[@]}" "$run_scenarios" -c mca 'malloc-*'
    run_step "${prefix[@]}" "$hooks_only" "$run_scenarios" -m hooks 'malloc-*'
    run_step "${prefix[@]}" "$seccomp_exec" writable-code \
        "$run_scenarios" -m userfaultfd 'malloc-*'
}

run_with_allocator libjemalloc.so.2 MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0
run_with_allocator libjemalloc.so.2 MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0,retain:false
run_with_allocator libtcmalloc_minimal.so.4 TCMALLOC_AGGRESSIVE_DECOMMIT=true
run_with_allocator libmimalloc.so.2 MIMALLOC_DECOMMIT_DELAY=0 MIMALLOC_SEGMENT_DECOMMIT_DELAY=0
