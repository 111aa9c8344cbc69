/* Creating and destroying windows, and attaching memory to them. */
#include "openmpi/osc/protocol/channel.h"
#include "openmpi/osc/protocol/device_memory.h"
#include "openmpi/osc/protocol/engine.h"
#include "openmpi/osc/protocol/epoch_lock.h"
#include "openmpi/osc/protocol/process_memory.h"
#include "openmpi/osc/protocol/shared_memory.h"
#include "util/clock.h"

#include <sched.h>
#include <signal.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

constexpr size_t MIN_ALIGNMENT = 64;

/* What each member tells the others first. */
struct description {
    uint64_t name, host_id, window_id;
    uint64_t size, alignment;
    uint64_t cookie, cookie_address;
    struct pc_osc_memory_file file; /* the members on a host use that of the lowest rank */
    uint32_t displacement_unit;
    int32_t status;
};

/* What it tells them once it has mapped its segment. */
struct placement {
    uint64_t base;                        /* the window memory's address in this member */
    uint64_t control_offset, data_offset; /* in the segment */
    int32_t status;
    uint16_t allows_device_memory;
    uint16_t is_shared; /* the segment is the host's, and not a private one */
};

/* Returns the bytes that a member's allocated memory needs, with the space to align it. */
static uint64_t get_slot_size(const struct pc_osc_window *window, const struct description *member)
{
    uint64_t size;

    if (window->config.flavor != PC_OSC_ALLOCATE || member->size == 0)
        return 0;
    if (ckd_add(&size, member->size, member->alignment) || size > PTRDIFF_MAX)
        return PTRDIFF_MAX;
    return roundup(size - MIN_ALIGNMENT, MIN_ALIGNMENT);
}

/*
 * Returns the size of this host's segment, which has the control blocks of its members and then
 * their memory. Stores this member's offsets in `placement`.
 */
static size_t plan_segment(const struct pc_osc_window *window, const struct description *members,
                           struct placement *placement)
{
    const struct description *self = &members[window->config.rank];
    size_t control_bytes = 0, data_bytes = 0;

    for (int rank = 0; rank < window->config.rank_count; rank++) {
        const struct description *member = &members[rank];

        if (member == self) {
            placement->control_offset = control_bytes;
            placement->data_offset = data_bytes;
        }
        if (member->host_id == self->host_id) {
            control_bytes += pc_osc_get_control_size(window->config.rank_count);
            data_bytes = MIN(data_bytes + get_slot_size(window, member), PTRDIFF_MAX);
        }
    }
    placement->data_offset += control_bytes;
    return control_bytes + data_bytes;
}

/* A member that cannot map its host's segment gets a private one, and is reached by messages. */
static int map_segment(struct pc_osc_window *window, const struct description *members,
                       struct placement *placement)
{
    const struct description *self = &members[window->config.rank], *leader = nullptr;
    int local_count = 0;

    for (int rank = 0; rank < window->config.rank_count; rank++)
        if (members[rank].host_id == self->host_id && local_count++ == 0)
            leader = &members[rank];
    if (local_count > 1) {
        window->segment_size = plan_segment(window, members, placement);
        window->segment = pc_osc_map_memory_file(&leader->file, window->segment_size);
    }
    if ((placement->is_shared = window->segment != nullptr))
        return 0;
    placement->control_offset = 0;
    placement->data_offset = pc_osc_get_control_size(window->config.rank_count);
    window->segment_size = placement->data_offset + get_slot_size(window, self);

    void *segment = mmap(nullptr, window->segment_size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (segment == MAP_FAILED)
        return pincache_fail(-ENOMEM, "cannot map memory for a window of size %zu: %m",
                             window->config.size);
    window->segment = segment;
    return 0;
}

/* After this, the window can serve the peers' messages. */
static int expose_memory(struct pc_osc_window *window, const struct description *members,
                         struct placement *placement) PC_OSC_LOCKED
{
    struct pc_osc_window_config *config = &window->config;
    char *segment = window->segment;

    for (int rank = 0; rank < config->rank_count; rank++)
        window->peers[rank] =
            (struct pc_osc_peer){.name = members[rank].name,
                                 .window_id = members[rank].window_id,
                                 .size = members[rank].size,
                                 .displacement_unit = members[rank].displacement_unit};
    window->control = (void *)(segment + placement->control_offset);
    pc_osc_init_control(window->control);
    if (config->flavor == PC_OSC_ALLOCATE && config->size) {
        uintptr_t start = (uintptr_t)segment + placement->data_offset;

        placement->data_offset += -start & (members[config->rank].alignment - 1);
        config->base = segment + placement->data_offset;
    }
    placement->base = (uintptr_t)config->base;
    placement->allows_device_memory = config->allows_device_memory;
    window->has_device_memory = config->allows_device_memory && config->flavor == PC_OSC_CREATE;
    window->protection.is_readable = window->protection.is_writable =
        config->flavor == PC_OSC_ALLOCATE;
    if (config->flavor == PC_OSC_DYNAMIC)
        return 0;
    return pc_osc_add_attachment(&window->control->attachments, config->base, config->size);
}

/* The cookie shows that the kernel permits the access, and that `pid` is the right process. */
static bool can_access_memory(const struct description *member)
{
    struct pc_osc_run run = {(int64_t)member->cookie_address, sizeof(member->cookie), .count = 1};
    uint64_t cookie;

    return pc_osc_copy_process_memory(member->file.pid, &run, &cookie, false) == 0 &&
           cookie == member->cookie;
}

static void choose_path(struct pc_osc_window *window, int rank, const struct description *members,
                        const struct placement *placements)
{
    struct pc_osc_peer *peer = &window->peers[rank];
    int own_rank = window->config.rank;
    char *segment = window->segment;

    peer->base = placements[rank].base;
    if (rank == own_rank) {
        peer->control = window->control;
        peer->is_mapped = peer->is_direct = true;
    } else if (members[rank].host_id == members[own_rank].host_id && placements[rank].is_shared &&
               placements[own_rank].is_shared) {
        peer->control = (void *)(segment + placements[rank].control_offset);
        peer->pid = kill(members[rank].file.pid, 0) == 0 ? members[rank].file.pid : 0;
        peer->is_mapped = window->config.flavor == PC_OSC_ALLOCATE;
        peer->is_direct = peer->is_mapped || (peer->pid && !placements[rank].allows_device_memory &&
                                              can_access_memory(&members[rank]));
        if (peer->is_mapped)
            peer->base = (uintptr_t)segment + placements[rank].data_offset;
    }
}

static int report_member_failure(const struct pc_osc_window_config *config, int rank, int status)
{
    if (rank == config->rank)
        return status;
    return pincache_fail(status, "rank %d could not create its part of the window: %s", rank,
                         strerror(-status));
}

/* Each member takes part in the second exchange even if it has failed, so that all fail. */
static int place_members(struct pc_osc_window *window, const struct description *members,
                         struct placement *placements)
{
    const struct pc_osc_window_config *config = &window->config;
    struct placement placement = {};

    if ((placement.status = map_segment(window, members, &placement)) == 0) {
        pc_osc_lock_engine(window->engine);
        placement.status = expose_memory(window, members, &placement);
        pc_osc_unlock_engine(window->engine);
    }

    int ret = config->allgather(config->context, &placement, placements, sizeof(placement));

    for (int rank = 0; ret == 0 && rank < config->rank_count; rank++)
        if (placements[rank].status < 0)
            ret = report_member_failure(config, rank, placements[rank].status);
    for (int rank = 0; ret == 0 && rank < config->rank_count; rank++)
        choose_path(window, rank, members, placements);
    return ret;
}

static int join_members(struct pc_osc_window *window, struct description *members,
                        struct placement *placements)
{
    const struct pc_osc_window_config *config = &window->config;
    size_t page_size = (size_t)getpagesize();
    struct description self = {
        .name = config->name,
        .host_id = config->host_id,
        .size = config->size,
        .alignment = MAX(config->alignment, config->size < page_size ? MIN_ALIGNMENT : page_size),
        .cookie = window->cookie,
        .cookie_address = (uintptr_t)&window->cookie,
        .file = pc_osc_create_memory_file(),
        .displacement_unit = config->displacement_unit};

    self.alignment = MAX(self.alignment, MIN_ALIGNMENT);
    pc_osc_lock_engine(window->engine);
    self.status = pc_osc_add_window(window);
    self.window_id = window->id;
    pc_osc_unlock_engine(window->engine);

    int ret = config->allgather(config->context, &self, members, sizeof(self));

    for (int rank = 0; ret == 0 && rank < config->rank_count; rank++)
        if (members[rank].status < 0)
            ret = report_member_failure(config, rank, members[rank].status);
    if (ret == 0)
        ret = place_members(window, members, placements);
    pc_osc_close_memory_file(&self.file);
    return ret;
}

int pc_osc_create_window(struct pc_osc_engine *engine, const struct pc_osc_window_config *config,
                         struct pc_osc_window **out)
{
    size_t rank_count = (size_t)config->rank_count;
    struct pc_osc_window *window = calloc(1, sizeof(*window) + rank_count * sizeof(*window->peers));
    struct description *members = calloc(rank_count, sizeof(*members) + sizeof(struct placement));

    if (!window || !members) {
        free(window);
        free(members);
        return pincache_fail(-ENOMEM, "out of memory for a window of %zu ranks", rank_count);
    }
    window->engine = engine;
    window->config = *config;
    window->cookie = pc_get_time_ns() ^ config->name;
    if (config->flavor != PC_OSC_CREATE)
        window->config.base = nullptr;

    int ret = join_members(window, members, (struct placement *)(members + rank_count));

    free(members);
    if (ret < 0)
        pc_osc_destroy_window(window);
    else
        *out = window;
    return ret;
}

void pc_osc_destroy_window(struct pc_osc_window *window)
{
    struct pc_osc_engine *engine = window->engine;

    pc_osc_lock_engine(engine);
    pc_osc_fail_window(window, -ECANCELED);
    pc_osc_remove_window(window);
    pc_osc_remove_last_locks(window, PC_OSC_ALL_RANKS);

    /* The BTL ends these transfers with no call by their origins. The failure ends the waits. */
    while (window->served_transfer_count || window->lock_waiter_count) {
        pc_osc_unlock_engine(engine);
        if (pincache_btl_progress(engine->config.btl) == 0)
            sched_yield();
        pc_osc_lock_engine(engine);
    }
    pc_osc_unlock_engine(engine);
    pc_osc_progress(engine);

    for (int rank = 0; rank < window->config.rank_count; rank++) {
        free(window->peers[rank].channel);
        free(window->peers[rank].attachments);
    }
    if (window->control) {
        /* If the window was leaked, a peer on this host may still read the attachments. */
        pc_osc_lock_control(window->control);
        free(window->control->attachments.items);
        window->control->attachments =
            (struct pc_osc_attachments){.version = window->control->attachments.version + 1};
        pc_osc_unlock_control(window->control);
    }
    if (window->segment)
        munmap(window->segment, window->segment_size);
    free(window->started_ranks);
    free(window);
}

void *pc_osc_get_base(const struct pc_osc_window *window)
{
    return window->config.base;
}

static int change_attachments(struct pc_osc_window *window, const void *base, size_t size,
                              bool is_addition)
{
    struct pc_osc_control *control = window->control;

    if (window->config.flavor != PC_OSC_DYNAMIC)
        return pincache_fail(-EBADF, "attach and detach need a dynamic window");

    bool is_on_device =
        is_addition && pc_osc_get_local_pid(window->config.allows_device_memory, (uintptr_t)base);

    pc_osc_lock_engine(window->engine);
    pc_osc_lock_control(control);
    window->has_device_memory |= is_on_device;

    int ret = is_addition ? pc_osc_add_attachment(&control->attachments, base, size)
                          : pc_osc_remove_attachment(&control->attachments, base);

    if (is_addition)
        window->protection = (struct pc_osc_protection){};
    pc_osc_unlock_control(control);
    pc_osc_unlock_engine(window->engine);
    return ret;
}

int pc_osc_attach(struct pc_osc_window *window, void *base, size_t size)
{
    return change_attachments(window, base, size, true);
}

int pc_osc_detach(struct pc_osc_window *window, const void *base)
{
    return change_attachments(window, base, 0, false);
}
