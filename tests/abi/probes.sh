#!/bin/bash
# A component that is loaded into an Open MPI with other layouts says so, and the job continues.
# shellcheck source=../mpi/common.sh
. "$(dirname "$0")/../mpi/common.sh"

source_directory=$(realpath "$script_directory/../..")

# run_in_other_build CLASS: runs a job that prefers pincache, and can fall back to btl/tcp.
run_in_other_build() {
    TEST_BTL=^vader,sm,smcuda,ofi,uct,openib PINCACHE_TRANSPORT=tcp PINCACHE_TCP_PIN=1 \
        PINCACHE_PRINT_STATS=1 run_job -n 2 env TEST_LARGER_CLASS="$1" \
        LD_PRELOAD="$TEST_BUILD/tests/abi/.libs/other_build.so" "$program_directory/reuse" one_buffer
    assert_output_matches '^passed '
}

test_debug_build_is_declined() {
    local type
    run_in_other_build opal_object_t_class
    for type in btl osc rcache; do
        assert_output_matches \
            "warning: mca_${type}_pincache is disabled.*opal_object_t has 40 bytes instead of 16" 2
    done
    assert_no_output_matches '^pincache: host='
}

test_other_window_layout_disables_only_the_one_sided_component() {
    run_in_other_build ompi_win_t_class
    assert_output_matches 'warning: mca_osc_pincache is disabled.*ompi_win_t has' 2
    assert_output_matches 'pincache warning' 2
    assert_counters 'hits > 0'
}

# build_probes NAME SED_SCRIPT: builds NAME.so from the probes and the edited declarations.
build_probes() {
    local directory=$work_directory/$1/openmpi
    mkdir -p "$directory"
    cp -r --no-preserve=mode "$source_directory/openmpi/abi" "$directory"
    sed -i "$2" "$directory"/abi/*.h
    # shellcheck disable=SC2046 # the flags are words
    gcc -std=gnu23 -D_GNU_SOURCE -shared -fPIC -I"$work_directory/$1" \
        -I"$source_directory/include" $("$MPICC" --showme:compile) -o "$work_directory/$1.so" \
        -include "$directory/abi/probe.c" "$directory/abi/probe_handles.c" \
        -L"$TEST_BUILD/.libs" -Wl,-rpath,"$TEST_BUILD/.libs" -lpincache ||
        fail_test "the probes do not build after the edit '$2'"
}

# Editing our declarations has the same effect as an Open MPI with the opposite edit. Except for the
# first two, each edit keeps the size of the struct, so only a test of behaviour can find it.
test_each_altered_layout_is_declined() {
    local index edits=(
        opal_object_t 's/opal_class_t \*obj_class;/uint64_t magic; &/'
        opal_process_info 's/char \*nodename;/void *shift; &/'
        mca_base_framework_t '/framework_name/{n;s/\[5\]/[4]/};s/int framework_output;/& void *shift;/'
        mca_base_component_t 's/mca_project_name\[16\]/mca_project_name[20]/'
        mca_base_var_t 's/int reserved_attributes\[5\]/int shift[1]/;s/synonyms\[8\]/synonyms[10]/'
        opal_proc_t 's/uint32_t proc_arch;//;s/opal_process_name_t proc_name;/uint32_t proc_arch; &/'
        mca_rcache_base_registration_t 's/void \*reserved_allocation;//;s/spare\[88\]/spare[96]/'
        mca_btl_base_module_t 's/void \*reserved_register;//;s/spare\[37\]/spare[38]/'
        opal_convertor_t 's/reserved_sizes\[2\]/shift[1]/;s/reserved_description;/shift2[2];/'
        opal_convertor_t 's/reserved_stack\[5\]/reserved_stack[4]/'
        opal_convertor_t 's/\(FLAG_NO_GAPS = 1 <<\) 5/\1 4/'
        opal_convertor_t 's/\(HOMOGENEOUS = 1 <<\) 19/\1 25/'
        opal_datatype_t 's/ptrdiff_t true_lb, true_ub;/ptrdiff_t true_ub, true_lb;/'
        ompi_win_t 's/int reserved_handler_type;//;s/MPI_Errhandler error_handler;/int shift; &/'
        ompi_request_t 's/void \*reserved_state\[2\]/void *shift/;s/void \*reserved_start/&[2]/'
        ompi_group_t 's/int grp_my_rank;//;s/int grp_proc_count;/int grp_my_rank; &/'
    )
    build_probes unchanged ''
    for ((index = 0; index < ${#edits[@]}; index += 2)); do
        build_probes "$index" "${edits[index + 1]}"
    done
    run_job -n 1 "$TEST_BUILD/tests/abi/run_probes" "$work_directory"/*.so
    assert_output_matches '/unchanged.so: accepted$' 1
    for ((index = 0; index < ${#edits[@]}; index += 2)); do
        assert_output_matches "/$index.so: declined: .*${edits[index]} " 1
    done
}

run_tests "$@"
