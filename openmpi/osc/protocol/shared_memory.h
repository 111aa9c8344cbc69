/*
 * The memory that a window's members on one host share. It is a memfd, which the others open
 * through /proc, so it has no name that a crash could leave behind.
 */
#ifndef OPENMPI_OSC_PROTOCOL_SHARED_MEMORY_H
#define OPENMPI_OSC_PROTOCOL_SHARED_MEMORY_H

#include <stddef.h>
#include <stdint.h>

/* What another process needs to find a memfd, and to verify that it has found the right file. */
struct pc_osc_memory_file {
    uint64_t device, inode;
    int32_t pid;
    int32_t fd; /* negative if the file could not be created */
};

/* Creates an empty file. It must stay open until all processes have mapped it. */
struct pc_osc_memory_file pc_osc_create_memory_file(void);
void pc_osc_close_memory_file(const struct pc_osc_memory_file *file);

/* Maps `size` bytes of any process's file. All must pass the same size. Returns nullptr on failure.
 */
void *pc_osc_map_memory_file(const struct pc_osc_memory_file *file, size_t size);

#endif
