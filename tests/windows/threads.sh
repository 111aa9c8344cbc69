#!/bin/bash
# shellcheck source-path=SCRIPTDIR/../mpi
# The model with threads, on hosts with unequal rank counts. It also runs under the sanitizers.
# shellcheck source=../mpi/cluster.sh
. "$(dirname "$0")/../mpi/cluster.sh"
# shellcheck source=helpers.sh
. "$(dirname "$0")/helpers.sh"

# Open MPI leaks at exit, and synchronizes with atomics that ThreadSanitizer does not see.
job_environment=(ASAN_OPTIONS=detect_leaks=0
    'TSAN_OPTIONS=ignore_noninstrumented_modules=1 halt_on_error=1')
# Neither pincache's hooks nor Open MPI's work in a build with ThreadSanitizer.
! grep -aq libtsan "$TEST_BUILD/openmpi/.libs/mca_btl_pincache.so" ||
    job_environment+=(PINCACHE_USE_HOOKS=off OMPI_MCA_memory=^patcher)

test_model_with_threads() {
    create_hosts 2 1 1
    TEST_WINDOW_COUNT=${TEST_WINDOW_COUNT:-4} assert_cases_pass model_threads
}

run_tests "$@"
