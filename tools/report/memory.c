#include "tools/report/memory.h"

#include <err.h>

struct interned_text {
    UT_hash_handle hh;
    char text[];
};

static struct interned_text *interned_texts;

void exit_out_of_memory(void)
{
    errx(EXIT_ERROR, "out of memory. Pass fewer files at a time.");
}

void *allocate_array(size_t count, size_t size)
{
    void *array = calloc(count ? count : 1, size);

    if (!array)
        exit_out_of_memory();
    return array;
}

const char *intern_text(const char *text, size_t length)
{
    struct interned_text *entry;

    HASH_FIND(hh, interned_texts, text, length, entry);
    if (!entry) {
        entry = allocate_array(1, sizeof(*entry) + length + 1);
        memcpy(entry->text, text, length);
        HASH_ADD_KEYPTR(hh, interned_texts, entry->text, length, entry);
    }
    return entry->text;
}
