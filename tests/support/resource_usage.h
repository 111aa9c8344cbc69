/* The resources that this process uses, read from /proc. Each call aborts if it cannot read. */
#ifndef TESTS_SUPPORT_RESOURCE_USAGE_H
#define TESTS_SUPPORT_RESOURCE_USAGE_H

#include <stddef.h>

size_t count_mappings(void);
size_t count_descriptors(void);

/* Counts anonymous memory only. */
size_t get_resident_bytes(void);

/* Returns the number in `base` that follows `key` at the start of a line of the file `path`. */
unsigned long long read_proc_number(const char *path, const char *key, int base);

#endif
