/* Finds the file behind a mapping, without opening it for reading or writing. */
#ifndef MONITOR_FILE_LOCATE_H
#define MONITOR_FILE_LOCATE_H

#include "monitor/claim.h"

enum pc_file_kind : uint8_t {
    PC_FILE_UNKNOWN,   /* on no mounted file system, like a socket's ring */
    PC_FILE_ANONYMOUS, /* shared anonymous memory */
    PC_FILE_SYSTEM_V,
    PC_FILE_MEMFD,
    PC_FILE_MEMORY, /* on tmpfs or hugetlbfs */
    PC_FILE_DISK,   /* on a local file system that only this kernel changes */
    PC_FILE_OTHER   /* on any other, such as a network file system or FUSE */
};

struct pc_file {
    enum pc_file_kind kind;
    int path_fd;           /* an O_PATH descriptor that the caller must close, or negative */
    int application_fd;    /* a descriptor that the application had for it just now, or negative */
    size_t huge_page_size; /* 0 unless `path_fd` is of a hugetlb file */
    bool is_sealed;        /* the kernel refuses each punch and truncation */
};

/* Returns 0 or a negative errno. */
[[nodiscard]] int pc_file_locate(const struct pc_claim_request *request, struct pc_file *out)
    PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
