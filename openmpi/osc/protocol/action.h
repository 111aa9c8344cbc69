/*
 * Actions: what an operation does to each element of the target's memory. A put replaces bytes, and
 * a get fetches them with PC_OSC_NO_OP, so one code path serves every operation.
 */
#ifndef OPENMPI_OSC_PROTOCOL_ACTION_H
#define OPENMPI_OSC_PROTOCOL_ACTION_H

#include "openmpi/osc/protocol/cursor.h"
#include "openmpi/osc/protocol/reduce.h"

#include <sys/types.h>

/* The size of the stack buffers that hold packed data. */
constexpr size_t PC_OSC_STAGING_BYTES = 8192;

enum pc_osc_action_flag : uint8_t {
    PC_OSC_FETCHES = 1,  /* the old values go to the origin */
    PC_OSC_ATOMIC = 2,   /* it runs under the mutex of the target's control block */
    PC_OSC_COMPARES = 4, /* the operand is a new value and then the expected old one */
};

struct pc_osc_action {
    enum pc_osc_type type;
    enum pc_osc_reduction reduction;
    uint8_t flags;
};

/* A call in progress. `origin` and `result` are valid only if the action uses them. */
struct pc_osc_operation {
    struct pc_osc_action action;
    size_t element_size; /* runs are split only at multiples of it */
    bool is_on_device;   /* the origin's buffer is, so only a zero-copy transfer can use it */
    bool awaits_reply;   /* a batch uses its buffers until the target has replied */
    struct pc_osc_cursor origin, result, target;
};

/* Returns the size of the operand of an action on `data_bytes` of the target. */
static inline uint64_t pc_osc_get_operand_size(struct pc_osc_action action, uint64_t data_bytes)
{
    if (action.reduction == PC_OSC_NO_OP)
        return 0;
    return action.flags & PC_OSC_COMPARES ? 2 * data_bytes : data_bytes;
}

/*
 * Takes the next whole elements of an operation's target, of at most `max_bytes`, which is at least
 * one element. A run of PC_OSC_SHORT_INT is one element, and its length excludes the padding.
 */
static inline struct pc_osc_run pc_osc_take_elements(struct pc_osc_operation *operation,
                                                     uint64_t max_bytes)
{
    struct pc_osc_cursor *target = &operation->target;

    if (operation->action.type == PC_OSC_SHORT_INT) {
        struct pc_osc_run run = pc_osc_take_run(target, sizeof(short));

        pc_osc_take_run(target, sizeof(int));
        return (struct pc_osc_run){run.offset, operation->element_size, .count = 1};
    }
    if (pc_osc_get_contiguous_length(target) > max_bytes)
        max_bytes -= max_bytes % operation->element_size;
    return pc_osc_take_run(target, max_bytes);
}

/* Returns the memory that an action on `run` spans, which includes an element's inner padding. */
static inline struct pc_osc_run pc_osc_add_padding(struct pc_osc_action action,
                                                   struct pc_osc_run run)
{
    if (action.type == PC_OSC_SHORT_INT)
        run.length = 2 * sizeof(int);
    return run;
}

/* Returns whether an action's fields are in range, and its type has its reduction. */
static inline bool pc_osc_is_action_defined(struct pc_osc_action action)
{
    if (action.type >= PC_OSC_TYPE_COUNT || action.reduction >= PC_OSC_REDUCTION_COUNT)
        return false;
    if (action.flags & PC_OSC_COMPARES)
        return action.reduction == PC_OSC_REPLACE && action.flags & PC_OSC_FETCHES;
    return action.reduction <= PC_OSC_REPLACE ||
           pc_osc_find_reduction(action.type, action.reduction);
}

/* Returns whether `run` has the shape that pc_osc_take_elements() gives it. */
bool pc_osc_has_whole_elements(struct pc_osc_action action, const struct pc_osc_run *run);

/*
 * Applies an action to `run` in the process `pid`, in this process if `pid` is 0, or on its
 * device if it is PC_OSC_DEVICE_PID. `operand` and `result` are packed. Unless `pid` is 0, the call
 * can fail, and an action that computes new values may cover at most PC_OSC_STAGING_BYTES.
 */
[[nodiscard]] int pc_osc_apply_action(struct pc_osc_action action, pid_t pid,
                                      const struct pc_osc_run *run, const char *operand,
                                      char *result);

/* The same for a run of any length in this process's device memory. */
[[nodiscard]] int pc_osc_apply_on_device(struct pc_osc_action action, struct pc_osc_run run,
                                         const char *operand, char *result);

#endif
