#!/bin/bash
# Builds pincache for Open MPI 5.0 in a Debian 13 tree, and runs the MPI tests there. Needs root,
# debootstrap, micromamba and a build for Open MPI 4.1 in the current directory. The tree is kept
# for the next run, in TEST_DEBIAN13 or by default in ./debian13.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

tree=$(realpath -m "${TEST_DEBIAN13:-debian13}")
packages=(gcc libc6-dev make pkgconf check uthash-dev libev-dev liburing-dev libibverbs-dev
    libnl-route-3-dev librdmacm-dev libopenmpi-dev openmpi-bin libpmix-dev iproute2 nftables hpcc
    netpipe-openmpi python3-mpi4py python3-numpy xz-utils)

# run_in_tree COMMAND [WRAPPER]: in the tree's /build, with the sources in /src and this build in
# /build-4.1.
run_in_tree() {
    # shellcheck disable=SC2016 # the inner shell expands these
    "${@:2}" unshare --mount bash -ec '
        mkdir -p "$1"/{src,build,build-4.1}
        mount --rbind "$1" "$1" && cd "$1"
        for directory in proc sys dev; do mount --rbind /$directory $directory; done
        mount -t tmpfs run run
        mount --bind -o ro "$2" src
        mount --bind -o ro "$3" build-4.1
        # pivot_root, because no further mount namespace could be made in a chroot.
        pivot_root . mnt && umount -l /mnt && cd /build
        exec env -u TEST_BUILD -u MAKEFLAGS -u MAKELEVEL bash -ec "$4"' \
        run_in_tree "$tree" "$script_directory/../.." "$TEST_BUILD" "$1"
}

build_tree() {
    [[ -e $tree/etc/debian_version ]] || debootstrap --variant=minbase trixie "$tree" || return
    "$script_directory/../support/install-gcc" "$tree" || return
    echo "127.0.0.1 localhost $HOSTNAME" >"$tree/etc/hosts"
    run_in_tree "dpkg -s ${packages[*]} >/dev/null 2>&1 || { apt-get update &&
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${packages[*]}; }
        [ Makefile -nt /src/configure ] ||
            /src/configure --with-openmpi --with-mcadir=system --enable-werror \
                --enable-assertions --disable-manual
        make -j2 mpi-programs window-programs tests/abi/run_probes tests/abi/other_build.la"
}

test_quick_tests() {
    # shellcheck disable=SC2016 # the inner shell expands it
    run_in_tree 'tests/mpi/vtable
        for script in loading cache calls workloads hosts; do /src/tests/mpi/$script.sh; done
        for script in tcp threads; do /src/tests/windows/$script.sh; done
        /src/tests/abi/probes.sh' ||
        fail_test "a test failed under Open MPI 5.0"
}

# Only Open MPI 5.0 has the accelerator module that the program replaces.
test_device_memory() {
    run_in_tree '/src/tests/mpi/launch -n 2 tests/mpi/device' >"$output_file" 2>&1 ||
        fail_test "a job with buffers in device memory failed"
    assert_output_matches '^passed ' 4
}

# Only Open MPI 5.0 has fault tolerance. mpirun's status may be that of the killed rank.
test_survivors_continue_under_fault_tolerance() {
    run_in_tree 'TEST_SECONDS=60 /src/tests/mpi/launch -n 3 --with-ft ulfm \
        tests/mpi/faults survivors' >"$output_file" 2>&1
    (($? != 124)) || fail_test "the job timed out"
    cat "$output_file"
    assert_output_matches '^rank [01] continued after ' 2
    assert_output_matches '^passed survivors'
    assert_no_output_matches '^FAILED'
}

test_verbs() {
    SOFTROCE_SECONDS=3000 run_in_tree /src/tests/mpi/verbs_hosts.sh "$script_directory/../softroce" ||
        fail_test "verbs failed under Open MPI 5.0"
}

test_mpi4py() {
    run_in_tree '/src/tests/mpi/applications.sh mpi4py
        /src/tests/mpi/long.sh mpi4py_windows_across_hosts' || fail_test "mpi4py failed under Open MPI 5.0"
}

# On Debian 13, one line must be removed from PMIx's parameter file; see docs/openmpi.md.
test_installed_components_need_no_variable() {
    # shellcheck disable=SC2016 # the inner shell expands these
    run_in_tree 'trap "make uninstall" EXIT
        make -j2 install && ldconfig
        file=$(dpkg -L libpmix2t64 | grep "/pmix-mca-params.conf$")
        grep -v ^mca_base_component_path "$file" >pmix.conf && mount --bind pmix.conf "$file"
        /src/tests/loopback timeout 240 mpirun --oversubscribe --mca pml ob1 -n 2 \
            --mca btl_pincache_tcp_pin on \
            --mca btl self,pincache --mca rcache_pincache_print_stats on tests/mpi/reuse one_buffer' \
        >"$output_file" 2>&1 || fail_test "the installed components did not run"
    assert_output_matches '^pincache: host=.* hits=[1-9]' 2
}

# The loader refuses the components if 4.1's libopen-pal is missing. If it is present, the
# components' own version check refuses Open MPI 5.0.
test_components_for_4_1_are_refused() {
    local job='mkdir -p /tmp/old/openmpi/.libs
        cp /build-4.1/openmpi/.libs/*.so /tmp/old/openmpi/.libs
        cp openmpi/commands.sh /tmp/old/openmpi
        LD_LIBRARY_PATH=/build-4.1/.libs:/old-libraries TEST_BUILD=/tmp/old PINCACHE_TRANSPORT=tcp \
            TEST_BTL=^ofi,uct /src/tests/mpi/launch -n 2 tests/mpi/reuse one_buffer'
    rm -rf "$tree/old-libraries"
    run_in_tree "$job" >"$output_file" 2>&1 || fail_test "the job did not go on without pincache"
    assert_output_matches 'mca_btl_pincache.*libopen-pal.so.40'
    mkdir "$tree/old-libraries"
    cp "$(ldd "$TEST_BUILD/openmpi/.libs/mca_btl_pincache.so" |
        awk '/libopen-pal/ { print $3 }')" "$tree/old-libraries"
    run_in_tree "$job" >"$output_file" 2>&1 || fail_test "the job did not go on without pincache"
    assert_output_matches 'mca_btl_pincache was built for Open MPI 4\.1, so Open MPI 5\.0'
}

((EUID == 0)) || skip_test "making a Debian 13 tree needs root"
require_commands debootstrap micromamba
build_tree >"$output_file" 2>&1 || fail_test "$(tail -n 40 "$output_file")"
run_tests "$@"
