#include "btl/verbs/buffers.h"

#include "btl/verbs/wire.h"

#include <sys/resource.h>

static constexpr uint32_t SLAB_BUFFERS = 32;
static constexpr uint32_t MAX_BUFFERS = 1 << 20;
static constexpr uint32_t MIN_RECEIVE_BUDGET = 16;
static constexpr uint32_t MAX_RECEIVE_BUDGET = 1024;

static_assert(sizeof(struct pc_verbs_receive_metadata) >= sizeof(struct pc_verbs_bounce_metadata));

/* One eighth of RLIMIT_MEMLOCK, so that most of a small limit remains for the application. */
static uint32_t get_receive_budget(void)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    return MAX(MIN(limit.rlim_cur / 8 / PC_VERBS_BUFFER_SIZE, MAX_RECEIVE_BUDGET),
               MIN_RECEIVE_BUDGET);
}

int pc_verbs_create_buffers(struct pc_verbs_buffers *buffers, struct pc_verbs_device *device)
{
    struct pincache_verbs_pool_config config = {
        .payload_size = PC_VERBS_BUFFER_SIZE,
        .slab_buffers = SLAB_BUFFERS,
        .max_buffers = MAX_BUFFERS,
        .flags = PINCACHE_VERBS_RECEIVE,
        .extra_size = sizeof(struct pc_verbs_receive_metadata),
        .registrar = device->base.slab_registrar,
        .page_size = pc_module_get_slab_page_size(&device->base)};
    int ret = pincache_verbs_pool_create(device->pd, &config, &buffers->pool);
    uint32_t index;

    buffers->receive_budget = get_receive_budget();
    while (ret == 0 && buffers->free_bounce_count < PC_VERBS_BOUNCE_BUFFERS &&
           (ret = pincache_verbs_pool_take(buffers->pool, &index)) == 0)
        buffers->free_bounce_buffers[buffers->free_bounce_count++] =
            pincache_verbs_pool_at(buffers->pool, index);
    return ret;
}

void pc_verbs_destroy_buffers(struct pc_verbs_buffers *buffers)
{
    if (buffers->pool)
        pincache_verbs_pool_destroy(buffers->pool);
}

int pc_verbs_take_receive_buffer(struct pc_verbs_buffers *buffers,
                                 struct pincache_verbs_buffer **out)
{
    uint32_t index;
    int ret = pincache_verbs_pool_take(buffers->pool, &index);

    if (ret < 0)
        return ret;
    *out = pincache_verbs_pool_at(buffers->pool, index);
    (*out)->receive->wr_id = (uintptr_t)*out;
    ((struct pc_verbs_receive_metadata *)(*out)->extra)->index = index;
    return 0;
}

void pc_verbs_free_receive_buffer(struct pc_verbs_buffers *buffers,
                                  const struct pc_verbs_receive_metadata *metadata)
{
    pincache_verbs_pool_release(buffers->pool, metadata->index);
}
