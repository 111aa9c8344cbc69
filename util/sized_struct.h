/*
 * Copies a public struct whose first member is `size_t size`, the struct's size in the header that
 * the caller was compiled with. That header may be older or newer than the library.
 */
#ifndef UTIL_SIZED_STRUCT_H
#define UTIL_SIZED_STRUCT_H

#include <stddef.h>

/* Returns the `size` member of `source`. A nullptr counts as a struct with no other member. */
static inline size_t pc_get_struct_size(const void *source)
{
    return source ? *(const size_t *)source : sizeof(size_t);
}

/*
 * Copies the members that `source` has into `destination`, a struct of `size` bytes, and sets
 * destination->size to `size`. The other members keep their values, so store the defaults first if
 * pc_get_struct_size(source) < size. `source` may be nullptr.
 *
 * Returns -EINVAL and leaves `destination` unchanged if source->size is implausible, or if `source`
 * has a nonzero byte beyond `size`. The error text calls the struct `name`.
 */
[[nodiscard]] int pc_copy_sized_struct(const char *name, const void *source, size_t size,
                                       void *destination);

/* Returns -EINVAL, with an error text for the struct `name`, if no version has `size` bytes. */
[[nodiscard]] int pc_check_struct_size(const char *name, size_t size);

#endif
