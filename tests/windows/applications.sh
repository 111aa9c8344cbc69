#!/bin/bash
# shellcheck source-path=SCRIPTDIR/../mpi
# Other projects' programs and test suites that use MPI windows, on hosts with unequal rank counts.
# They come from Debian's packages. A program that fails is run again on stock Open MPI, and counts
# as a failure unless it ends with the same status there. A timeout is always a failure.
# TEST_PROGRAMS is a regular expression that selects programs of ARMCI-MPI and OpenCoarrays by name.
if [[ -z ${TEST_CLUSTER:-} ]]; then # The cluster has no external route, so download first.
    mkdir -p "${TEST_BUILD:-.}"/tests/{mpi,windows}
    for archive in mpi/mpi4py windows/armci-mpi windows/open-coarrays; do
        "$(dirname "$0")/../support/fetch-debian-source" "${archive#*/}" \
            "${TEST_BUILD:-.}/tests/$archive.tar"
    done
fi
# shellcheck source=../mpi/cluster.sh
. "$(dirname "$0")/../mpi/cluster.sh"
# shellcheck source=../mpi/mpi4py.sh
. "$script_directory/mpi4py.sh"
# shellcheck source=helpers.sh
. "$(dirname "$0")/helpers.sh"

export TEST_SECONDS=${TEST_SECONDS:-300}
nwchem_input=$(realpath "$(dirname "$0")/water.nw")

# extract_source PACKAGE: unpacks the source package into $work_directory/PACKAGE.
extract_source() {
    mkdir -p "$work_directory/$1"
    tar -xf "$window_programs/$1.tar" -C "$work_directory/$1" --strip-components=1 ||
        skip_test "the source of $1 has not been downloaded"
}

# run_on_stock COMMAND...: Debian excludes osc/pt2pt, which Open MPI 4.1 needs over btl/tcp.
run_on_stock() {
    OMPI_MCA_osc=^ucx,pincache TEST_BTL=self,vader,tcp "$@"
}

# run_program PATTERN PROGRAM [ARG...]: succeeds if the job does and its output matches PATTERN.
# Some programs of ARMCI-MPI print a failure and then exit with status 0.
run_program() {
    "$script_directory/launch" -n "$rank_count" --wdir "$work_directory" "${@:2}" \
        >"$output_file" 2>&1 && grep -aqE "$1" "$output_file" &&
        ! grep -aE 'Test fail:|: FAIL\.|validation failed' "$output_file"
}

pass_count=0 common_failures=() pincache_failures=()

# record_result PATTERN PROGRAM [ARG...]
record_result() {
    local status=0 start=$SECONDS
    run_program "$@" || status=$?
    echo "${2##*/}: status $status after $((SECONDS - start)) s"
    if ((status == 0)); then
        pass_count=$((pass_count + 1))
        return
    fi
    echo "${2##*/} failed with status $status:" && tail -n 20 "$output_file"
    run_on_stock run_program "$@"
    if (($? != status || status == 124)); then
        pincache_failures+=("${2##*/}")
    else
        common_failures+=("${2##*/}")
    fi
}

assert_recorded_results() {
    echo "$pass_count programs pass; these fail on stock Open MPI too: ${common_failures[*]:-none}"
    ((pass_count > 0)) || fail_test "no program passed"
    ((${#pincache_failures[@]} == 0)) ||
        fail_test "these time out, or end with another status than on stock Open MPI: ${pincache_failures[*]}"
}

# run_nwchem NAME: saves the two energies in $work_directory/NAME, and prints the elapsed time.
run_nwchem() {
    local directory start=${EPOCHREALTIME/./}
    directory=$(mktemp -d -p "$work_directory")
    run_job_without_warnings -n "$rank_count" --wdir "$directory" -x OMP_NUM_THREADS=1 \
        -x OPENBLAS_NUM_THREADS=1 nwchem.openmpi "$nwchem_input"
    echo "NWChem on $rank_count ranks, $1: $(((${EPOCHREALTIME/./} - start) / 1000)) ms"
    awk '/Total (DFT|MP2) energy/ { print $NF }' "$output_file" >"$work_directory/$1"
}

assert_energies_match() {
    paste "$work_directory"/{stock,pincache} |
        awk '{ print } NF == 2 && ($1 - $2) ^ 2 < 1e-12 { count++ } END { exit count != 2 }' ||
        fail_test "expected two energies that differ by less than 1e-6 hartree"
}

test_nwchem() {
    require_commands nwchem.openmpi
    create_hosts 1
    run_on_stock run_nwchem stock
    create_hosts 2 1 1
    run_nwchem pincache
    assert_energies_match
}

# Reports the times on two hosts without asserting a ratio, which would depend on the machine's load.
test_nwchem_time() {
    require_commands nwchem.openmpi
    create_hosts 1 1
    for _ in 1 2 3; do
        OMPI_MCA_mpi_yield_when_idle=0 run_on_stock run_nwchem stock
        OMPI_MCA_mpi_yield_when_idle=0 run_nwchem pincache
        assert_energies_match >/dev/null
    done
}

# mpi4py skips the tests whose window it cannot create, so a window is required to work first.
test_mpi4py() {
    create_hosts 2 1 1
    assert_cases_pass operations uneven_hosts
    assert_mpi4py_passes "$rank_count" 'test_rma*' test_win
}

# print_make_variable DIRECTORY NAME: reads the variable from DIRECTORY/tests/Makefile.mk.
print_make_variable() {
    MAKEFLAGS='' make -s -C "$1" -f tests/Makefile.mk --eval "print:; @echo \$($2)" print
}

# Builds the programs of ARMCI-MPI's TESTS variable against Debian's library.
test_armci_mpi() {
    local source=$work_directory/armci-mpi name files
    [[ -e /usr/include/armci.h ]] || skip_test "libarmci-mpi-dev is not installed"
    extract_source armci-mpi
    create_hosts 2 1 1
    for name in $(print_make_variable "$source" TESTS); do
        [[ ${name##*/} =~ ${TEST_PROGRAMS:-.} ]] || continue
        read -ra files < <(print_make_variable "$source" "${name//[\/-]/_}_SOURCES")
        (cd "$source" && OMPI_CC=cc mpicc -std=gnu17 -fpermissive -w -O1 -Isrc -o "$name" \
            "${files[@]:-$name.c}" -larmci-openmpi -lm) >"$output_file" 2>&1 ||
            fail_test "cannot build $name"
        record_result '' "$source/$name"
    done
    assert_recorded_results
}

# Runs Debian's binaries with the rank counts of OpenCoarrays' CMakeLists.txt, but at most 8.
# sendget_convert_nums fails on stock Open MPI too: OpenCoarrays' sendget() converts the buffer of an
# MPI_Get before it has ended the epoch.
test_opencoarrays() {
    local directory count program last_count=0
    directory=$(echo /usr/lib/*/open-coarrays/openmpi/bin/OpenCoarrays-*-tests)
    [[ -d $directory ]] || skip_test "libcoarrays-openmpi-dev is not installed"
    extract_source open-coarrays
    while read -r count program; do
        # The image_fail programs need an MPI library with fault tolerance.
        [[ -x $directory/$program && $program != image_fail* ]] || continue
        [[ $program =~ ${TEST_PROGRAMS:-.} ]] || continue
        count=$((count > 8 ? 8 : count))
        if ((count != last_count)); then
            case $count in
            1) create_hosts 1 ;;
            2 | 3) create_hosts $((count - 1)) 1 ;;
            *) create_hosts $((count - 2)) 1 1 ;;
            esac
        fi
        last_count=$count
        record_result 'Test passed' "$directory/$program"
    done < <(sed -nE 's/^ *add_caf_test\([^ ]+ +([0-9]+) +([^ )]+)\).*/\1 \2/p' \
        "$work_directory/open-coarrays/CMakeLists.txt" | sort -k1,1n -k2 -u)
    assert_recorded_results
}

run_tests "$@"
