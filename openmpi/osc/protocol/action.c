#include "openmpi/osc/protocol/action.h"

#include "openmpi/osc/protocol/device_memory.h"
#include "openmpi/osc/protocol/process_memory.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

bool pc_osc_has_whole_elements(struct pc_osc_action action, const struct pc_osc_run *run)
{
    size_t size = pc_osc_get_type_size(action.type);

    if (action.type == PC_OSC_SHORT_INT)
        return run->length == size && run->count == 1;
    return size == 1 || run->length == size || run->length % size == 0;
}

static int copy_run(pid_t pid, const struct pc_osc_run *run, char *packed, bool is_write)
{
    if (pid == PC_OSC_DEVICE_PID)
        return pc_osc_copy_device_memory(run, packed, is_write);
    if (pid)
        return pc_osc_copy_process_memory(pid, run, packed, is_write);
    if (is_write)
        pc_osc_scatter_run(run, packed);
    else
        pc_osc_gather_run(packed, run);
    return 0;
}

/* As copy_run(), but skips the padding between the two fields of a PC_OSC_SHORT_INT. */
static int copy_elements(enum pc_osc_type type, pid_t pid, const struct pc_osc_run *run,
                         char *packed, bool is_write)
{
    if (type != PC_OSC_SHORT_INT)
        return copy_run(pid, run, packed, is_write);

    struct pc_osc_run value = {run->offset, sizeof(short), .count = 1};
    struct pc_osc_run index = {run->offset + (int64_t)sizeof(int), sizeof(int), .count = 1};
    int ret = copy_run(pid, &value, packed, is_write);

    return ret < 0 ? ret : copy_run(pid, &index, packed + sizeof(short), is_write);
}

/* Reduces elements that cannot be accessed in place. `old_values` is nullptr if none were read. */
[[gnu::noinline]] static int reduce_copy(struct pc_osc_action action, pid_t pid,
                                         const struct pc_osc_run *run, const char *operand,
                                         const char *old_values)
{
    size_t length = run->length * run->count;
    char values[PC_OSC_STAGING_BYTES];
    int ret = 0;

    assert(length <= sizeof(values));
    if (old_values)
        memcpy(values, old_values, length);
    else if ((ret = copy_elements(action.type, pid, run, values, false)) < 0)
        return ret;
    pc_osc_find_reduction(action.type, action.reduction)(values, operand, length, 1, 0);
    return copy_elements(action.type, pid, run, values, true);
}

int pc_osc_apply_action(struct pc_osc_action action, pid_t pid, const struct pc_osc_run *run,
                        const char *operand, char *result)
{
    size_t length = run->length * run->count;

    if (action.flags & PC_OSC_FETCHES) {
        int ret = copy_elements(action.type, pid, run, result, false);

        if (ret < 0 ||
            (action.flags & PC_OSC_COMPARES && memcmp(result, operand + length, length) != 0))
            return ret;
    }
    if (action.reduction == PC_OSC_NO_OP)
        return 0;
    if (action.reduction == PC_OSC_REPLACE)
        return copy_elements(action.type, pid, run, (char *)operand, true);
    if (pid || action.type == PC_OSC_SHORT_INT)
        return reduce_copy(action, pid, run, operand,
                           action.flags & PC_OSC_FETCHES ? result : nullptr);
    pc_osc_find_reduction(action.type, action.reduction)((char *)run->offset, operand, run->length,
                                                         run->count, run->stride);
    return 0;
}

int pc_osc_apply_on_device(struct pc_osc_action action, struct pc_osc_run run, const char *operand,
                           char *result)
{
    if (action.reduction <= PC_OSC_REPLACE)
        return pc_osc_apply_action(action, PC_OSC_DEVICE_PID, &run, operand, result);

    size_t max_length =
        PC_OSC_STAGING_BYTES - PC_OSC_STAGING_BYTES % pc_osc_get_type_size(action.type);
    int ret = 0;

    for (uint64_t done = 0, length; ret == 0 && done < run.length * run.count; done += length) {
        uint64_t block_offset = done / run.length * (uint64_t)run.stride,
                 skipped = done % run.length;

        length = MIN(run.length - skipped, max_length);
        ret = pc_osc_apply_action(
            action, PC_OSC_DEVICE_PID,
            &(struct pc_osc_run){(int64_t)((uint64_t)run.offset + block_offset + skipped), length,
                                 .count = 1},
            operand + done, action.flags & PC_OSC_FETCHES ? result + done : nullptr);
    }
    return ret;
}
