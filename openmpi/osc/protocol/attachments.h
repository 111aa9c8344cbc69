/* The address ranges that a window exposes. A window that is not dynamic has exactly one. */
#ifndef OPENMPI_OSC_PROTOCOL_ATTACHMENTS_H
#define OPENMPI_OSC_PROTOCOL_ATTACHMENTS_H

#include "openmpi/osc/protocol/types.h"
#include "util/range.h"

struct pc_osc_attachment {
    uint64_t start, end;
    uint64_t max_end; /* the largest `end` of this and all earlier attachments */
};

/* A flat array, sorted by `start`, so that another process can copy it with one system call. */
struct pc_osc_attachments {
    struct pc_osc_attachment *items;
    size_t count;
    uint64_t version; /* incremented by each change */
};

[[nodiscard]] int pc_osc_add_attachment(struct pc_osc_attachments *attachments, const void *base,
                                        size_t size);
[[nodiscard]] int pc_osc_remove_attachment(struct pc_osc_attachments *attachments,
                                           const void *base);

/* Returns whether the attachments cover every block of `run`, whose offset is an address. */
bool pc_osc_is_attached(const struct pc_osc_attachments *attachments, struct pc_osc_run run);

/* Returns attached addresses around `address`, which must be attached. There may be more. */
struct pc_range pc_osc_find_attached_range(const struct pc_osc_attachments *attachments,
                                           uint64_t address);

/* Returns whether an attachment overlaps the addresses from `start` up to `end`. */
bool pc_osc_overlaps_attachment(const struct pc_osc_attachments *attachments, uint64_t start,
                                uint64_t end);

#endif
