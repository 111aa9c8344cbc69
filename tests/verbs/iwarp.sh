#!/bin/bash
# Runs the BTL's suite and MPI jobs on siw, the kernel's software iWARP device, in the guest.
[[ -n ${SOFTROCE_GUEST:-} ]] || SOFTROCE_KERNEL=iwarp exec "$(dirname "$0")/../softroce" "$0" "$@"
# shellcheck source=../mpi/common.sh
. "$(dirname "$0")/../mpi/common.sh"
export PINCACHE_TRANSPORT=verbs PINCACHE_VERBS_INCLUDE=siw0

test_btl_suite() {
    tests/btl/test_btl
}

if [[ -e tests/verbs/exchange ]]; then
    # Both ranks send at once, so a send completes while an earlier read is outstanding.
    test_simultaneous_sends() {
        assert_program_passes 2 ../verbs/exchange
    }

    test_messages_on_two_ports() {
        PINCACHE_VERBS_INCLUDE='' assert_program_passes 2 messages --small flood memory_types \
            truncation
    }

    test_windows() {
        assert_program_passes 2 windows --small put_get_next_rank atomics
    }
fi

run_tests "$@"
