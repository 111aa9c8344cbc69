#!/bin/bash
# Runs the scenarios through the MCA component, with Open MPI's own hooks also installed.
. "$(dirname "$0")/common.sh"

run_step "$run_scenarios" -c mca
run_step env "$hooks_only" "$run_scenarios" -c mca -m hooks -q
run_step tests/invalidation/test_transparency mca
