/* Allocation for a program that has nothing to clean up if it fails. */
#ifndef TOOLS_REPORT_MEMORY_H
#define TOOLS_REPORT_MEMORY_H

#include <stddef.h>

static constexpr int EXIT_SKIPPED_LINES = 1;
static constexpr int EXIT_ERROR = 2;

[[noreturn]] void exit_out_of_memory(void);

#define uthash_fatal(message) exit_out_of_memory()
#define utarray_oom() exit_out_of_memory()
#include <utarray.h>
#include <uthash.h>

/* As calloc(), but exits instead of failing. */
[[gnu::returns_nonnull]] void *allocate_array(size_t count, size_t size);

/* Returns a terminated copy that lives until exit. Equal texts have the same address. */
const char *intern_text(const char *text, size_t length);

#endif
