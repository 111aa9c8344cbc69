/* Test buffers and the locked-memory limit. Each call prints the cause and aborts if it fails. */
#ifndef TESTS_SUPPORT_MEMORY_H
#define TESTS_SUPPORT_MEMORY_H

#include <stddef.h>

/* Maps `length` bytes of private anonymous memory, readable and writable. */
void *map_pages(size_t length);

/* Sets RLIMIT_MEMLOCK to `bytes`, and drops CAP_IPC_LOCK so that the limit applies to root too. */
void limit_locked_memory(size_t bytes);

#endif
