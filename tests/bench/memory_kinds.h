/* The kinds of shared and file memory that the benchmarks measure. */
#ifndef TESTS_BENCH_MEMORY_KINDS_H
#define TESTS_BENCH_MEMORY_KINDS_H

#include <stddef.h>
#include <stdint.h>

enum memory_kind : uint8_t {
    TMPFS_FILE,
    SEALED_MEMFD,
    SHARED_ANONYMOUS,
    DISK_FILE, /* a private mapping of a file in the working directory */
    MEMFD,
    CLOSED_MEMFD,
    SYSTEM_V_SEGMENT,
    MEMORY_KIND_COUNT
};

extern const char *const memory_kind_names[MEMORY_KIND_COUNT];

/* Maps and writes `length` bytes, which stay until the process exits. Exits if that fails. */
char *map_memory_kind(enum memory_kind kind, size_t length);

#endif
