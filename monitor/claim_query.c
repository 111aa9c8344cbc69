/* Finds, creates and validates the claim of a range. Only this file names the claim backends. */
#include "monitor/claim_query.h"

#include "monitor/claim.h"
#include "monitor/code_scan/code_scan.h"
#include "monitor/coverage.h"
#include "monitor/in_flight.h"
#include "monitor/known_mappings.h"
#include "monitor/monitor.h"
#include "monitor/subscribers.h"
#include "monitor/vma_map.h"
#include "util/cancellation.h"

#include <pincache/stats.h>

#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>

extern const struct pc_claim_backend pc_file_backend, pc_cuda_backend;

/* In the order in which they are asked. */
static const struct pc_claim_backend *const backends[] = {&pc_file_backend, &pc_cuda_backend};

static bool contains_range(struct pc_range outer, struct pc_range inner)
{
    return outer.start <= inner.start && inner.end <= outer.end;
}

/* Returns whether a mapping that libc has created could be replaced without passing a hook. */
static bool can_bypass_unmap_hooks(const struct pc_subscriber *subscriber)
{
    uint32_t status = pc_monitor_get_status();

    /* An io_uring can discard pages, but cannot map or unmap. */
    return (status & (PC_STATUS_HOOKS_BYPASSED | PC_STATUS_HOOKS_SUSPENDED)) ||
           ((subscriber->backend_mask & PINCACHE_MONITOR_USERFAULTFD) &&
            (pc_code_scan_get_bypasses() & ~PC_BYPASS_IO_URING));
}

static bool is_hooked(struct pc_coverage coverage, struct pc_range range)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    return coverage.has_hooks && pc_vma_covers_range(range, PC_VMA_HOOKED);
}

static bool is_backend_for_kind(const struct pc_claim_backend *backend, enum pc_mapping_kind kind)
{
    return backend->mapping_kinds >> kind & 1;
}

/* Returns whether a backend may claim memory that is otherwise uncached for `reason`. */
static bool has_backend(enum pc_uncached_reason reason) PC_REQUIRES(PC_PROCESS_LOCK)
{
    enum pc_mapping_kind kind = reason == PC_UNCACHED_SHARED ? PC_MAPPING_SHARED
                                : reason == PC_UNCACHED_FILE ? PC_MAPPING_FILE
                                                             : PC_MAPPING_DEVICE;

    if (kind == PC_MAPPING_DEVICE && reason != PC_UNCACHED_DEVICE)
        return false;
    for (size_t i = 0; i < countof(backends); i++)
        if (is_backend_for_kind(backends[i], kind) &&
            (!backends[i]->is_available || backends[i]->is_available()))
            return true;
    return false;
}

static bool serves_request(const struct pc_claim *claim, struct pc_range range,
                           struct pc_claim_options options) PC_REQUIRES(PC_PROCESS_LOCK)
{
    bool is_placeholder = !claim->backend && claim->reference_count;

    if (claim->is_retired || is_placeholder || (options.needs_exact && claim->is_inexact))
        return false;
    if (claim->is_for_mixed_range)
        return contains_range(range, claim->range);
    return claim->serves_one_miss
               ? !claim->reference_count && claim->bytes.start == options.bytes.start &&
                     claim->bytes.end == options.bytes.end
               : contains_range(claim->range, range);
}

static struct pc_claim *find_claim(struct pc_range range, struct pc_claim_options options)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_claim *claim = nullptr;

    while ((claim = pc_claims_find_next(claim, range)) && !serves_request(claim, range, options))
        continue;
    return claim;
}

/* Sets the conditions under which an unmap of `range` is noticed, or the reason why it is not. */
static void monitor_unmaps(struct pc_claim *claim, struct pc_coverage coverage,
                           struct pc_range range, struct pc_range_info *info)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (claim->detects_unmap) {
        /* A watch is not needed for freshness here, but lets an unmapped file be unpinned soon. */
        if (claim->mapping.kind == PC_MAPPING_SHARED && !claim->mapping.is_system_v &&
            (pc_code_scan_get_bypasses() & ~PC_BYPASS_IO_URING) && coverage.has_watches)
            pc_classify_monitor_unmaps(range, coverage, info);
        *info = (struct pc_range_info){
            .extent = range,
            .validation_flags =
                PC_CLAIM_DETECTS_UNMAP |
                (is_hooked(coverage, range) ? PC_REQUIRES_HOOKS : PC_VALIDATE_ON_HIT)};
        if (!pc_in_flight_exclude(range, &info->extent))
            info->uncached_reason = PC_UNCACHED_RACED;
        return;
    }
    pc_classify_monitor_unmaps(range, coverage, info);
    info->extent = (struct pc_range){MAX(info->extent.start, claim->range.start),
                                     MIN(info->extent.end, claim->range.end)};
}

int pc_monitor_query_claim(const struct pc_subscriber *subscriber, struct pc_range range,
                           struct pc_claim_options options, struct pc_range_info *info)
{
    struct pc_coverage coverage = pc_coverage_get(subscriber);
    enum pc_uncached_reason reason = info->uncached_reason;

    if (!has_backend(reason) || !pc_vma_map_is_complete() ||
        !(coverage.has_hooks || coverage.has_watches))
        return 0;
    if (pc_vma_covers_range(range, PC_VMA_PROMISED)) {
        pc_classify_monitor_unmaps(range, coverage, info);
        return 0;
    }
    struct pc_claim *claim = find_claim(range, options);
    if (!claim)
        return -ENOENT;
    if (claim->uncached_reason)
        reason = claim->uncached_reason;
    /* The claim may be that of an earlier mapping, which was unmapped while nothing watched it. */
    if (claim->backend && !claim->serves_one_miss &&
        (!is_hooked(coverage, range) || can_bypass_unmap_hooks(subscriber)) &&
        !pc_vma_covers_range(range, PC_VMA_WATCHED) &&
        !pc_maps_has_same_object(range, &claim->mapping)) {
        pc_claim_retire(claim);
        return -ENOENT;
    }
    bool unpins_when_idle = claim->policy == PC_CLAIM_SHARE ||
                            (claim->policy == PC_CLAIM_CACHE_READ_ONLY && options.is_writable);
    if (claim->policy == PC_CLAIM_REFUSE || (unpins_when_idle && options.needs_exact))
        info->uncached_reason = reason;
    else
        monitor_unmaps(claim, coverage, range, info);
    info->is_device_memory = claim->is_device_memory;
    info->device_index = claim->device_index;
    if (info->uncached_reason != PC_CACHEABLE) {
        if (claim->serves_one_miss || (claim->backend && !claim->outlives_regions))
            pc_claim_retire(claim);
        return 0;
    }
    info->claim = claim;
    info->idle_reason = unpins_when_idle ? reason : PC_CACHEABLE;
    info->validation_flags |= PC_HAS_CLAIM | (claim->validates_on_hit ? PC_VALIDATE_CLAIM : 0) |
                              (claim->is_inexact ? PC_INEXACT_CLAIM : 0) |
                              (unpins_when_idle ? PC_UNPIN_WHEN_IDLE : 0);
    return 0;
}

static void destroy_claim(struct pc_claim *claim) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    if (claim->backend)
        claim->backend->destroy_claim(claim);
    else
        free(claim);
}

static void destroy_garbage_and_unlock(void) PC_RELEASES(PC_PROCESS_LOCK)
{
    struct pc_claim_list garbage = TAILQ_HEAD_INITIALIZER(garbage);

    pc_claims_take_garbage(&garbage);
    pc_monitor_release_lock();
    for (struct pc_claim *claim = TAILQ_FIRST(&garbage), *next; claim; claim = next) {
        next = TAILQ_NEXT(claim, link);
        destroy_claim(claim);
    }
}

/* Sets the members of `request` that describe the mappings of request->range. */
[[nodiscard]] static int describe_mappings(struct pc_claim_request *request)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_mapping *mapping = &request->mapping, next;
    bool is_known = !request->may_miss_unmap && pc_known_mappings_find(request->range, mapping);
    int ret = is_known ? 0 : pc_maps_find(request->range.start, mapping);
    struct pc_range extent = mapping->range;

    if (ret == 0 && !is_known && pc_in_flight_exclude(extent, &extent))
        pc_known_mappings_add(mapping);
    request->first_mapping_end = mapping->range.end;
    request->is_uniform = true;
    while (ret == 0 && mapping->range.end < request->range.end &&
           (ret = pc_maps_find(mapping->range.end, &next)) == 0) {
        request->is_uniform &= pc_mappings_have_same_object(mapping, &next);
        mapping->range.end = next.range.end;
    }
    extent = request->range;
    return ret == 0 && !pc_in_flight_exclude(extent, &extent) ? -EAGAIN : ret;
}

/* Returns the claim of the first backend that accepts the request, or else a refusal. */
[[nodiscard]] static int create_claim(const struct pc_claim_request *request, struct pc_claim **out)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    for (size_t i = 0; i < countof(backends); i++) {
        int ret = is_backend_for_kind(backends[i], request->mapping.kind)
                      ? backends[i]->create_claim(request, out)
                      : -EOPNOTSUPP;

        if (ret == 0)
            (*out)->backend = backends[i];
        if (ret != -EOPNOTSUPP)
            return ret;
    }
    /* One such mapping holds many allocations, which come and go without a memory call. */
    if (request->mapping.kind == PC_MAPPING_DEVICE)
        return -EOPNOTSUPP;
    *out = malloc(sizeof(**out));
    if (!*out)
        return -ENOMEM;
    **out =
        (struct pc_claim){.range = request->is_uniform ? request->mapping.range : request->range,
                          .policy = PC_CLAIM_REFUSE,
                          .is_for_mixed_range = !request->is_uniform};
    return 0;
}

/* Adds `claim` to the table. Claims of an earlier mapping at its address must not be found again.
 */
static void publish_claim(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (struct pc_claim *other = nullptr; (other = pc_claims_find_next(other, claim->range));)
        if (other->backend && !pc_mappings_have_same_object(&other->mapping, &claim->mapping))
            pc_claim_retire(other);
    pc_claims_insert(claim);
}

int pc_monitor_claim_range(const struct pc_subscriber *subscriber, struct pc_range range,
                           struct pc_claim_options options)
{
    PC_DISABLE_CANCELLATION();
    struct pc_claim_request request = {
        .range = range, .bytes = options.bytes, .needs_exact = options.needs_exact};
    struct pc_claim *claim = nullptr;

    pc_monitor_acquire_lock();
    request.may_miss_unmap =
        !is_hooked(pc_coverage_get(subscriber), range) || can_bypass_unmap_hooks(subscriber);
    request.must_detect_bypass = pc_coverage_get(subscriber).allows_watches;
    request.is_mapped_here = pc_vma_covers_range(range, PC_VMA_MAPPED_HERE);
    int ret = describe_mappings(&request);
    if (ret < 0) {
        pc_monitor_release_lock();
        return ret;
    }
    /* These record a change of the mapping, or of `range`, while the lock is not held. */
    struct pc_claim placeholder = {.range = request.mapping.range, .reference_count = 1};
    placeholder.is_retired = !pc_in_flight_exclude(placeholder.range, &placeholder.range);
    struct pc_claim range_placeholder = {.range = range, .reference_count = 1};
    pc_claims_insert(&placeholder);
    pc_claims_insert(&range_placeholder);
    pc_monitor_release_lock();

    ret = create_claim(&request, &claim);

    pc_monitor_acquire_lock();
    pc_claims_remove(&placeholder);
    pc_claims_remove(&range_placeholder);
    /* The kernel may have split or merged the mapping since it was recorded. */
    if (ret == -EAGAIN)
        pc_known_mappings_remove(range);
    if (ret == 0) {
        claim->mapping = request.mapping;
        claim->bytes = options.bytes;
        /* A change of another part of the mapping must not keep this part from being cached. */
        if (placeholder.is_retired)
            claim->range = range;
        claim->is_retired |= range_placeholder.is_retired || find_claim(range, options);
        publish_claim(claim);
    }
    destroy_garbage_and_unlock();
    return ret;
}

void pc_monitor_reference_claim(struct pc_claim *claim)
{
    pc_claim_add_reference(claim);
}

void pc_monitor_release_claim(struct pc_claim *claim)
{
    PC_DISABLE_CANCELLATION();

    pc_monitor_acquire_lock();
    pc_claim_drop_reference(claim);
    destroy_garbage_and_unlock();
}

int pc_monitor_validate_claim(const struct pc_subscriber *subscriber, struct pc_claim *claim,
                              struct pc_range bytes, unsigned validation_flags)
{
    int ret = claim->backend->validate_claim(claim, bytes,
                                             (validation_flags & PC_VALIDATE_ON_HIT) ||
                                                 can_bypass_unmap_hooks(subscriber));

    if (ret == -ESTALE) {
        pc_monitor_acquire_lock();
        pc_claim_retire(claim);
        pc_monitor_release_lock();
    }
    return ret;
}

struct pc_range pc_monitor_get_claimed_bytes(const struct pc_claim *claim, struct pc_range range)
{
    return claim->serves_one_miss ? claim->bytes : range;
}

int pc_monitor_promise_range(const struct pc_subscriber *subscriber, struct pc_range range)
{
    struct pc_coverage coverage = pc_coverage_get(subscriber);
    struct pc_range_info info;
    int ret = pc_classify_range(range, coverage, &info);

    if (ret < 0 || info.uncached_reason == PC_CACHEABLE)
        return ret;
    for (uintptr_t address = range.start; address < range.end;) {
        struct pc_mapping mapping;

        /* userfaultfd does not report the detaching of a System V segment. */
        if (pc_maps_find(address, &mapping) < 0 || mapping.kind == PC_MAPPING_DEVICE ||
            (mapping.is_system_v &&
             (!is_hooked(coverage, range) || can_bypass_unmap_hooks(subscriber))))
            return -EOPNOTSUPP;
        address = mapping.range.end;
    }
    pc_classify_monitor_unmaps(range, coverage, &info);
    if (info.uncached_reason != PC_CACHEABLE)
        return info.uncached_reason == PC_UNCACHED_UNMONITORED ? -EOPNOTSUPP : -EAGAIN;
    pc_subscribers_invalidate(range, PC_VALIDATE_CLAIM);
    pc_vma_update(range, 0, PC_VMA_PROMISED);
    return 0;
}

void pc_claims_stop_backends(void)
{
    pc_monitor_acquire_lock();
    pc_claims_retire_range(PC_ALL_ADDRESSES, false);
    pc_vma_update_matching(PC_ALL_ADDRESSES, PC_VMA_PROMISED, PC_VMA_PROMISED, 0);
    destroy_garbage_and_unlock();
    for (size_t i = 0; i < countof(backends); i++)
        if (backends[i]->stop_backend)
            backends[i]->stop_backend();
}

void pc_claims_reset_after_fork(void)
{
    for (size_t i = 0; i < countof(backends); i++)
        if (backends[i]->reset_after_fork)
            backends[i]->reset_after_fork();
    pc_claims_reset_table();
}
