/*
 * Detects a change of a file by its ctime and size. The file is held by an O_PATH descriptor, which
 * breaks no lease, and whose close does not release the process's POSIX locks.
 */
#ifndef MONITOR_FILE_TIMESTAMP_H
#define MONITOR_FILE_TIMESTAMP_H

#include "monitor/descriptor.h"
#include "util/process.h"

struct pc_timestamp {
    uint64_t value;  /* differs after each change; never 0 */
    uint64_t size;   /* of the file */
    bool is_settled; /* the next change alters `value` even if the ctime has a coarse resolution */
};

/* Returns whether each punch of a memfd gives it a new ctime. The first call tests that. */
bool pc_timestamp_detects_punch(void);

/*
 * Stores a descriptor for the file of the O_PATH descriptor `fd` in `out`. All claims of a file
 * share one. Returns false if the limit on their number has been reached.
 */
[[nodiscard]] bool pc_timestamp_hold_file(int fd, struct pc_descriptor *out)
    PC_REQUIRES(PC_PROCESS_LOCK);
void pc_timestamp_release_file(const struct pc_descriptor *descriptor) PC_REQUIRES(PC_PROCESS_LOCK);

/* Closes all descriptors, for a forked child. */
void pc_timestamp_release_all(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns false if file->fd no longer refers to the file. Only `is_settled` reads the clock. */
[[nodiscard]] bool pc_timestamp_read(const struct pc_descriptor *file, bool needs_is_settled,
                                     struct pc_timestamp *out);

#endif
