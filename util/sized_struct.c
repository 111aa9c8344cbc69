#include "util/sized_struct.h"

#include <pincache/error.h>

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* A larger `size` member is taken for uninitialized memory, and the struct is not read. */
static constexpr size_t MAX_STRUCT_SIZE = 64 * 1024;

int pc_check_struct_size(const char *name, size_t size)
{
    if (size < sizeof(size_t) || size > MAX_STRUCT_SIZE)
        return pincache_fail(-EINVAL,
                             "the size of %s (%zu) is not between %zu and %zu; initialize the "
                             "struct with its init function or set its size with sizeof",
                             name, size, sizeof(size_t), MAX_STRUCT_SIZE);
    return 0;
}

int pc_copy_sized_struct(const char *name, const void *source, size_t size, void *destination)
{
    size_t source_size = pc_get_struct_size(source);
    int ret = pc_check_struct_size(name, source_size);

    if (ret < 0)
        return ret;
    for (size_t offset = size; source && offset < source_size; offset++)
        if (((const char *)source)[offset])
            return pincache_fail(-EINVAL,
                                 "%s (%zu bytes) sets a member at offset %zu, beyond the %zu bytes "
                                 "that this libpincache supports; upgrade the library",
                                 name, source_size, offset, size);
    if (source)
        memcpy(destination, source, MIN(source_size, size));
    *(size_t *)destination = size;
    return 0;
}
