/* An acquire on its way through the slow path. */
#ifndef RCACHE_REQUEST_H
#define RCACHE_REQUEST_H

#include "util/process.h"
#include "util/range.h"

#include <pincache/rcache.h>

#include <errno.h>

enum pc_attribute : uint8_t {
    PC_ATTRIBUTE_KEY,
    PC_ATTRIBUTE_FLAGS,
    PC_ATTRIBUTE_DMABUF_DEVICE, /* st_dev */
    PC_ATTRIBUTE_DMABUF_INODE,  /* st_ino */
    PC_ATTRIBUTE_DMABUF_ORIGIN, /* the address of offset 0 */
    PC_ATTRIBUTE_COUNT
};

/* A region serves only requests with equal attributes. A plain request has none. */
struct pc_attributes {
    uint64_t values[PC_ATTRIBUTE_COUNT];
};

struct pc_request {
    struct pincache_request arguments;
    const struct pc_attributes *attributes; /* nullptr for a plain request */
    struct pc_range range;                  /* the requested bytes, rounded out to pages */
    bool skip_merge;                        /* `pin` has failed for a larger range or more rights */
    bool has_waited; /* for another thread's `pin`; a request does so only once */
    bool skip_index; /* cached regions cannot be validated now, so pin an uncached one */
    bool is_claim_refused;
    uint8_t claim_count; /* calls of pc_monitor_claim_range() */
};

static inline struct pc_range pc_request_get_bytes(const struct pc_request *request)
{
    uintptr_t start = (uintptr_t)request->arguments.address;

    return (struct pc_range){start, start + request->arguments.length};
}

/* Checks the rights and the bytes, and sets request->range. Returns 0, or -EINVAL with a message.
 */
[[nodiscard, gnu::always_inline]] static inline int pc_check_request(struct pc_request *request)
{
    const struct pincache_request *arguments = &request->arguments;

    if (arguments->access > PINCACHE_HIT_ACCESS_MASK)
        return pincache_fail(
            -EINVAL,
            "access (0x%x) has unknown bits: combine only PINCACHE_LOCAL_WRITE and "
            "the three PINCACHE_REMOTE_ rights",
            arguments->access);
    if (!arguments->length)
        return pincache_fail(-EINVAL, "a length of 0 cannot be registered: skip the call");
    if (!pc_make_range(arguments->address, arguments->length, pc_page_size, &request->range))
        return pincache_fail(
            -EINVAL, "address (%p) plus length (%zu) wraps around the address space: check both",
            arguments->address, arguments->length);
    return 0;
}

/*
 * Checks the members of `source` that only pincache_acquire_request() has, and copies it into
 * `request`, which is zeroed. Points request->attributes to `attributes` unless the request is
 * plain. Returns 0, or a negative errno with an error message.
 */
[[nodiscard]] int pc_import_request(const struct pincache_request *source,
                                    struct pc_attributes *attributes, struct pc_request *request);

#endif
