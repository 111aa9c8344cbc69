/*
 * A file descriptor that the monitor keeps open. A daemon may close all descriptors and reuse the
 * number, so it is closed only if it still refers to the same file. Makes only raw system calls.
 */
#ifndef MONITOR_DESCRIPTOR_H
#define MONITOR_DESCRIPTOR_H

#include "util/compiler.h"

#include <stddef.h>
#include <stdint.h>

static constexpr size_t PC_FILE_NAME_BYTES = 32;

/* Set in the monitor's threads that have a descriptor table of their own. */
PC_THREAD_LOCAL extern bool pc_has_private_descriptors;

struct pc_descriptor {
    int fd;                 /* negative if there is none */
    uint64_t device, inode; /* of its file; 0 if unknown */
};

/* Returns `fd` with the device and the inode of its file. */
struct pc_descriptor pc_descriptor_identify(long fd);

/*
 * Takes ownership of `fd`, which is the result of a raw system call and may be a negative errno.
 * Renumbers it if it is 0, 1 or 2, because the application may write to those or redirect them.
 */
struct pc_descriptor pc_descriptor_adopt(long fd);

/* Returns whether descriptor->fd still refers to the file that was adopted. */
bool pc_descriptor_is_open(const struct pc_descriptor *descriptor);

void pc_descriptor_close(struct pc_descriptor *descriptor);

/* Stores a prefix of the path of the file of any `fd` in `name`, or "" if it is unknown. */
void pc_descriptor_get_name(int fd, char name[static PC_FILE_NAME_BYTES]);

#endif
