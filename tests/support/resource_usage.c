#include "tests/support/resource_usage.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t count_mappings(void)
{
    FILE *file = fopen("/proc/self/maps", "re");
    size_t line_count = 0;

    if (!file)
        abort();
    for (int character; (character = getc_unlocked(file)) != EOF;)
        line_count += character == '\n';
    fclose(file);
    return line_count;
}

size_t count_descriptors(void)
{
    glob_t entries;

    if (glob("/proc/self/fd/*", 0, nullptr, &entries) != 0)
        abort();
    size_t count = entries.gl_pathc;
    globfree(&entries);
    return count;
}

/* Reads smaps_rollup, which walks the page tables. The counters in statm lag by many pages. */
size_t get_resident_bytes(void)
{
    return read_proc_number("/proc/self/smaps_rollup", "Anonymous:", 10) * 1024;
}

unsigned long long read_proc_number(const char *path, const char *key, int base)
{
    FILE *file = fopen(path, "re");
    char line[256];

    while (file && fgets(line, sizeof(line), file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            fclose(file);
            return strtoull(line + strlen(key), nullptr, base);
        }
    }
    abort();
}
