/* Examines the code of one ELF file. No function here takes a lock or calls the allocator. */
#ifndef MONITOR_CODE_SCAN_ELF_FILE_H
#define MONITOR_CODE_SCAN_ELF_FILE_H

#include <stddef.h>
#include <stdint.h>

enum pc_file_verdict : uint8_t {
    PC_FILE_HARMLESS,
    PC_FILE_HAS_MEMORY_SYSCALL, /* or one whose number is unknown */
    PC_FILE_NOT_ELF,
    PC_FILE_UNREADABLE
};

struct pc_file_report {
    enum pc_file_verdict verdict;
    bool creates_io_uring; /* by a function of liburing, or by its own instruction */
    bool needs_liburing, is_liburing;
    /* If the file is libffi, its .bss section. The addresses are relative to the mapped part. */
    ptrdiff_t libffi_data_offset;
    size_t libffi_data_bytes;
};

/* Examines the `length` bytes at `offset` in the open file `fd`, which are mapped executable. */
struct pc_file_report pc_scan_elf_file(int fd, size_t offset, size_t length);

#endif
