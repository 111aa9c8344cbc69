#include "openmpi/osc/protocol/direct.h"

#include "openmpi/osc/protocol/device_memory.h"
#include "openmpi/osc/protocol/process_memory.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* Brings `peer->attachments` up to date. The mutex of `peer->control` must be held. */
static int copy_attachments(struct pc_osc_peer *peer)
{
    struct pc_osc_attachments original = peer->control->attachments, *copy = peer->attachments;
    struct pc_osc_run run = {(int64_t)original.items, original.count * sizeof(*original.items),
                             .count = 1};

    if (copy && copy->version == original.version)
        return 0;
    if (!(copy = realloc(peer->attachments, sizeof(*copy) + run.length)))
        return pincache_fail(-ENOMEM, "out of memory for a peer's %zu attachments", original.count);
    peer->attachments = copy;
    *copy = (struct pc_osc_attachments){.items = (void *)(copy + 1)};

    int ret = pc_osc_copy_process_memory(peer->pid, &run, copy->items, false);

    if (ret == 0) {
        copy->count = original.count;
        copy->version = original.version;
    }
    return ret;
}

/* Returns how many of `length` bytes one step may cover, given what it must copy to the stack. */
static uint64_t get_step_limit(struct pc_osc_operation *operation, bool is_indirect,
                               uint64_t length)
{
    bool fetches = operation->action.flags & PC_OSC_FETCHES;
    bool updates = operation->action.reduction != PC_OSC_NO_OP;

    if ((fetches && updates) || (is_indirect && operation->action.reduction > PC_OSC_REPLACE))
        return MIN(length, PC_OSC_STAGING_BYTES);

    uint64_t contiguous_length =
        pc_osc_get_contiguous_length(fetches ? &operation->result : &operation->origin);

    return MIN(length, MAX(contiguous_length, PC_OSC_STAGING_BYTES));
}

/* An action that also fetches uses a copy of its operand, since the result may overwrite it. */
static int apply_run(struct pc_osc_operation *operation, pid_t pid, const struct pc_osc_run *run)
{
    struct pc_osc_action action = operation->action;
    bool fetches = action.flags & PC_OSC_FETCHES;
    uint64_t length = run->length * run->count;
    uint64_t operand_size = pc_osc_get_operand_size(action, length);
    char operand_copy[PC_OSC_STAGING_BYTES], result_copy[PC_OSC_STAGING_BYTES];
    char *operand = nullptr, *result = nullptr;

    if (operand_size &&
        (fetches || !(operand = pc_osc_take_contiguous(&operation->origin, operand_size))))
        pc_osc_pack(&operation->origin, operand = operand_copy, operand_size);
    if (fetches && !(result = pc_osc_take_contiguous(&operation->result, length)))
        result = result_copy;

    int ret = pc_osc_apply_action(action, pid, run, operand, result);

    if (ret == 0 && result == result_copy)
        pc_osc_unpack(&operation->result, result, length);
    return ret;
}

int pc_osc_apply_directly(struct pc_osc_window *window, int rank,
                          struct pc_osc_operation *operation, uint64_t length)
{
    struct pc_osc_peer *peer = &window->peers[rank];
    bool is_dynamic = window->config.flavor == PC_OSC_DYNAMIC;
    bool needs_mutex = is_dynamic || operation->action.flags & PC_OSC_ATOMIC;
    pid_t pid = peer->is_mapped ? 0 : peer->pid;

    if (needs_mutex)
        pc_osc_lock_control(peer->control);

    /* A dynamic window sets the flag under the mutex, and any other never changes it. */
    bool may_be_on_device = rank == window->config.rank && window->has_device_memory;
    int ret = is_dynamic && pid ? copy_attachments(peer) : 0;

    while (ret == 0 && length) {
        struct pc_osc_run run = pc_osc_take_elements(
            operation, get_step_limit(operation, pid || may_be_on_device, length));

        length -= run.length * run.count;
        if (is_dynamic && !pc_osc_is_attached(pid ? peer->attachments : &peer->control->attachments,
                                              pc_osc_add_padding(operation->action, run)))
            ret = pincache_fail(-ERANGE,
                                "the access at address %#zx is outside the memory that rank %d "
                                "has attached to the window",
                                (size_t)run.offset, rank);
        else
            ret = apply_run(operation,
                            pid ?: pc_osc_get_local_pid(may_be_on_device, (uint64_t)run.offset),
                            &run);
    }
    if (needs_mutex)
        pc_osc_unlock_control(peer->control);
    return ret;
}
