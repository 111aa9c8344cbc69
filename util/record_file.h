/* Stores one-line records in a file that many processes share. */
#ifndef UTIL_RECORD_FILE_H
#define UTIL_RECORD_FILE_H

#include <sys/types.h>

/* The position of a record that a later one may overwrite. It starts zeroed. */
struct pc_record_slot {
    char *text; /* the line as it was written, or nullptr; the owner frees it */
    off_t offset;
};

/*
 * Appends `text`, which ends with a newline, to the file `path`, on a line of its own. It locks the
 * end of the file, and removes a partial write. Returns 0 or a negative errno.
 */
[[nodiscard]] int pc_append_record(const char *path, const char *text);

/*
 * The same, but pads the line with `spare_size` spaces and stores its position in `slot`. Returns
 * -ESPIPE, and does not open the file, if that is not a regular file or is the program's standard
 * output or error. Returns -ETIMEDOUT, and writes nothing, if another process keeps it locked.
 */
[[nodiscard]] int pc_reserve_record(const char *path, const char *text, size_t spare_size,
                                    struct pc_record_slot *slot);

/*
 * Overwrites the record in `slot` with `text`. Returns false if `text` is longer, if the file no
 * longer has that record at its offset, or if it stays locked or cannot be both read and written.
 */
[[nodiscard]] bool pc_replace_record(const char *path, const char *text,
                                     struct pc_record_slot *slot);

#endif
