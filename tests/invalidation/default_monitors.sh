#!/bin/bash
# Runs every scenario with default settings. -p first checks that each is stale without monitors.
. "$(dirname "$0")/common.sh"

run_step "$run_scenarios" -p
run_step "$run_scenarios"
run_step "$run_scenarios" -t 2 'race-address-reuse/*'
run_step tests/invalidation/soak 3
