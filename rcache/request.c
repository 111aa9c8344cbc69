#include "rcache/request.h"

#include "util/process.h"
#include "util/sized_struct.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* The size of the first version of struct pincache_request. */
constexpr size_t MIN_REQUEST_SIZE = offsetof(struct pincache_request, dmabuf_fd) + sizeof(int32_t);

/* Without padding, a member that a later version adds cannot overlay uninitialized bytes. */
static_assert(sizeof(struct pincache_request) == 4 * sizeof(size_t) + 40);

[[nodiscard]] static int identify_dmabuf(const struct pincache_request *arguments,
                                         struct pc_attributes *attributes)
{
    uint64_t origin = (uintptr_t)arguments->address - arguments->dmabuf_offset;
    struct stat status;

    if (origin % pc_page_size)
        return pincache_fail(
            -EINVAL,
            "request->dmabuf_offset (%llu) and request->address (%p) have "
            "different offsets within a page: pass the offset of the byte at address",
            (unsigned long long)arguments->dmabuf_offset, arguments->address);
    if (fstat(arguments->dmabuf_fd, &status) < 0)
        return pincache_fail(-errno, "cannot use request->dmabuf_fd (%d): %s. Pass an open dma-buf",
                             arguments->dmabuf_fd, strerror(errno));
    attributes->values[PC_ATTRIBUTE_DMABUF_DEVICE] = status.st_dev;
    attributes->values[PC_ATTRIBUTE_DMABUF_INODE] = status.st_ino;
    attributes->values[PC_ATTRIBUTE_DMABUF_ORIGIN] = origin;
    return 0;
}

int pc_import_request(const struct pincache_request *source, struct pc_attributes *attributes,
                      struct pc_request *request)
{
    struct pincache_request *arguments = &request->arguments;

    if (!source)
        return pincache_fail(-EINVAL, "pincache_acquire_request: request is NULL");
    if (source->size < MIN_REQUEST_SIZE)
        return pincache_fail(
            -EINVAL, "request->size (%zu) is below %zu: set it to sizeof(struct pincache_request)",
            source->size, MIN_REQUEST_SIZE);
    if (pc_copy_sized_struct("request", source, sizeof(*arguments), arguments) < 0)
        return -EINVAL;
    if (arguments->mode > PINCACHE_MODE_BYPASS)
        return pincache_fail(-EINVAL, "request->mode (%u) is not a PINCACHE_MODE_ value",
                             arguments->mode);
    if (arguments->memory_type > PINCACHE_MEMORY_DMABUF)
        return pincache_fail(-EINVAL, "request->memory_type (%u) is not a PINCACHE_MEMORY_ value",
                             arguments->memory_type);

    bool is_dmabuf = arguments->memory_type == PINCACHE_MEMORY_DMABUF;
    *attributes = (struct pc_attributes){{[PC_ATTRIBUTE_KEY] = arguments->key,
                                          [PC_ATTRIBUTE_FLAGS] = arguments->registration_flags}};
    if (arguments->key || arguments->registration_flags || is_dmabuf)
        request->attributes = attributes;
    return is_dmabuf ? identify_dmabuf(arguments, attributes) : 0;
}
