#!/bin/bash
# Checks the code scan and the patcher on real programs, natively and on arm64 under qemu-user.
. "$(dirname "$0")/../invalidation/common.sh"

source_directory=$(cd "$(dirname "$0")/../.." && pwd)
build_directory=$PWD
work_directory=$(mktemp -d "$PWD/tests/monitor/code_scan.XXXXXX")
cd "$work_directory" || exit 1

# The bits of enum pc_bypass.
none=0 instruction=1 generated_code=2 io_uring=4

# build_probe ARCHITECTURE HARDENING_OPTION: builds probe.so and program with $compiler.
build_probe() {
    local options=(-std=gnu23 -O2 -D_GNU_SOURCE -I"$source_directory" "$2")
    "${compiler[@]}" "${options[@]}" -shared -fPIC -fvisibility=hidden -o probe.so \
        -Wl,--wrap=pc_libc_is_hooked_code \
        "$source_directory"/monitor/{code_scan/{.,"$1"}/*.c,hooks/libc.c,hooks/"$1"/*.[cS]} \
        "$source_directory"/{util/raw_syscall.c,tests/monitor/code_scan_probe.c} &&
        "${compiler[@]}" "${options[@]}" -o program \
            "$source_directory/tests/monitor/code_scan_program.c"
}

# assert_marked ARCHITECTURE HARDENING_OPTION MARKS: the assembly file must have those marks.
assert_marked() {
    "${compiler[@]}" "$2" -I"$source_directory" -c -o stub.o \
        "$source_directory/monitor/hooks/$1/stub.S" && readelf -n stub.o | grep "feature: $3"
}

# assert_result BYPASSES COMMAND...: COMMAND must succeed, and the probe must report only BYPASSES.
assert_result() {
    timeout 120 "${launcher[@]}" "LD_PRELOAD=$PWD/probe.so" "${@:2}" >output 2>&1 &&
        [[ $(grep '^code scan:' output | sort | tail -n 1) == "code scan: $1 "* ]] && return
    cat output
    return 1
}

# assert_result_of_late_scan BYPASSES CODE: the same for Python CODE that runs before the probe loads.
assert_result_of_late_scan() {
    /usr/bin/python3 -c "$2
ctypes.CDLL('./probe.so')" 2>&1 | tee output | grep -q "^code scan: $1 " && return
    cat output
    return 1
}

# assert_assembly BYPASSES CODE: checks the result of loading a library that has that code.
assert_assembly() {
    echo "$2" | "${compiler[@]}" -x assembler -shared -nostdlib -Wl,-z,noexecstack -o plugin.so - &&
        assert_result "$1" ./program load_library ./plugin.so
}

# assert_protection BRANCH_PROTECTION PROTECTION: the arm64 patcher must restore that protection on
# a library that was compiled with -mbranch-protection=BRANCH_PROTECTION.
assert_protection() {
    "${compiler[@]}" -std=gnu23 -D_GNU_SOURCE -I"$source_directory" -o bti_protection \
        "$source_directory"/monitor/{hooks/aarch64/patch.c,code_scan/aarch64/instruction.c} \
        "$source_directory/tests/monitor/bti_protection.c" &&
        "${compiler[@]}" -mbranch-protection="$1" -x c -shared -nostdlib -o plugin.so - \
            <<<'void do_nothing(void) {}' &&
        [[ $("${launcher[@]}" LD_PRELOAD= ./bti_protection ./plugin.so) == "$2" ]]
}

check_actions() {
    run_step assert_result $none ./program run_thread
    run_step assert_result $none ./program unwind_from_futex_wait
    run_step assert_result $none ./program load_library libstdc++.so.6
    run_step assert_result $none ./program load_library libgomp.so.1
    run_step assert_result $instruction ./program load_in_new_namespace libm.so.6
    run_step assert_result $generated_code ./program map_writable_code
    run_step assert_result $generated_code ./program protect_as_code
    run_step assert_result $generated_code ./program map_shared_code ./program
    run_step assert_result $generated_code ./program map_file_as_code "$source_directory/configure.ac"
}

check_x86_64() {
    local compiler=(gcc) launcher=(env)
    run_step build_probe x86_64 -fcf-protection
    run_step assert_marked x86_64 -fcf-protection 'IBT, SHSTK'
    check_actions
    run_step assert_result $generated_code ./program attach_segment_as_code

    # The numbers are 11 for munmap, 28 for madvise, 202 for futex and 425 for io_uring_setup.
    # As a 32-bit system call, munmap is 91.
    local bypasses code
    while read -r bypasses code; do
        run_step assert_assembly "${!bypasses}" ".intel_syntax noprefix; $code"
    done <<'END'
instruction mov eax, 11; syscall; ret
instruction .byte 0x48, 0xb8; mov eax, 28; syscall; ret
instruction mov rax, rdi; syscall; ret
instruction syscall; ret
instruction mov eax, 202; test edi, edi; jz 1f; mov eax, 11; 1: syscall; ret
instruction mov r8d, 202; 1: mov eax, r8d; syscall; mov r8d, 11; jmp 1b
instruction mov eax, 10; inc eax; syscall; ret
instruction mov eax, 267; mov ah, 0; syscall; ret
instruction mov eax, 202; syscall; syscall; ret
instruction mov r8d, 202; call rsi; mov eax, r8d; syscall; ret
instruction mov edi, 202; jmp 1f; 1: mov eax, edi; syscall; ret
instruction mov eax, 91; int 0x80; ret
none mov ebp, ecx; cmp byte ptr [rdi], 0; ret
none mov eax, 202; syscall; ret
none mov ebx, 202; jmp 2f; .p2align 4; 1: call rsi; 2: mov rax, rbx; syscall; jz 1b; ret
none mov ecx, 0x9090050f; ret
none ret; .quad 0x0606060606060606, 0x060606050f060606
none ret; .section .rodata; mov eax, 11; syscall; ret
END

    if check_prerequisite io_uring ./program create_io_uring; then
        run_step assert_result $io_uring ./program create_io_uring
        run_step assert_assembly $io_uring '.intel_syntax noprefix; mov eax, 425; syscall; ret'
        if check_prerequisite liburing ./program load_library liburing.so.2; then
            run_step assert_result $io_uring ./program load_library liburing.so.2
            run_step assert_assembly $io_uring 'jmp io_uring_queue_init@plt'
        fi
    fi
    run_step assert_result $none ./program load_library "$build_directory/.libs/libpincache-btl.so"
    if check_prerequisite libucx-dev ./program load_library libucp.so.0; then
        run_step assert_result $none ./program load_library libucp.so.0
    fi
    check_languages
    check_mpi_job
}

check_aarch64() {
    local target=aarch64-linux-gnu
    local compiler=(clang-22 --target="$target") launcher=(qemu-aarch64 -L "/usr/$target" -E)
    check_prerequisite clang-22 clang-22 --version &&
        check_prerequisite "$target-ld" "$target-ld" --version &&
        check_prerequisite qemu-user qemu-aarch64 --version || return
    run_step build_probe aarch64 -mbranch-protection=standard
    run_step assert_marked aarch64 -mbranch-protection=standard 'BTI, PAC'
    run_step assert_protection none 0x5
    run_step assert_protection bti 0x15
    check_actions

    # The numbers are 215 for munmap and 98 for futex.
    local bypasses code
    while read -r bypasses code; do
        run_step assert_assembly "${!bypasses}" "$code"
    done <<'END'
instruction mov x8, #215; svc #0; ret
instruction mov x8, x0; svc #0; ret
instruction mov x8, #98; cbz x0, 1f; mov x8, #215; 1: svc #0; ret
instruction mov x8, #98; ldp x7, x8, [sp]; svc #0; ret
instruction mov x8, #98; blr x1; svc #0; ret
none mov x19, #98; 1: blr x1; mov w8, w19; str x8, [sp]; svc #0; tbz x0, #1, 1b; ret
none ret; .section .rodata; mov x8, #215; svc #0
END
}

check_languages() {
    run_step gcc -std=gnu23 -D_GNU_SOURCE -Wl,-z,execstack -o executable_stack \
        "$source_directory/tests/monitor/code_scan_program.c"
    run_step assert_result $none ./executable_stack run_thread

    if check_prerequisite g++ g++ --version; then
        run_step g++ -x c++ -o cxx - <<<'#include <future>
            int main() { return std::async([] { return 0; }).get(); }'
        run_step assert_result $none ./cxx
    fi
    if check_prerequisite gfortran gfortran --version; then
        run_step gfortran -x f95 -ffree-form -fopenmp -o fortran - <<'END'
!$omp parallel
print *, 1
!$omp end parallel
end
END
        run_step assert_result $none ./fortran
    fi
    if check_prerequisite python3-numpy /usr/bin/python3 -c 'import numpy'; then
        run_step assert_result $none /usr/bin/python3 -c \
            'import ctypes, numpy, ssl; numpy.linalg.inv(numpy.random.rand(99, 99))'
    fi
    if check_prerequisite python3 /usr/bin/python3 -c 'import ctypes'; then
        # The callbacks are libffi's closures. The last two programs map code by other means.
        local callbacks='import ctypes, mmap
callbacks = [ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7) for _ in range(999)]
assert callbacks[-1]() == 7'
        run_step assert_result $none /usr/bin/python3 -c "$callbacks"
        run_step assert_result $generated_code /usr/bin/python3 -c "$callbacks
mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7)"
        run_step assert_result $generated_code /usr/bin/python3 -c "$callbacks
ctypes.CDLL(None).mmap(None, 4096, 7, 0x22, -1, None)"
        run_step assert_result_of_late_scan $none "$callbacks"
        run_step assert_result_of_late_scan $generated_code "$callbacks
code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7)"
    fi
    if check_prerequisite golang-go go version; then
        printf 'package main\nimport "C"\nfunc main() {}\n' >main.go
        run_step env GOCACHE="$PWD/go-cache" GOPROXY=off go build -o go main.go
        run_step assert_result $instruction ./go
    fi
}

# The job loads liburing and pincache's libraries.
check_mpi_job() {
    check_prerequisite "the Open MPI components" \
        test -e "$build_directory/openmpi/.libs/mca_btl_pincache.so" || return
    local launcher=(env TEST_BUILD="$build_directory" "$source_directory/tests/mpi/launch" -n 2 -x)
    run_step mpicc -x c -o broadcast - <<'END'
#include <mpi.h>
static char buffer[1 << 20];
int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Bcast(buffer, sizeof(buffer), MPI_CHAR, 0, MPI_COMM_WORLD);
    return MPI_Finalize();
}
END
    run_step assert_result $none ./broadcast
}

[[ $(uname -m) != x86_64 ]] || check_x86_64
check_aarch64
rm -rf "$work_directory"
