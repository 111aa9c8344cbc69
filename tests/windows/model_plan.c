#include "tests/windows/model_plan.h"

#include "tests/mpi/harness.h"
#include "tests/windows/random.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The combinations of calls on one area whose result does not depend on timing. */
enum access_pattern : uint8_t {
    ONE_ORIGIN,       /* any calls from one thread, with flushes where MPI does not order them */
    MANY_ACCUMULATES, /* one commutative operation from any threads of any ranks */
    MANY_READS
};

static enum operation select_operation(const struct element_type *type, enum operation last,
                                       uint64_t *random)
{
    enum operation operation;

    do
        operation = get_random_between(random, 0, last);
    while (!supports_operation(type, operation));
    return operation;
}

/* Most calls are small. The largest ones exceed the BTL's eager limit and fragment size. */
static int select_max_count(const struct element_type *type, uint64_t *random)
{
    if (is_random_one_in(random, use_small_sizes ? 100 : 60))
        return MIN(600 * KIB / type->representation->extent, 80000);
    return is_random_one_in(random, 10) ? 3000 : get_random_between(random, 1, 40);
}

static void select_kind(struct call *call, const struct element_type *type, enum call_kind first,
                        uint64_t *random)
{
    call->kind = get_random_between(
        random, first, supports_compare_and_swap(type) ? CALL_COMPARE_AND_SWAP : CALL_FETCH_AND_OP);
    if (call->kind == CALL_GET)
        call->operation = OP_NO_OP;
    else if (call->kind == CALL_PUT || call->kind == CALL_COMPARE_AND_SWAP)
        call->operation = OP_REPLACE;
    else
        call->operation =
            select_operation(type, call->kind == CALL_ACCUMULATE ? OP_REPLACE : OP_NO_OP, random);
}

/* Selects everything about the calls of `area` except their data. */
static void select_calls(const struct plan *plan, struct area *area, uint64_t *random)
{
    enum access_pattern pattern =
        is_random_one_in(random, 2) ? ONE_ORIGIN : get_random_between(random, 0, MANY_READS);
    int max_count = select_max_count(area->type, random);
    bool is_passive = plan->mode >= EPOCH_LOCK;

    if (pattern == MANY_ACCUMULATES && !area->type->operation_mask)
        pattern = ONE_ORIGIN;
    area->call_count = get_random_between(random, 1, MAX_AREA_CALLS);
    for (int i = 0; i < area->call_count; i++) {
        struct call *call = &area->calls[i], *previous = &area->calls[MAX(i - 1, 0)];

        call->origin_rank = get_random_between(random, 0, plan->rank_count - 1);
        call->thread_index = get_random_between(random, 0, plan->thread_count - 1);
        /* A process holds one lock for each target, so one thread makes all calls to a target. */
        if (plan->mode == EPOCH_LOCK)
            call->thread_index = area->target_rank % plan->thread_count;

        if (pattern == MANY_READS) {
            call->kind = is_random_one_in(random, 2) ? CALL_GET : CALL_GET_ACCUMULATE;
            call->operation = OP_NO_OP;
        } else if (pattern == MANY_ACCUMULATES) {
            call->kind = CALL_ACCUMULATE;
            call->operation =
                i ? previous->operation : select_operation(area->type, OP_MINLOC, random);
        } else {
            call->origin_rank = previous->origin_rank;
            call->thread_index = previous->thread_index;
            select_kind(call, area->type, is_passive || i == 0 ? CALL_PUT : CALL_ACCUMULATE,
                        random);
            if (!is_passive && call->kind < CALL_ACCUMULATE)
                area->call_count = 1;
            if (i > 0 && MIN(call->kind, previous->kind) < CALL_ACCUMULATE)
                previous->completion = MAX(previous->completion, COMPLETE_FLUSH);
        }

        call->has_request =
            is_passive && call->kind < CALL_FETCH_AND_OP && is_random_one_in(random, 3);
        if (is_passive && is_random_one_in(random, 4))
            call->completion =
                get_random_between(random, call->has_request ? COMPLETE_WAIT : COMPLETE_FLUSH_LOCAL,
                                   plan->mode == EPOCH_LOCK ? COMPLETE_FLUSH : COMPLETE_FLUSH_ALL);
        /* MPI_Win_flush_local_all would race with the locks and unlocks of the other threads. */
        if (plan->mode == EPOCH_LOCK && call->completion == COMPLETE_FLUSH_LOCAL_ALL)
            call->completion = COMPLETE_FLUSH_LOCAL;

        if (call->kind >= CALL_FETCH_AND_OP || is_random_one_in(random, 40))
            call->target_layout =
                create_contiguous_layout(area->type, call->kind >= CALL_FETCH_AND_OP);
        else
            call->target_layout = create_random_layout(area->type, max_count, random);
        area->begin = MIN(area->begin, call->target_layout.begin);
        area->end = MAX(area->end, call->target_layout.end);
    }
}

static char *copy_buffer(const char *source, size_t size)
{
    return memcpy(allocate_buffer(size), source, size);
}

static char *generate_buffer(const struct element_type *type, const struct call *call,
                             struct layout *layout, uint64_t *random)
{
    *layout = call->kind >= CALL_FETCH_AND_OP
                  ? create_contiguous_layout(type, 1)
                  : create_matching_layout(type, &call->target_layout, random);
    return generate_elements(type, layout->end - layout->begin, random);
}

/* Generates the data of `call`, and applies it to area->expected_elements. */
static void simulate_call(struct area *area, struct call *call, uint64_t *random)
{
    const struct element_type *type = area->type;
    const struct layout *origin = &call->origin_layout, *result = &call->result_layout;
    size_t extent = type->representation->extent;
    char *target = area->expected_elements + -area->begin * extent;
    enum operation operation = call->operation;

    if (call->kind != CALL_GET)
        call->origin_buffer = generate_buffer(type, call, &call->origin_layout, random);
    if (call->kind != CALL_PUT && call->kind != CALL_ACCUMULATE) {
        call->result_buffer = generate_buffer(type, call, &call->result_layout, random);
        call->expected_result =
            copy_buffer(call->result_buffer, (result->end - result->begin) * extent);
    }
    if (call->kind == CALL_COMPARE_AND_SWAP) {
        call->compare_value = is_random_one_in(random, 2) ? copy_buffer(target, extent)
                                                          : generate_elements(type, 1, random);
        if (memcmp(call->compare_value, target, extent) != 0)
            operation = OP_NO_OP;
    }
    for (int i = 0; i < call->target_layout.element_count; i++) {
        char *element = target + call->target_layout.indices[i] * (ptrdiff_t)extent;

        if (call->result_buffer)
            apply_operation(type, OP_REPLACE, element,
                            call->expected_result + (result->indices[i] - result->begin) * extent);
        if (call->origin_buffer)
            apply_operation(type, operation,
                            call->origin_buffer + (origin->indices[i] - origin->begin) * extent,
                            element);
    }
}

static void free_area(struct area *area)
{
    for (int i = 0; i < area->call_count; i++) {
        struct call *call = &area->calls[i];

        free_layout(&call->origin_layout);
        free_layout(&call->result_layout);
        free_layout(&call->target_layout);
        free(call->origin_buffer);
        free(call->result_buffer);
        free(call->expected_result);
        free(call->compare_value);
    }
    free(area->initial_elements);
    free(area->expected_elements);
}

/* Adds an area after the last one of a random rank, unless it exceeds the window. */
static void add_area(struct plan *plan, uint64_t *random)
{
    struct area *area = &plan->areas[plan->area_count];

    *area = (struct area){};
    area->type = &element_types[get_random_between(random, 0, element_type_count - 1)];
    area->target_rank = get_random_between(random, 0, plan->rank_count - 1);
    select_calls(plan, area, random);

    size_t extent = area->type->representation->extent;
    size_t *used_size = &plan->used_sizes[area->target_rank];
    area->offset = *used_size + -area->begin * extent;
    if (!plan->allows_unaligned || !is_random_one_in(random, 8))
        area->offset = roundup(area->offset, 16);
    if (area->offset + area->end * extent > plan->window_size) {
        free_area(area);
        return;
    }
    *used_size = area->offset + area->end * extent;
    area->initial_elements = generate_elements(area->type, area->end - area->begin, random);
    area->expected_elements =
        copy_buffer(area->initial_elements, (area->end - area->begin) * extent);
    for (int i = 0; i < area->call_count; i++)
        simulate_call(area, &area->calls[i], random);
    plan->area_count++;
}

void generate_plan(struct plan *plan, uint64_t *random)
{
    int max_area_count = is_random_one_in(random, 6) ? MAX_AREAS : 12;

    plan->area_count = 0;
    memset(plan->used_sizes, 0, sizeof(plan->used_sizes));
    for (int i = get_random_between(random, 0, max_area_count); i > 0; i--)
        add_area(plan, random);
}

void free_plan(struct plan *plan)
{
    for (int i = 0; i < plan->area_count; i++)
        free_area(&plan->areas[i]);
}
