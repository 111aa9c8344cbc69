#!/bin/bash
# shellcheck source-path=SCRIPTDIR/../mpi
# Runs windows.py on two simulated hosts, with its arguments. Under tests/softroce it uses verbs.
if [[ -n ${SOFTROCE_GUEST:-} ]]; then
    # shellcheck source=../mpi/common.sh
    . "$(dirname "$0")/../mpi/common.sh"
else
    # shellcheck source=../mpi/cluster.sh
    . "$(dirname "$0")/../mpi/cluster.sh"
fi
# shellcheck source=../windows/helpers.sh
. "$(dirname "$0")/../windows/helpers.sh"

create_hosts 1 1
"$(dirname "$0")/windows.py" "$@"
