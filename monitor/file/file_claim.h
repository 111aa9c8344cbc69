#ifndef MONITOR_FILE_FILE_CLAIM_H
#define MONITOR_FILE_FILE_CLAIM_H

#include "monitor/claim.h"
#include "monitor/descriptor.h"
#include "monitor/file/shadow.h"

/* A claim on part of a file. It uses any combination of a shadow, a timestamp and the notifier. */
struct pc_file_claim {
    struct pc_claim base;
    uint64_t inode;

    struct pc_shadow shadow;
    size_t huge_page_size; /* 0 unless the shadow is a hugetlb mapping */
    bool was_validated;    /* accessed atomically */

    struct pc_descriptor timestamp_file; /* constant; `fd` is negative if there is none */
    bool holds_timestamp_file;           /* needs the process lock */
    uint64_t timestamp;     /* the file's when all pages were last unchanged, or 0; atomic */
    size_t rescanned_bytes; /* of the shadow, since `timestamp` became outdated; atomic */

    bool uses_notifier; /* constant */
    /* These belong to notifier.c, and need the process lock. */
    bool is_subscribed, is_anonymous;
    int watch_descriptor; /* inotify's, or negative */
    LIST_ENTRY(pc_file_claim) link;
};

static inline bool pc_file_claim_has_shadow(const struct pc_file_claim *claim)
{
    return claim->shadow.range.end != 0;
}

#endif
