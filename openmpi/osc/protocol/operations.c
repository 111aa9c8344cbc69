/* Put, get and the accumulate calls: checking their arguments, and choosing their path. */
#include "openmpi/osc/protocol/direct.h"
#include "openmpi/osc/protocol/engine.h"
#include "openmpi/osc/protocol/epoch_lock.h"
#include "openmpi/osc/protocol/protection.h"
#include "openmpi/osc/protocol/submit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdckdint.h>
#include <string.h>
#include <sys/param.h>

constexpr size_t MAX_COMPARED_BYTES = 16;
static constexpr struct pc_osc_action PUT_ACTION = {PC_OSC_UINT8, PC_OSC_REPLACE, 0};
static constexpr struct pc_osc_action GET_ACTION = {PC_OSC_UINT8, PC_OSC_NO_OP, PC_OSC_FETCHES};

/* An operation updates the first `update_length` bytes, and only fetches the rest of `length`. */
struct call {
    struct pc_osc_operation operation;
    uint64_t update_length, length;
    int rank;
    struct pc_osc_request *request;
};

/* A size that overflows becomes UINT64_MAX, which no window can hold. */
static uint64_t get_data_size(uint64_t count, const struct pc_osc_layout *layout)
{
    uint64_t size;

    return ckd_mul(&size, count, layout->size) ? UINT64_MAX : size;
}

static uint64_t init_buffer_cursor(struct pc_osc_cursor *cursor, const struct pc_osc_buffer *buffer)
{
    pc_osc_init_cursor(cursor, (uintptr_t)buffer->address, buffer->count, buffer->layout);
    return get_data_size(buffer->count, buffer->layout);
}

/* Returns whether all items of `target` are within the first `size` bytes, and the first's offset.
 */
static bool is_in_bounds(const struct pc_osc_target *target, const struct pc_osc_peer *peer,
                         int64_t *offset)
{
    const struct pc_osc_layout *layout = target->layout;
    int64_t distance, lower, upper;

    return !ckd_mul(offset, target->displacement, peer->displacement_unit) &&
           !ckd_mul(&distance, target->count - 1, layout->extent) &&
           !ckd_add(&lower, *offset, layout->lower_bound) &&
           !ckd_add(&lower, lower, MIN(distance, 0)) &&
           !ckd_add(&upper, *offset, layout->upper_bound) &&
           !ckd_add(&upper, upper, MAX(distance, 0)) && lower >= 0 && (uint64_t)upper <= peer->size;
}

/* Only the target of a dynamic window knows its bounds, so those are checked later. */
static int init_target_cursor(const struct pc_osc_window *window,
                              const struct pc_osc_target *target, struct call *call)
{
    const struct pc_osc_peer *peer = &window->peers[target->rank];
    int64_t offset = target->displacement;

    if (call->length && window->config.flavor != PC_OSC_DYNAMIC &&
        !is_in_bounds(target, peer, &offset))
        return pincache_fail(-ERANGE,
                             "the access of %" PRIu64 " bytes at displacement %" PRId64
                             " (unit %" PRIu32 ") is outside the window of rank %d, which has "
                             "%" PRIu64 " bytes",
                             call->length, target->displacement, peer->displacement_unit,
                             target->rank, peer->size);
    pc_osc_init_cursor(&call->operation.target, peer->base + (uint64_t)offset, target->count,
                       target->layout);
    return 0;
}

static bool has_epoch(const struct pc_osc_window *window, const struct pc_osc_peer *peer)
{
    return peer->lock_state != PC_OSC_UNLOCKED || peer->is_started || window->is_fence_epoch;
}

/* Checks that an epoch allows an access to `rank`, and gets what the access needs. */
static int prepare_access(struct pc_osc_window *window, int rank) PC_OSC_LOCKED
{
    struct pc_osc_peer *peer = &window->peers[rank];

    if (window->error)
        return pc_osc_check_window(window);
    if (peer->lock_state == PC_OSC_UNLOCKED)
        peer->lock_state = window->lock_all_state;
    if (!has_epoch(window, peer))
        return pincache_fail(-EPERM,
                             "no epoch is open for rank %d; call fence, start or lock first", rank);
    if (!peer->is_direct)
        return peer->channel ? 0 : pc_osc_connect_peer(window, rank);
    return peer->lock_state == PC_OSC_DEFERRED ? pc_osc_acquire_epoch_lock(window, rank) : 0;
}

/* Checks a call on this member's own memory, which the calling thread would access directly. */
static int check_own_memory(struct pc_osc_window *window, const struct call *call) PC_OSC_LOCKED
{
    struct pc_osc_action action = call->operation.action;

    if (pc_osc_is_access_verified(window, action))
        return 0;

    struct pc_osc_cursor target = call->operation.target;

    for (uint64_t offset = 0; offset < call->length;) {
        struct pc_osc_run run = pc_osc_take_run(&target, call->length - offset);

        if (!pc_osc_is_accessible(window, action, run))
            return pincache_fail(-ERANGE,
                                 "the access at address %#zx is outside the memory that rank %d "
                                 "has attached to the window, or that memory is read-only or "
                                 "unmapped",
                                 (size_t)run.offset, call->rank);
        offset += run.length * run.count;
    }
    return 0;
}

static int apply_call(struct pc_osc_window *window, struct call *call)
{
    int ret = pc_osc_apply_directly(window, call->rank, &call->operation, call->update_length);

    if (ret == 0 && call->length > call->update_length) {
        call->operation.action.reduction = PC_OSC_NO_OP;
        ret = pc_osc_apply_directly(window, call->rank, &call->operation,
                                    call->length - call->update_length);
    }
    return ret == 0 && call->request ? PC_OSC_COMPLETE : ret;
}

/*
 * The call holds a reference to the request, so that it cannot complete while parts are added. An
 * error fails the window, which drops all other references.
 */
static int submit_call(struct pc_osc_channel *channel, struct call *call) PC_OSC_LOCKED
{
    struct pc_osc_operation *operation = &call->operation;
    struct pc_osc_request *request = call->request;

    if (request) {
        request->reference_count = 1;
        request->status = 0;
    }

    int ret = pc_osc_submit_operation(channel, operation, call->update_length, request);

    if (ret == 0 && call->length > call->update_length) {
        operation->action.reduction = PC_OSC_NO_OP;
        ret = pc_osc_submit_operation(channel, operation, call->length - call->update_length,
                                      request);
    }
    if (ret < 0 || !request)
        return ret;
    if (operation->awaits_reply)
        pc_osc_attach_request(channel, request);
    if (--request->reference_count)
        return 0;
    return pc_osc_check_window(channel->window) ?: request->status ?: PC_OSC_COMPLETE;
}

static int execute_call(struct pc_osc_window *window, const struct pc_osc_target *target,
                        struct call *call)
{
    int ret = pc_osc_check_rank(window, call->rank = target->rank);

    if (ret < 0 || (ret = init_target_cursor(window, target, call)) < 0)
        return ret;

    const struct pc_osc_peer *peer = &window->peers[call->rank];

    if (call->operation.is_on_device && peer->is_direct)
        return -EMEDIUMTYPE;
    pc_osc_lock_engine(window->engine);
    if ((ret = prepare_access(window, call->rank)) == 0 && !peer->is_direct)
        ret = submit_call(peer->channel, call);
    else if (ret == 0 && call->rank == window->config.rank)
        ret = check_own_memory(window, call);
    pc_osc_unlock_engine(window->engine);
    return ret == 0 && peer->is_direct ? apply_call(window, call) : ret;
}

static int check_capacity(const char *source, uint64_t size, const char *destination,
                          uint64_t capacity)
{
    if (size <= capacity)
        return 0;
    return pincache_fail(-EINVAL,
                         "the %s has %" PRIu64 " bytes of data, but the %s has only %" PRIu64
                         "; check the counts and datatypes",
                         source, size, destination, capacity);
}

/* `origin` is nullptr if the action has no operand, and `result` if it does not fetch. */
static int start_operation(struct pc_osc_window *window, struct pc_osc_action action,
                           const struct pc_osc_buffer *origin, const struct pc_osc_buffer *result,
                           const struct pc_osc_target *target, struct pc_osc_request *request,
                           bool is_on_device)
{
    uint64_t target_size = get_data_size(target->count, target->layout);
    struct call call;
    int ret = 0;

    call.request = request;
    call.operation.action = action;
    call.operation.element_size = pc_osc_get_type_size(action.type);
    call.operation.awaits_reply = false;
    call.operation.is_on_device = is_on_device;
    call.update_length = origin ? init_buffer_cursor(&call.operation.origin, origin) : target_size;
    if (action.flags & PC_OSC_COMPARES)
        call.update_length = target_size;
    call.length = result ? target_size : call.update_length;
    if (result)
        ret = check_capacity("target", target_size, "result buffer",
                             init_buffer_cursor(&call.operation.result, result));
    if (ret < 0 ||
        (ret = check_capacity("origin buffer", call.update_length, "target", target_size)) < 0)
        return ret;
    if (action.flags & PC_OSC_ATOMIC && (call.update_length % call.operation.element_size ||
                                         call.length % call.operation.element_size))
        return pincache_fail(-EINVAL,
                             "the origin's %" PRIu64 " bytes or the target's %" PRIu64
                             " are not a multiple of the element size (%zu)",
                             call.update_length, target_size, call.operation.element_size);
    return execute_call(window, target, &call);
}

/* Returns whether any number of items of `layout` is one block, which starts with the first. */
static bool is_contiguous(const struct pc_osc_layout *layout)
{
    return layout->run_count == 1 && layout->runs[0].count == 1 && layout->lower_bound == 0 &&
           layout->size == (uint64_t)layout->extent;
}

/*
 * The fast path of a put or an accumulate with no request: contiguous data that follows another
 * operation to the same remote member. Returns false, with nothing changed, for any other call,
 * including an invalid one. start_operation() then handles it.
 */
[[gnu::always_inline]] static inline bool try_fast_update(struct pc_osc_window *window,
                                                          struct pc_osc_action action,
                                                          const struct pc_osc_buffer *origin,
                                                          const struct pc_osc_target *target)
{
    if ((unsigned)target->rank >= (unsigned)window->config.rank_count)
        return false;

    const struct pc_osc_peer *peer = &window->peers[target->rank];
    uint64_t length = get_data_size(origin->count, origin->layout);
    uint64_t offset = (uint64_t)target->displacement;
    size_t element_size = pc_osc_get_type_size(action.type);

    if (peer->is_direct || length == 0 || !is_contiguous(origin->layout) ||
        !is_contiguous(target->layout) || length != get_data_size(target->count, target->layout) ||
        (action.flags & PC_OSC_ATOMIC && length != element_size && length % element_size))
        return false;
    if (window->config.flavor != PC_OSC_DYNAMIC &&
        (ckd_mul(&offset, target->displacement, peer->displacement_unit) || length > peer->size ||
         offset > peer->size - length))
        return false;
    pc_osc_lock_engine(window->engine);

    bool is_appended = peer->channel && has_epoch(window, peer) &&
                       pc_osc_try_append_block(peer->channel, action, peer->base + offset,
                                               origin->address, length);

    pc_osc_unlock_engine(window->engine);
    return is_appended;
}

int pc_osc_put(struct pc_osc_window *window, const struct pc_osc_buffer *origin,
               const struct pc_osc_target *target, struct pc_osc_request *request)
{
    if (!request && try_fast_update(window, PUT_ACTION, origin, target))
        return 0;
    return start_operation(window, PUT_ACTION, origin, nullptr, target, request, false);
}

int pc_osc_get(struct pc_osc_window *window, const struct pc_osc_buffer *result,
               const struct pc_osc_target *target, struct pc_osc_request *request)
{
    return start_operation(window, GET_ACTION, nullptr, result, target, request, false);
}

int pc_osc_transfer_device_memory(struct pc_osc_window *window, bool is_get,
                                  const struct pc_osc_buffer *buffer,
                                  const struct pc_osc_target *target,
                                  struct pc_osc_request *request)
{
    return is_get ? start_operation(window, GET_ACTION, nullptr, buffer, target, request, true)
                  : start_operation(window, PUT_ACTION, buffer, nullptr, target, request, true);
}

int pc_osc_accumulate(struct pc_osc_window *window, const struct pc_osc_buffer *origin,
                      const struct pc_osc_buffer *result, const struct pc_osc_target *target,
                      enum pc_osc_type type, enum pc_osc_reduction reduction,
                      struct pc_osc_request *request)
{
    struct pc_osc_action action = {type, reduction, PC_OSC_ATOMIC | (result ? PC_OSC_FETCHES : 0)};

    if (!pc_osc_is_action_defined(action) || (reduction == PC_OSC_NO_OP && !result))
        return pincache_fail(-EOPNOTSUPP,
                             "reduction %d is not defined for element type %d in this call",
                             reduction, type);
    if (!request && !result && try_fast_update(window, action, origin, target))
        return 0;
    return start_operation(window, action, reduction == PC_OSC_NO_OP ? nullptr : origin, result,
                           target, request, false);
}

int pc_osc_compare_and_swap(struct pc_osc_window *window, const void *origin, const void *compare,
                            void *result, size_t size, int rank, int64_t displacement)
{
    struct pc_osc_action action = {PC_OSC_UINT8, PC_OSC_REPLACE,
                                   PC_OSC_ATOMIC | PC_OSC_FETCHES | PC_OSC_COMPARES};
    struct pc_osc_layout layout = {&(struct pc_osc_run){.length = size, .count = 1}, 1, size,
                                   (int64_t)size, .upper_bound = (int64_t)size};
    char operand[2 * MAX_COMPARED_BYTES];

    if (size == 0 || size > MAX_COMPARED_BYTES)
        return pincache_fail(-EINVAL, "size (%zu) of a compare-and-swap is not from 1 to %zu", size,
                             MAX_COMPARED_BYTES);
    memcpy(operand, origin, size);
    memcpy(operand + size, compare, size);
    return start_operation(window, action, &(struct pc_osc_buffer){operand, 2, &layout},
                           &(struct pc_osc_buffer){result, 1, &layout},
                           &(struct pc_osc_target){rank, displacement, 1, &layout}, nullptr, false);
}
