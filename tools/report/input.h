/* Reads statistics files, and keeps the latest record of each cache. */
#ifndef TOOLS_REPORT_INPUT_H
#define TOOLS_REPORT_INPUT_H

#include "tools/report/memory.h"

struct input {
    UT_array *records; /* of struct record */
    size_t skipped_line_count;
    struct index_entry *record_index, *rank_index;
    unsigned inferred_job;
};

struct input create_input(void);

/* `path` may be "-" for standard input. Exits if the file cannot be read. */
void read_file(struct input *input, const char *path);

#endif
