/*
 * The claim backend for CUDA devices. The driver reports no free, so each hit asks it for the IDs
 * of the segments that the acquired range overlaps.
 */
#include "monitor/cuda/poller.h"

#include <errno.h>
#include <stdlib.h>

static void free_claim(struct pc_cuda_claim *claim)
{
    free(claim->segments);
    free(claim);
}

/* One reservation holds many allocations, so a claim covers only the request. */
static int create_claim(const struct pc_claim_request *request, struct pc_claim **out)
{
    const struct pc_cuda_driver *driver = pc_cuda_find_driver();

    if (!driver)
        return -EOPNOTSUPP;

    struct pc_cuda_claim *claim = malloc(sizeof(*claim));

    if (!claim)
        return -ENOMEM;
    *claim = (struct pc_cuda_claim){.base = {.range = request->range,
                                             .validates_on_hit = true,
                                             .detects_unmap = true,
                                             .serves_one_miss = true,
                                             .is_device_memory = true},
                                    .driver = driver};

    int ret = pc_cuda_record_segments(claim, request->bytes) ?: pc_cuda_poller_add_claim(claim);

    if (ret < 0)
        free_claim(claim);
    else
        *out = &claim->base;
    return ret;
}

static void destroy_claim(struct pc_claim *base)
{
    struct pc_cuda_claim *claim = PC_CONTAINER_OF(base, struct pc_cuda_claim, base);

    pc_cuda_poller_remove_claim(claim);
    free_claim(claim);
}

static int validate_claim(struct pc_claim *base, struct pc_range range, bool)
{
    return pc_cuda_validate_segments(PC_CONTAINER_OF(base, struct pc_cuda_claim, base), range)
               ? 1
               : -ESTALE;
}

const struct pc_claim_backend pc_cuda_backend = {
    .mapping_kinds = 1 << PC_MAPPING_DEVICE,
    .create_claim = create_claim,
    .destroy_claim = destroy_claim,
    .validate_claim = validate_claim,
    .stop_backend = pc_cuda_poller_stop,
    .reset_after_fork = pc_cuda_poller_reset_after_fork,
};
