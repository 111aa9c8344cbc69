/*
 * Runs random epochs on random windows, and compares every result and every byte of the windows
 * with the plan's. It is built twice: with MODEL_THREAD_COUNT 1 for MPI_THREAD_SINGLE, and with
 * more for MPI_THREAD_MULTIPLE. TEST_SEED and TEST_WINDOW_COUNT in the environment select the run.
 */
#include "tests/windows/fixture.h"
#include "tests/windows/model_plan.h"
#include "tests/windows/random.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#ifndef MODEL_THREAD_COUNT
#define MODEL_THREAD_COUNT 1
#endif

const int thread_level = MODEL_THREAD_COUNT > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;

static constexpr int EPOCHS_PER_WINDOW = 8;
static constexpr int WINDOW_SIZE = 3 * MIB;
static constexpr int GUARD_SIZE = 256; /* checked after the last area */

/* One sequence of windows. With threads, two of them run concurrently. */
struct sequence {
    MPI_Comm parent;
    uint64_t seed; /* of the current window */
    int epoch_index;
    struct fixture fixture;
    int own_rank;
    int displacement_units[MAX_MODEL_RANKS];
    struct plan plan;
};

struct worker {
    struct sequence *sequence;
    int thread_index;
    uint64_t random;
    pthread_t thread;
};

static void verify_elements(const struct sequence *sequence, const struct area *area,
                            const struct call *call, const char *buffer_name, const char *actual,
                            const char *expected, int count)
{
    static const char *const mode_names[] = {"fence", "post and start", "lock", "lock_all"};
    static const char *const call_names[] = {
        "Put", "Get", "Accumulate", "Get_accumulate", "Fetch_and_op", "Compare_and_swap"};
    int index = find_different_element(area->type, actual, expected, count);

    if (index >= 0)
        abort_test("element %d of %d in the %s is wrong. TEST_SEED=%llu, flavor %d, epoch %d (%s), "
                   "area %td at offset %zu with %d calls: MPI_%s with %s of %d %s from rank %d to "
                   "rank %d, completion %d",
                   index, count, buffer_name, (unsigned long long)sequence->seed,
                   sequence->fixture.flavor, sequence->epoch_index, mode_names[sequence->plan.mode],
                   area - sequence->plan.areas, area->offset, area->call_count,
                   call_names[call->kind], operations[call->operation].name,
                   call->target_layout.element_count, area->type->name, call->origin_rank,
                   area->target_rank, call->completion);
}

static void verify_result(const struct sequence *sequence, const struct area *area,
                          const struct call *call)
{
    if (call->result_buffer)
        verify_elements(sequence, area, call, "result", call->result_buffer, call->expected_result,
                        call->result_layout.end - call->result_layout.begin);
}

static void *get_buffer_address(const struct area *area, char *buffer, const struct layout *layout)
{
    return buffer ? buffer + -layout->begin * (size_t)area->type->representation->extent : nullptr;
}

/* Calls MPI_R<lower_name> if the call has a request, and otherwise MPI_<name>. */
#define START_OPERATION(call, name, lower_name, ...)                                               \
    ((call)->has_request ? MPI_R##lower_name(__VA_ARGS__, &(call)->request)                        \
                         : MPI_##name(__VA_ARGS__))

static void start_call(const struct sequence *sequence, const struct area *area, struct call *call)
{
    const struct layout *origin = &call->origin_layout, *result = &call->result_layout,
                        *target = &call->target_layout;
    void *origin_address = get_buffer_address(area, call->origin_buffer, origin);
    void *result_address = get_buffer_address(area, call->result_buffer, result);
    int peer = area->target_rank;
    MPI_Aint displacement = sequence->fixture.starts[peer] +
                            (MPI_Aint)area->offset / sequence->displacement_units[peer];
    MPI_Op op = operations[call->operation].handle;
    MPI_Win win = sequence->fixture.win;

    switch (call->kind) {
    case CALL_PUT:
        START_OPERATION(call, Put, put, origin_address, origin->count, origin->datatype, peer,
                        displacement, target->count, target->datatype, win);
        break;
    case CALL_GET:
        START_OPERATION(call, Get, get, result_address, result->count, result->datatype, peer,
                        displacement, target->count, target->datatype, win);
        break;
    case CALL_ACCUMULATE:
        START_OPERATION(call, Accumulate, accumulate, origin_address, origin->count,
                        origin->datatype, peer, displacement, target->count, target->datatype, op,
                        win);
        break;
    case CALL_GET_ACCUMULATE:
        START_OPERATION(call, Get_accumulate, get_accumulate, origin_address, origin->count,
                        origin->datatype, result_address, result->count, result->datatype, peer,
                        displacement, target->count, target->datatype, op, win);
        break;
    case CALL_FETCH_AND_OP:
        MPI_Fetch_and_op(origin_address, result_address, target->datatype, peer, displacement, op,
                         win);
        break;
    case CALL_COMPARE_AND_SWAP:
        MPI_Compare_and_swap(origin_address, call->compare_value, result_address, target->datatype,
                             peer, displacement, win);
        break;
    }
}

/* Frees the datatypes and overwrites the origin buffer as early as MPI permits. */
static void run_call(const struct sequence *sequence, const struct area *area, struct call *call)
{
    MPI_Win win = sequence->fixture.win;

    start_call(sequence, area, call);
    free_layout(&call->origin_layout);
    free_layout(&call->result_layout);
    free_layout(&call->target_layout);
    switch (call->completion) {
    case COMPLETE_LATER:
        return;
    case COMPLETE_WAIT:
        MPI_Wait(&call->request, MPI_STATUS_IGNORE);
        break;
    case COMPLETE_FLUSH_LOCAL:
        MPI_Win_flush_local(area->target_rank, win);
        break;
    case COMPLETE_FLUSH_LOCAL_ALL:
        MPI_Win_flush_local_all(win);
        break;
    case COMPLETE_FLUSH:
        MPI_Win_flush(area->target_rank, win);
        break;
    case COMPLETE_FLUSH_ALL:
        MPI_Win_flush_all(win);
        break;
    }
    verify_result(sequence, area, call);
    if (call->origin_buffer)
        memset(call->origin_buffer, 0x5a,
               (call->origin_layout.end - call->origin_layout.begin) *
                   (size_t)area->type->representation->extent);
}

/* Makes the worker's calls to `target_rank`, or to all ranks if it is MPI_ANY_SOURCE. */
static void run_calls(const struct worker *worker, int target_rank)
{
    struct sequence *sequence = worker->sequence;

    for (int i = 0; i < sequence->plan.area_count; i++) {
        struct area *area = &sequence->plan.areas[i];

        for (struct call *call = area->calls; call < area->calls + area->call_count; call++)
            if (call->origin_rank == sequence->own_rank &&
                call->thread_index == worker->thread_index &&
                (target_rank == MPI_ANY_SOURCE || target_rank == area->target_rank))
                run_call(sequence, area, call);
    }
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    const struct plan *plan = &worker->sequence->plan;
    MPI_Win win = worker->sequence->fixture.win;

    if (plan->mode != EPOCH_LOCK) {
        run_calls(worker, MPI_ANY_SOURCE);
        return nullptr;
    }
    for (int peer = worker->thread_index; peer < plan->rank_count; peer += plan->thread_count) {
        MPI_Win_lock(is_random_one_in(&worker->random, 2) ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED,
                     peer, 0, win);
        run_calls(worker, peer);
        MPI_Win_unlock(peer, win);
    }
    return nullptr;
}

static void run_workers(struct sequence *sequence, uint64_t seed)
{
    struct worker workers[MODEL_THREAD_COUNT] = {};
    int thread_count = MIN(sequence->plan.thread_count, MODEL_THREAD_COUNT);

    for (int i = 0; i < MODEL_THREAD_COUNT; i++)
        workers[i] = (struct worker){
            .sequence = sequence, .thread_index = i, .random = seed + rank * thread_count + i};
    for (int i = 1; i < thread_count; i++)
        EXPECT(pthread_create(&workers[i].thread, nullptr, run_worker, &workers[i]) == 0);
    run_worker(&workers[0]);
    for (int i = 1; i < thread_count; i++)
        pthread_join(workers[i].thread, nullptr);
}

static bool has_call_between(const struct plan *plan, int origin_rank, int target_rank)
{
    for (const struct area *area = plan->areas; area < plan->areas + plan->area_count; area++)
        for (int i = 0; i < area->call_count; i++)
            if (area->target_rank == target_rank && area->calls[i].origin_rank == origin_rank)
                return true;
    /* Some pairs synchronize without any call. */
    return (origin_rank + 2 * target_rank + plan->area_count) % 5 == 0;
}

/* Returns the ranks that access this rank if `is_exposure`, and otherwise those that it accesses.
 */
static MPI_Group create_peer_group(const struct sequence *sequence, bool is_exposure)
{
    int members[MAX_MODEL_RANKS], member_count = 0;
    MPI_Group all_ranks, group;

    for (int peer = sequence->plan.rank_count - 1; peer >= 0; peer--)
        if (is_exposure ? has_call_between(&sequence->plan, peer, sequence->own_rank)
                        : has_call_between(&sequence->plan, sequence->own_rank, peer))
            members[member_count++] = peer;
    MPI_Win_get_group(sequence->fixture.win, &all_ranks);
    MPI_Group_incl(all_ranks, member_count, members, &group);
    MPI_Group_free(&all_ranks);
    return group;
}

/* An active-target epoch has no barrier, so only its own calls order the accesses. */
static void begin_epoch(const struct sequence *sequence, bool has_assertions)
{
    enum epoch_mode mode = sequence->plan.mode;
    MPI_Win win = sequence->fixture.win;

    if (mode == EPOCH_FENCE) {
        MPI_Win_fence(has_assertions ? MPI_MODE_NOPRECEDE : 0, win);
    } else if (mode == EPOCH_POST_START) {
        MPI_Group origins = create_peer_group(sequence, true);
        MPI_Group targets = create_peer_group(sequence, false);

        MPI_Win_post(origins, has_assertions ? MPI_MODE_NOCHECK : 0, win);
        if (has_assertions)
            MPI_Barrier(sequence->fixture.comm);
        MPI_Win_start(targets, has_assertions ? MPI_MODE_NOCHECK : 0, win);
        MPI_Group_free(&origins);
        MPI_Group_free(&targets);
    } else {
        MPI_Barrier(sequence->fixture.comm);
        if (mode == EPOCH_LOCK_ALL)
            MPI_Win_lock_all(has_assertions ? MPI_MODE_NOCHECK : 0, win);
    }
}

static void end_epoch(const struct sequence *sequence, bool has_assertions)
{
    enum epoch_mode mode = sequence->plan.mode;
    MPI_Win win = sequence->fixture.win;

    if (mode == EPOCH_FENCE) {
        MPI_Win_fence(has_assertions ? MPI_MODE_NOSUCCEED : 0, win);
    } else if (mode == EPOCH_POST_START) {
        MPI_Win_complete(win);
        if (sequence->epoch_index % 2)
            MPI_Win_wait(win);
        else
            for (int is_complete = false; !is_complete;)
                MPI_Win_test(win, &is_complete);
    } else {
        if (mode == EPOCH_LOCK_ALL)
            MPI_Win_unlock_all(win);
        MPI_Barrier(sequence->fixture.comm);
    }
}

/* Writes the initial elements of this rank's areas to `memory`, which has the window's layout. */
static void write_initial_elements(const struct sequence *sequence, char *memory)
{
    const struct plan *plan = &sequence->plan;

    for (const struct area *area = plan->areas; area < plan->areas + plan->area_count; area++) {
        size_t extent = area->type->representation->extent;

        if (area->target_rank == sequence->own_rank)
            memcpy(memory + (area->offset - -area->begin * extent), area->initial_elements,
                   (area->end - area->begin) * extent);
    }
}

static void verify_epoch(struct sequence *sequence)
{
    struct plan *plan = &sequence->plan;

    for (struct area *area = plan->areas; area < plan->areas + plan->area_count; area++) {
        size_t offset = area->offset - -area->begin * (size_t)area->type->representation->extent;

        for (struct call *call = area->calls; call < area->calls + area->call_count; call++) {
            if (call->origin_rank != sequence->own_rank)
                continue;
            verify_result(sequence, area, call);
            if (call->has_request)
                MPI_Wait(&call->request, MPI_STATUS_IGNORE);
        }
        if (area->target_rank == sequence->own_rank)
            verify_elements(sequence, area, &area->calls[area->call_count - 1], "window",
                            sequence->fixture.base + offset, area->expected_elements,
                            area->end - area->begin);
    }
}

static void run_epoch(struct sequence *sequence, uint64_t *random)
{
    struct plan *plan = &sequence->plan;
    bool has_assertions = is_random_one_in(random, 2);
    char *base = sequence->fixture.base;

    plan->mode = get_random_between(random, EPOCH_FENCE, EPOCH_LOCK_ALL);
    plan->thread_count = get_random_between(random, 1, MODEL_THREAD_COUNT);
    generate_plan(plan, random);

    size_t size = MIN(plan->used_sizes[sequence->own_rank] + GUARD_SIZE, WINDOW_SIZE);
    char *initial_memory = allocate_buffer(size);
    fill_pattern(initial_memory, size, get_random_word(random));
    write_initial_elements(sequence, initial_memory);
    memcpy(base, initial_memory, size);

    begin_epoch(sequence, has_assertions);
    run_workers(sequence, get_random_word(random));
    end_epoch(sequence, has_assertions);
    verify_epoch(sequence);

    /* With the areas restored, a remaining difference is a write between them. */
    write_initial_elements(sequence, base);
    if (memcmp(base, initial_memory, size) != 0)
        abort_test("a byte outside all areas changed. TEST_SEED=%llu, epoch %d",
                   (unsigned long long)sequence->seed, sequence->epoch_index);
    free(initial_memory);
    free_plan(plan);
}

/* The window's ranks are a random permutation of all ranks, or of one of two random subsets. */
static void run_window(struct sequence *sequence)
{
    uint64_t random = sequence->seed, rank_random = get_random_word(&random) + rank;
    enum flavor flavor = get_random_between(&random, 0, FLAVOR_COUNT - 1);
    bool has_byte_unit = is_random_one_in(&random, 2) || flavor == FLAVOR_DYNAMIC;
    int unit = has_byte_unit ? 1 : 1 << get_random_between(&rank_random, 0, 4);
    int color = is_random_one_in(&random, 4) && is_random_one_in(&rank_random, 2);
    MPI_Comm comm;

    MPI_Comm_split(sequence->parent, color, get_random_between(&rank_random, 0, 1000), &comm);
    MPI_Comm_rank(comm, &sequence->own_rank);
    MPI_Comm_size(comm, &sequence->plan.rank_count);
    MPI_Allgather(&unit, 1, MPI_INT, sequence->displacement_units, 1, MPI_INT, comm);
    sequence->plan.window_size = WINDOW_SIZE;
    sequence->plan.allows_unaligned = has_byte_unit;
    sequence->fixture = create_fixture_on(comm, flavor, WINDOW_SIZE, unit, MPI_INFO_NULL);
    for (sequence->epoch_index = 0; sequence->epoch_index < EPOCHS_PER_WINDOW;
         sequence->epoch_index++)
        run_epoch(sequence, &random);
    free_fixture(&sequence->fixture);
    MPI_Comm_free(&comm);
}

static uint64_t get_environment_number(const char *name, uint64_t default_value)
{
    const char *text = getenv(name);

    return text ? strtoull(text, nullptr, 0) : default_value;
}

/* Each window has the next seed, so TEST_SEED=N starts with the window that reported N. */
static void *run_sequence(void *argument)
{
    struct sequence *sequence = argument;

    for (uint64_t i = get_environment_number("TEST_WINDOW_COUNT", 10); i > 0; i--) {
        run_window(sequence);
        sequence->seed++;
    }
    return nullptr;
}

static void test_random_epochs(void)
{
    constexpr int SEQUENCE_COUNT = MIN(MODEL_THREAD_COUNT, 2);
    struct sequence *sequences = allocate_buffer(SEQUENCE_COUNT * sizeof(*sequences));
    pthread_t threads[SEQUENCE_COUNT];

    EXPECT(rank_count <= MAX_MODEL_RANKS);
#ifdef __SANITIZE_THREAD__
    /*
     * The first window publishes the component's state through opal_progress_register(), whose
     * ordering ThreadSanitizer does not see. So it is created before any other thread.
     */
    struct fixture first_window = create_fixture(FLAVOR_CREATE, 1);
    free_fixture(&first_window);
#endif
    for (int i = 0; i < SEQUENCE_COUNT; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &sequences[i].parent);
        sequences[i].seed = get_environment_number("TEST_SEED", 1) + i * 1000000;
    }
    for (int i = 1; i < SEQUENCE_COUNT; i++)
        EXPECT(pthread_create(&threads[i], nullptr, run_sequence, &sequences[i]) == 0);
    run_sequence(&sequences[0]);
    for (int i = 1; i < SEQUENCE_COUNT; i++)
        pthread_join(threads[i], nullptr);
    for (int i = 0; i < SEQUENCE_COUNT; i++)
        MPI_Comm_free(&sequences[i].parent);
    free(sequences);
}

const struct test_case test_cases[] = {TEST_CASE(random_epochs), {}};
