/*
 * The claim backend for shared memory and mapped files. Any process that has the file can remove
 * its pages, by a punch, a truncation or MADV_REMOVE. Each claim uses the first of these methods
 * that works for its mapping:
 *
 * 1. Seals, with which the kernel refuses those calls.
 * 2. The notifier (notifier.h), for a file that inotify can watch, and for shared anonymous memory
 *    that no other process has.
 * 3. A shadow (shadow.h), for a shared mapping. A timestamp may save reading it.
 * 4. A timestamp (timestamp.h), for a private mapping. A pin copies each page of such a mapping,
 *    and only a truncation discards the copies.
 */
#include "monitor/code_scan/code_scan.h"
#include "monitor/doorbell.h"
#include "monitor/file/fork_relatives.h"
#include "monitor/file/locate.h"
#include "monitor/file/notifier.h"
#include "monitor/file/pagemap.h"
#include "monitor/file/timestamp.h"
#include "monitor/lock.h"
#include "util/compiler.h"

#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

/* A shadow costs several pins. After this many in a row have served no hit, fewer are created. */
static constexpr unsigned MAX_UNUSED_SHADOWS = 64;

/* The system call of a scan costs as much as scanning this many more bytes. */
static constexpr size_t SCAN_OVERHEAD_BYTES = 256 << 10;

/* All are accessed atomically. */
static unsigned unused_shadow_count, skipped_shadow_count;
static uint64_t skipped_ranges[1024]; /* hashes of the ranges that were denied a shadow */

static struct pc_file_claim *get_file_claim(struct pc_claim *claim)
{
    return PC_CONTAINER_OF(claim, struct pc_file_claim, base);
}

/* While shadows go unused, one is created only for a range that recurs, and for a sample. */
static bool should_create_shadow(const struct pc_claim_request *request,
                                 enum pc_claim_policy policy)
{
    if (request->needs_exact || PC_LOAD_RELAXED(unused_shadow_count) < MAX_UNUSED_SHADOWS)
        return true;
    uint64_t hash = ((request->mapping.inode << 40) + request->range.start) * 0x9e3779b97f4a7c15;
    uint64_t *slot = &skipped_ranges[(hash >> 40) % countof(skipped_ranges)];

    return (policy != PC_CLAIM_SHARE &&
            __atomic_exchange_n(slot, hash, __ATOMIC_RELAXED) == hash) ||
           __atomic_add_fetch(&skipped_shadow_count, 1, __ATOMIC_RELAXED) % MAX_UNUSED_SHADOWS == 0;
}

static struct pc_range round_to_huge_pages(const struct pc_file_claim *claim, struct pc_range range)
{
    size_t size = MAX(claim->huge_page_size, pc_page_size);

    return (struct pc_range){range.start & -size, roundup(range.end, size)};
}

/* Limits the claim to the requested range, because a shadow allocates each page that it covers. */
[[nodiscard]] static int add_shadow(struct pc_file_claim *claim,
                                    const struct pc_claim_request *request,
                                    const struct pc_file *file) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    if (request->mapping.kind != PC_MAPPING_SHARED || !pc_shadow_is_supported())
        return -EOPNOTSUPP;
    if (!should_create_shadow(request, claim->base.policy))
        return -ENOSPC;
    struct pc_shadow shadow;
    claim->huge_page_size = file->huge_page_size;
    struct pc_range range = round_to_huge_pages(claim, request->range);
    int ret = pc_shadow_create(&request->mapping, range,
                               file->huge_page_size ? file->application_fd : -1, &shadow);

    if (ret < 0)
        return ret;
    claim->shadow = shadow;
    claim->base.range = range;
    claim->base.outlives_regions = false;
    return 0;
}

/* Returns whether `timestamp` shows no truncation below the end of `range`. */
static bool covers_range(const struct pc_timestamp *timestamp, const struct pc_mapping *mapping,
                         struct pc_range range)
{
    return timestamp->size > range.end - pc_page_size - mapping->origin;
}

static bool hold_timestamp_file(struct pc_file_claim *claim, const struct pc_file *file)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_descriptor descriptor;

    if (file->path_fd < 0 || file->huge_page_size)
        return false;
    pc_monitor_acquire_lock();
    bool is_held = claim->holds_timestamp_file = pc_timestamp_hold_file(file->path_fd, &descriptor);
    pc_monitor_release_lock();
    if (is_held)
        claim->timestamp_file = descriptor;
    return is_held;
}

/* A child can run MADV_REMOVE through an io_uring without passing the hooks. */
static void ring_doorbells_if_bypassed(void)
{
    if (pc_code_scan_get_bypasses())
        pc_doorbell_ring_all();
}

static void register_fork_handler(void)
{
    pthread_atfork(nullptr, nullptr, ring_doorbells_if_bypassed);
}

/*
 * Only a process that has inherited the mapping can remove pages of shared anonymous memory. Those
 * that are forked from now on ring the doorbell from their hooks, provided that nothing bypasses
 * the hooks. A bypass that appears later rings it too.
 */
static bool subscribe_anonymous(struct pc_file_claim *claim, const struct pc_claim_request *request,
                                const struct pc_file *file) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    unsigned relevant_bypasses = request->must_detect_bypass ? ~0U : ~(unsigned)PC_BYPASS_IO_URING;

    if (request->needs_exact || (pc_code_scan_get_bypasses() & relevant_bypasses) ||
        pc_may_have_fork_relatives(request->is_mapped_here) || !pc_notifier_start())
        return false;
    pthread_once(&once, register_fork_handler);
    claim->is_anonymous = claim->base.is_inexact = true;
    if (pc_notifier_subscribe(claim, file->path_fd) &&
        !pc_may_have_fork_relatives(request->is_mapped_here) &&
        !(pc_code_scan_get_bypasses() & relevant_bypasses))
        return true;
    pc_monitor_acquire_lock();
    pc_notifier_unsubscribe(claim);
    claim->base.is_inexact = false;
    pc_monitor_release_lock();
    return false;
}

static bool can_use_inotify(const struct pc_claim_request *request, const struct pc_file *file)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    bool is_shared = request->mapping.kind == PC_MAPPING_SHARED;

    /* A disk's page cache also loses pages without an event, as by asynchronous direct I/O. */
    if (file->path_fd < 0 || file->kind == PC_FILE_OTHER ||
        (is_shared && file->kind == PC_FILE_DISK))
        return false;
    /* userfaultfd cannot report the unmap of a shared mapping of a file opened for reading. */
    if (is_shared && !request->mapping.is_writable && pc_code_scan_get_bypasses())
        return false;
    if (file->kind != PC_FILE_MEMFD || (!is_shared && !file->huge_page_size))
        return pc_notifier_start();
    return pc_notifier_may_see_memfd_punch() && pc_notifier_start() &&
           pc_notifier_may_see_memfd_punch();
}

/* A write() raises the same event as a punch. Where that would matter, a shadow tells them apart.
 */
static bool subscribe_file(struct pc_file_claim *claim, const struct pc_claim_request *request,
                           const struct pc_file *file) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    if (!can_use_inotify(request, file))
        return false;
    bool has_shadow = (request->needs_exact || pc_notifier_was_modified(claim->inode)) &&
                      add_shadow(claim, request, file) == 0;
    claim->base.is_inexact =
        !has_shadow && !request->needs_exact && request->mapping.kind == PC_MAPPING_SHARED;
    if (!pc_notifier_subscribe(claim, file->path_fd)) {
        claim->base.is_inexact = false;
        return false;
    }
    /* A page that was removed before the subscription would be reported at an unrelated event. */
    if (has_shadow && pc_shadow_check_range(&claim->shadow, claim->shadow.range) < 0) {
        pc_monitor_acquire_lock();
        claim->base.is_retired = true;
        pc_monitor_release_lock();
    }
    return true;
}

[[nodiscard]] static int use_shadow(struct pc_file_claim *claim,
                                    const struct pc_claim_request *request,
                                    const struct pc_file *file) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    claim->base.detects_unmap = !request->may_miss_unmap || pc_maps_has_fast_query();
    /* userfaultfd reports neither remap_file_pages() nor the detaching of a System V segment. */
    if (!claim->base.detects_unmap)
        return -EOPNOTSUPP;
    /* The kernel learns of a device's write to a file's page only when the page is unpinned. */
    claim->base.policy = file->kind == PC_FILE_OTHER  ? PC_CLAIM_SHARE
                         : file->kind == PC_FILE_DISK ? PC_CLAIM_CACHE_READ_ONLY
                                                      : PC_CLAIM_CACHE;
    int ret = pc_file_claim_has_shadow(claim) ? 0 : add_shadow(claim, request, file);

    if (ret == 0 && claim->base.policy == PC_CLAIM_CACHE && pc_timestamp_detects_punch())
        hold_timestamp_file(claim, file);
    return ret;
}

[[nodiscard]] static int use_timestamp(struct pc_file_claim *claim,
                                       const struct pc_claim_request *request,
                                       const struct pc_file *file) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_timestamp timestamp;

    if (file->path_fd < 0 || file->huge_page_size || file->kind == PC_FILE_OTHER)
        return -EOPNOTSUPP;
    if (!hold_timestamp_file(claim, file) ||
        !pc_timestamp_read(&claim->timestamp_file, true, &timestamp) || !timestamp.is_settled ||
        !covers_range(&timestamp, &request->mapping, request->range))
        return -EBUSY;
    claim->timestamp = timestamp.value;
    /* Pages beyond the end of the file may be in the middle of a truncation. */
    claim->base.range.end =
        MIN(claim->base.range.end, request->mapping.origin + pc_align_page_up(timestamp.size));
    return 0;
}

[[nodiscard]] static int select_method(struct pc_file_claim *claim,
                                       const struct pc_claim_request *request,
                                       const struct pc_file *file) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    if (file->kind == PC_FILE_UNKNOWN)
        return -EOPNOTSUPP;
    /* No event reports a direct remap_file_pages(), so each hit must check the mapping. */
    if (request->mapping.kind == PC_MAPPING_SHARED && request->may_miss_unmap) {
        claim->base.validates_on_hit = true;
        return use_shadow(claim, request, file);
    }
    if (file->is_sealed)
        return 0;
    claim->uses_notifier = file->kind == PC_FILE_ANONYMOUS
                               ? subscribe_anonymous(claim, request, file)
                               : subscribe_file(claim, request, file);
    if (claim->uses_notifier)
        return 0;
    claim->base.validates_on_hit = true;
    return request->mapping.kind == PC_MAPPING_SHARED ? use_shadow(claim, request, file)
                                                      : use_timestamp(claim, request, file);
}

static void release_file(struct pc_file_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK)
{
    pc_notifier_unsubscribe(claim);
    if (claim->holds_timestamp_file)
        pc_timestamp_release_file(&claim->timestamp_file);
    claim->holds_timestamp_file = false;
}

static void destroy_claim(struct pc_claim *base) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_file_claim *claim = get_file_claim(base);

    pc_monitor_acquire_lock();
    release_file(claim);
    pc_monitor_release_lock();
    if (pc_file_claim_has_shadow(claim)) {
        pc_shadow_destroy(&claim->shadow);
        if (base->validates_on_hit && !PC_LOAD_RELAXED(claim->was_validated) &&
            PC_LOAD_RELAXED(unused_shadow_count) < MAX_UNUSED_SHADOWS)
            __atomic_fetch_add(&unused_shadow_count, 1, __ATOMIC_RELAXED);
    }
    free(claim);
}

static int create_claim(const struct pc_claim_request *request, struct pc_claim **out)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_file file;
    int ret = request->is_uniform ? pc_file_locate(request, &file) : -EOPNOTSUPP;

    if (ret < 0)
        return ret;
    struct pc_file_claim *claim = malloc(sizeof(*claim));
    if (claim)
        *claim = (struct pc_file_claim){
            .base = {.range = request->mapping.range, .outlives_regions = true},
            .inode = request->mapping.inode,
            .timestamp_file.fd = -1};
    ret = claim ? select_method(claim, request, &file) : -ENOMEM;
    if (file.path_fd >= 0)
        close(file.path_fd);
    if (ret == 0)
        *out = &claim->base;
    else if (claim)
        destroy_claim(&claim->base);
    return ret;
}

/*
 * Checks the shadow of `range`, unless the timestamp shows that the file is unchanged. The stores
 * of the application also change the timestamp. A new one is therefore recorded, by a scan of the
 * whole shadow, once the scans that it would have saved have cost as much.
 */
[[nodiscard]] static int check_shadow(struct pc_file_claim *claim, struct pc_range range)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_range whole = claim->base.range;
    struct pc_timestamp timestamp;

    if (claim->timestamp_file.fd >= 0 &&
        pc_timestamp_read(&claim->timestamp_file, false, &timestamp)) {
        if (timestamp.value == PC_LOAD_RELAXED(claim->timestamp))
            return 0;
        if (__atomic_add_fetch(&claim->rescanned_bytes,
                               range.end - range.start + SCAN_OVERHEAD_BYTES,
                               __ATOMIC_RELAXED) >= whole.end - whole.start) {
            PC_STORE_RELAXED(claim->rescanned_bytes, 0);
            if (covers_range(&timestamp, &claim->base.mapping, whole) &&
                pc_shadow_check_range(&claim->shadow, whole) == 0) {
                PC_STORE_RELAXED(claim->timestamp, timestamp.value);
                return 0;
            }
        }
    }
    return pc_shadow_check_range(&claim->shadow, range);
}

static bool is_same_mapping(const struct pc_claim *claim, struct pc_range range)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    pc_monitor_acquire_lock();
    bool is_same = pc_maps_has_fast_query() && pc_maps_has_same_object(range, &claim->mapping);
    pc_monitor_release_lock();
    return is_same;
}

static int validate_claim(struct pc_claim *base, struct pc_range bytes, bool may_miss_unmap)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_file_claim *claim = get_file_claim(base);
    struct pc_range range = {pc_align_page_down(bytes.start), pc_align_page_up(bytes.end)};
    struct pc_timestamp timestamp;

    if (!base->validates_on_hit && !(claim->uses_notifier && pc_notifier_has_pending_event()))
        return 0;
    if (!pc_file_claim_has_shadow(claim)) {
        if (claim->uses_notifier)
            return pc_notifier_wait_for_events();
        return pc_timestamp_read(&claim->timestamp_file, false, &timestamp) &&
                       timestamp.value == claim->timestamp
                   ? 1
                   : -ESTALE;
    }
    if (base->detects_unmap && may_miss_unmap && !is_same_mapping(base, range))
        return -ESTALE;
    int ret = check_shadow(claim, range);
    if (ret == 0 && !PC_LOAD_RELAXED(claim->was_validated)) {
        PC_STORE_RELAXED(claim->was_validated, true);
        PC_STORE_RELAXED(unused_shadow_count, 0);
    }
    return ret < 0 ? ret : 1;
}

/* The file must not stay mapped or open after the application's munmap, or sealing it would fail.
 */
static void drop_range(struct pc_claim *base, struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_file_claim *claim = get_file_claim(base);

    if (pc_file_claim_has_shadow(claim))
        pc_shadow_drop_range(&claim->shadow, round_to_huge_pages(claim, range));
    if (range.start == base->range.start && range.end == base->range.end &&
        !pc_has_private_descriptors)
        release_file(claim);
}

static void stop_backend(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    pc_notifier_stop();
    pc_monitor_acquire_lock();
    pc_pagemap_close();
    pc_monitor_release_lock();
    PC_STORE_RELAXED(unused_shadow_count, 0);
}

static void reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    pc_notifier_reset_after_fork();
    pc_fork_relatives_reset();
    pc_pagemap_close();
    pc_shadow_reset_after_fork();
    pc_timestamp_release_all();
}

const struct pc_claim_backend pc_file_backend = {
    .mapping_kinds = 1U << PC_MAPPING_SHARED | 1U << PC_MAPPING_FILE,
    .create_claim = create_claim,
    .destroy_claim = destroy_claim,
    .validate_claim = validate_claim,
    .drop_range = drop_range,
    .stop_backend = stop_backend,
    .reset_after_fork = reset_after_fork,
};
