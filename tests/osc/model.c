/*
 * Random epochs, layouts and operations from several threads, checked against a model.
 *
 * The model is a copy of every window in memory that all ranks share. In each round, each thread of
 * each rank gets its own slice of each window, and also adds to a counter that all of them use.
 * TEST_SEED and TEST_ROUNDS select another or a longer run.
 */
#include "tests/osc/job.h"

#include <pthread.h>
#include <stdcountof.h>
#include <sys/param.h>

constexpr int THREAD_COUNT = 2;
constexpr size_t SLICE_BYTES = 320 << 10; /* long enough for a zero-copy transfer on tcp */
constexpr size_t COUNTER_BYTES = 64;      /* at the start of a window */
constexpr size_t MAX_RUNS = 64;
constexpr size_t MAX_BUFFERS = 4096;

enum epoch_kind : uint8_t { FENCE, POST_START, LOCK_ALL, LOCK_EACH, EPOCH_KIND_COUNT };

struct element_type {
    enum pc_osc_type type;
    size_t value_size;
    bool is_signed, is_pair; /* a pair's index is an int */
};

static const struct element_type ELEMENT_TYPES[] = {
    {PC_OSC_UINT8, 1, false, false},   {PC_OSC_INT8, 1, true, false},
    {PC_OSC_UINT16, 2, false, false},  {PC_OSC_INT16, 2, true, false},
    {PC_OSC_UINT32, 4, false, false},  {PC_OSC_INT32, 4, true, false},
    {PC_OSC_UINT64, 8, false, false},  {PC_OSC_INT64, 8, true, false},
    {PC_OSC_SHORT_INT, 2, true, true}, {PC_OSC_INT_INT, 4, true, true},
    {PC_OSC_LONG_INT, 8, true, true}};

/* `count` items of `layout`, which lie within the first `span` bytes. */
struct datatype {
    struct pc_osc_run runs[MAX_RUNS];
    struct pc_osc_layout layout;
    uint64_t count;
    size_t span;
};

/* A buffer that an operation uses until it is complete, and its expected contents by then. */
struct local_buffer {
    struct pc_osc_request request;
    atomic_bool is_complete;
    char *data, *expected;
    size_t size;
};

struct worker {
    int index;
    uint64_t random_state;
    struct local_buffer buffers[MAX_BUFFERS];
    size_t buffer_count;
};

static enum pc_osc_flavor flavor;
static uint64_t seed;
static size_t window_size;
static char *models;
static struct test_window window;
static enum epoch_kind epoch_kind;
static unsigned round_index;
static struct worker workers[THREAD_COUNT];

static uint64_t get_setting(const char *name, uint64_t default_value)
{
    const char *text = getenv(name);

    return text ? strtoull(text, nullptr, 0) : default_value;
}

/* SplitMix64. */
static uint64_t get_random(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15;

    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

static size_t get_random_below(struct worker *worker, size_t limit)
{
    EXPECT(limit > 0);
    return get_random(&worker->random_state) % limit;
}

static size_t get_element_size(const struct element_type *type)
{
    return type->value_size + (type->is_pair ? sizeof(int) : 0);
}

static void add_run(struct datatype *datatype, struct pc_osc_run run)
{
    struct pc_osc_layout *layout = &datatype->layout;
    int64_t last = run.offset + (int64_t)(run.count - 1) * run.stride;

    datatype->runs[layout->run_count++] = run;
    layout->size += run.length * run.count;
    layout->lower_bound = MIN(layout->lower_bound, MIN(run.offset, last));
    layout->upper_bound = MAX(layout->upper_bound, MAX(run.offset, last) + (int64_t)run.length);
}

/* Adds a vector of at most `max_count` elements, with either sign of stride. Returns their count.
 */
static size_t add_vector(struct worker *worker, struct datatype *datatype, size_t element_size,
                         size_t max_count, bool is_last)
{
    size_t block_elements = is_last ? 1 : 1 + get_random_below(worker, MIN(max_count, 40));
    size_t block_count = max_count / block_elements;
    struct pc_osc_run run = {datatype->layout.upper_bound + (int64_t)get_random_below(worker, 2),
                             block_elements * element_size,
                             .count =
                                 is_last ? block_count : 1 + get_random_below(worker, block_count)};

    run.stride = (int64_t)(run.length + get_random_below(worker, run.length + 1));
    if (get_random_below(worker, 4) == 0) {
        run.offset += (int64_t)(run.count - 1) * run.stride;
        run.stride = -run.stride;
    }
    add_run(datatype, run);
    return block_elements * run.count;
}

/* Makes a datatype of `element_count` elements. Unless it is contiguous, it spans at most 4 times
 * their size. */
static void make_datatype(struct worker *worker, struct datatype *datatype,
                          const struct element_type *type, size_t element_count, bool is_contiguous)
{
    size_t element_size = get_element_size(type);
    struct pc_osc_layout *layout = &datatype->layout;

    *layout = (struct pc_osc_layout){.runs = datatype->runs, .lower_bound = INT64_MAX};
    datatype->count = element_count;
    if (type->type == PC_OSC_SHORT_INT) {
        add_run(datatype, (struct pc_osc_run){0, sizeof(short), .count = 1});
        add_run(datatype, (struct pc_osc_run){sizeof(int), sizeof(int), .count = 1});
    } else if (is_contiguous || get_random_below(worker, 4) == 0) {
        add_run(datatype, (struct pc_osc_run){0, element_size, .count = 1});
    } else {
        for (datatype->count = 1 + get_random_below(worker, 4); element_count % datatype->count;)
            datatype->count--;
        for (size_t remaining = element_count / datatype->count; remaining;)
            remaining -=
                add_vector(worker, datatype, element_size, remaining,
                           layout->run_count == MAX_RUNS - 1 || get_random_below(worker, 4) == 0);

        size_t index = get_random_below(worker, layout->run_count);
        struct pc_osc_run first = datatype->runs[0];

        datatype->runs[0] = datatype->runs[index];
        datatype->runs[index] = first;
    }
    layout->extent =
        layout->upper_bound + (is_contiguous ? 0 : (int64_t)get_random_below(worker, 2));
    datatype->span = (datatype->count - 1) * (size_t)layout->extent + (size_t)layout->upper_bound;
}

/* The model's own packing, which shares no code with the protocol's. */
static void copy_items(const struct datatype *datatype, char *memory, char *packed, bool is_store)
{
    const struct pc_osc_layout *layout = &datatype->layout;

    if (layout->run_count == 1 && layout->size == (uint64_t)layout->extent &&
        layout->runs->count == 1) {
        memcpy(is_store ? memory : packed, is_store ? packed : memory, datatype->span);
        return;
    }
    for (uint64_t item = 0; item < datatype->count; item++, memory += layout->extent)
        for (const struct pc_osc_run *run = layout->runs; run < layout->runs + layout->run_count;
             run++)
            for (int64_t block = 0; block < (int64_t)run->count; block++, packed += run->length) {
                char *address = memory + run->offset + block * run->stride;

                memcpy(is_store ? address : packed, is_store ? packed : address, run->length);
            }
}

static __int128 load_integer(const char *bytes, size_t size, bool is_signed)
{
    __int128 value = is_signed && bytes[size - 1] & 0x80 ? -1 : 0;

    memcpy(&value, bytes, size);
    return value;
}

static void reduce_element(const struct element_type *type, enum pc_osc_reduction reduction,
                           char *target, const char *operand)
{
    __int128 a = load_integer(target, type->value_size, type->is_signed);
    __int128 b = load_integer(operand, type->value_size, type->is_signed);

    if (type->is_pair) {
        bool has_lower_index = load_integer(operand + type->value_size, sizeof(int), true) <
                               load_integer(target + type->value_size, sizeof(int), true);

        if (a == b ? has_lower_index : (b > a) == (reduction == PC_OSC_MAXLOC))
            memcpy(target, operand, get_element_size(type));
        return;
    }

    uint64_t results[] = {[PC_OSC_SUM] = (uint64_t)(a + b),
                          [PC_OSC_PROD] = (uint64_t)a * (uint64_t)b,
                          [PC_OSC_MAX] = (uint64_t)MAX(a, b),
                          [PC_OSC_MIN] = (uint64_t)MIN(a, b),
                          [PC_OSC_LAND] = a && b,
                          [PC_OSC_LOR] = a || b,
                          [PC_OSC_LXOR] = !a != !b,
                          [PC_OSC_BAND] = (uint64_t)(a & b),
                          [PC_OSC_BOR] = (uint64_t)(a | b),
                          [PC_OSC_BXOR] = (uint64_t)(a ^ b)};

    memcpy(target, &results[reduction], type->value_size);
}

static void on_complete(struct pc_osc_request *request, int status)
{
    EXPECT(status == 0);
    EXPECT(!atomic_exchange(&((struct local_buffer *)request)->is_complete, true));
}

static struct local_buffer *create_local_buffer(struct worker *worker, size_t size)
{
    struct local_buffer *buffer = &worker->buffers[worker->buffer_count++];

    EXPECT(worker->buffer_count <= MAX_BUFFERS);
    *buffer = (struct local_buffer){.request.on_complete = on_complete,
                                    .data = malloc(size),
                                    .expected = malloc(size),
                                    .size = size};
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t))
        memcpy(buffer->data + offset, &(uint64_t){get_random(&worker->random_state)},
               MIN(size - offset, sizeof(uint64_t)));
    memcpy(buffer->expected, buffer->data, size);
    return buffer;
}

/* Overwrites each buffer before freeing it, which exposes an operation that still reads it. */
static void check_buffers(struct worker *worker, size_t first_index)
{
    while (worker->buffer_count > first_index) {
        struct local_buffer *buffer = &worker->buffers[--worker->buffer_count];

        EXPECT(memcmp(buffer->data, buffer->expected, buffer->size) == 0);
        explicit_bzero(buffer->data, buffer->size);
        free(buffer->data);
        free(buffer->expected);
    }
}

struct operation {
    const struct element_type *type;
    enum pc_osc_reduction reduction;
    bool is_atomic, fetches;
    size_t element_count;
    struct datatype origin_type, result_type, target_type;
    struct local_buffer *origin, *result;
};

static void update_model(struct operation *operation, char *model)
{
    size_t element_size = get_element_size(operation->type);
    size_t size = operation->element_count * element_size;
    char *values = malloc(size), *operand = malloc(size);

    copy_items(&operation->target_type, model, values, false);
    copy_items(&operation->origin_type, operation->origin->expected, operand, false);
    if (operation->fetches)
        copy_items(&operation->result_type, operation->result->expected, values, true);
    for (size_t offset = 0; operation->reduction > PC_OSC_REPLACE && offset < size;
         offset += element_size)
        reduce_element(operation->type, operation->reduction, values + offset, operand + offset);
    copy_items(&operation->target_type, model,
               operation->reduction == PC_OSC_REPLACE ? operand : values, true);
    free(values);
    free(operand);
}

static int start_operation(const struct operation *operation, int rank, size_t offset,
                           struct pc_osc_request *request)
{
    struct pc_osc_buffer origin = {operation->origin->data, operation->origin_type.count,
                                   &operation->origin_type.layout};
    struct pc_osc_buffer result = {operation->result->data, operation->result_type.count,
                                   &operation->result_type.layout};
    struct pc_osc_target target = {rank, window.displacements[rank] + (int64_t)offset,
                                   operation->target_type.count, &operation->target_type.layout};

    if (operation->is_atomic)
        return pc_osc_accumulate(window.window, &origin, operation->fetches ? &result : nullptr,
                                 &target, operation->type->type, operation->reduction, request);
    return operation->fetches ? pc_osc_get(window.window, &result, &target, request)
                              : pc_osc_put(window.window, &origin, &target, request);
}

static void choose_action(struct worker *worker, struct operation *operation)
{
    operation->type = &ELEMENT_TYPES[get_random_below(worker, countof(ELEMENT_TYPES))];
    if (!operation->is_atomic || get_random_below(worker, 4) == 0)
        operation->reduction = get_random_below(worker, 2) ? PC_OSC_REPLACE : PC_OSC_NO_OP;
    else if (operation->type->is_pair)
        operation->reduction = get_random_below(worker, 2) ? PC_OSC_MAXLOC : PC_OSC_MINLOC;
    else
        operation->reduction = PC_OSC_SUM + get_random_below(worker, PC_OSC_MAXLOC - PC_OSC_SUM);
    operation->fetches = operation->reduction == PC_OSC_NO_OP ||
                         (operation->is_atomic && get_random_below(worker, 2));
}

/* Makes one operation within the `capacity` bytes at `offset` of the window of `rank`. */
static void run_operation(struct worker *worker, int rank, size_t offset, size_t capacity,
                          bool is_atomic)
{
    struct operation operation = {.is_atomic = is_atomic};
    size_t first_index = worker->buffer_count;

    choose_action(worker, &operation);

    bool is_contiguous = operation.type->type != PC_OSC_SHORT_INT && get_random_below(worker, 2);
    size_t max_count = capacity / get_element_size(operation.type) / (is_contiguous ? 1 : 4);

    operation.element_count = max_count - get_random_below(worker, max_count / 8 + 1);
    make_datatype(worker, &operation.target_type, operation.type, operation.element_count,
                  is_contiguous);
    is_contiguous = is_contiguous && get_random_below(worker, 4);
    make_datatype(worker, &operation.origin_type, operation.type, operation.element_count,
                  is_contiguous);
    make_datatype(worker, &operation.result_type, operation.type, operation.element_count,
                  is_contiguous);
    EXPECT(operation.target_type.span <= capacity);
    operation.origin = create_local_buffer(worker, operation.origin_type.span);
    operation.result = create_local_buffer(worker, operation.result_type.span);
    update_model(&operation, models + rank * window_size + offset);

    bool is_passive = epoch_kind >= LOCK_ALL;
    bool has_request = is_passive && get_random_below(worker, 4) == 0;
    int ret = start_operation(&operation, rank, offset,
                              has_request ? &operation.result->request : nullptr);

    EXPECT_SUCCESS(ret);
    if (has_request) {
        while (ret != PC_OSC_COMPLETE && !operation.result->is_complete)
            make_progress();
        check_buffers(worker, first_index);
    } else if (is_passive && get_random_below(worker, 8) == 0) {
        EXPECT_SUCCESS(pc_osc_flush_local(window.window, rank));
        check_buffers(worker, first_index);
    }
}

/* Accumulates from one origin are ordered, so they may overlap. Puts and gets may not. */
static void use_slice(struct worker *worker, int rank)
{
    size_t slice = ((size_t)(own_rank * THREAD_COUNT + worker->index) + round_index) %
                   (size_t)(rank_count * THREAD_COUNT);
    size_t offset = COUNTER_BYTES + slice * SLICE_BYTES, end = offset + SLICE_BYTES;
    int64_t addend = (int64_t)get_random_below(worker, 1000);

    for (size_t count = get_random_below(worker, 12); count--;) {
        size_t capacity = (size_t)64 << get_random_below(worker, 1 + get_random_below(worker, 11));
        bool is_atomic = get_random_below(worker, 2);

        if (offset + SLICE_BYTES == end && get_random_below(worker, 8) == 0)
            capacity = SLICE_BYTES;
        if (capacity > end - offset)
            break;
        for (size_t repeats = is_atomic ? 1 + get_random_below(worker, 3) : 1; repeats--;)
            run_operation(worker, rank, offset, capacity, is_atomic);
        offset += capacity + get_random_below(worker, 3);
        offset = MIN(offset, end);
    }
    EXPECT_SUCCESS(accumulate_int64(&window, addend, nullptr, PC_OSC_SUM, rank, 0));
    __atomic_fetch_add((int64_t *)(models + rank * window_size), addend, __ATOMIC_RELAXED);
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;

    for (int step = 0; step < rank_count; step++) {
        int rank = (own_rank + step) % rank_count;

        if (epoch_kind != LOCK_EACH) {
            use_slice(worker, rank);
        } else if (rank % THREAD_COUNT == worker->index) {
            EXPECT_SUCCESS(pc_osc_lock(window.window, rank, get_random_below(worker, 2), false));
            use_slice(worker, rank);
            EXPECT_SUCCESS(pc_osc_unlock(window.window, rank));
            check_buffers(worker, 0);
        }
    }
    if (epoch_kind == LOCK_ALL && get_random_below(worker, 2)) {
        EXPECT_SUCCESS(pc_osc_flush(window.window, PC_OSC_ALL_RANKS));
        check_buffers(worker, 0);
    }
    return nullptr;
}

static void run_workers(void)
{
    pthread_t threads[THREAD_COUNT];

    for (int i = 0; i < THREAD_COUNT; i++)
        EXPECT(pthread_create(&threads[i], nullptr, run_worker, &workers[i]) == 0);
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], nullptr);
}

static void run_epoch(bool skips_check)
{
    int ranks[MAX_RANKS];

    for (int rank = 0; rank < rank_count; rank++)
        ranks[rank] = rank;
    if (epoch_kind == FENCE) {
        EXPECT_SUCCESS(pc_osc_fence(window.window, true));
        run_workers();
        EXPECT_SUCCESS(pc_osc_fence(window.window, false));
    } else if (epoch_kind == POST_START) {
        EXPECT_SUCCESS(pc_osc_post(window.window, ranks, rank_count, skips_check));
        if (skips_check)
            wait_for_all_ranks();
        EXPECT_SUCCESS(pc_osc_start(window.window, ranks, rank_count, skips_check));
        run_workers();
        EXPECT_SUCCESS(pc_osc_complete(window.window));
        EXPECT_SUCCESS(pc_osc_wait(window.window));
    } else {
        wait_for_all_ranks();
        if (epoch_kind == LOCK_ALL)
            EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, skips_check));
        run_workers();
        if (epoch_kind == LOCK_ALL)
            EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));
        synchronize_ranks(window.window);
    }
}

static void run_rounds(void)
{
    uint64_t common_state = seed; /* all ranks make the same choices from it */

    window = create_test_window(flavor, window_size);
    for (int i = 0; i < THREAD_COUNT; i++) {
        workers[i].index = i;
        workers[i].random_state = seed << 16 | (uint64_t)(own_rank * THREAD_COUNT + i);
    }
    for (round_index = 0; round_index < get_setting("TEST_ROUNDS", 16); round_index++) {
        epoch_kind = get_random(&common_state) % EPOCH_KIND_COUNT;
        fails_registration = get_random_below(workers, 4) == 0;
        run_epoch(get_random(&common_state) % 4 == 0);
        for (int i = 0; i < THREAD_COUNT; i++)
            check_buffers(&workers[i], 0);
        EXPECT(memcmp(window.memory, models + own_rank * window_size, window_size) == 0);
        synchronize_ranks(window.window);
    }
    free_test_window(&window);
}

static const struct {
    const char *hosts;
    enum pc_osc_flavor flavor;
    bool denies_process_memory;
} MODEL_JOBS[] = {{"aabc", PC_OSC_CREATE, false},  {"abac", PC_OSC_ALLOCATE, false},
                  {"abcb", PC_OSC_DYNAMIC, false}, {"aab", PC_OSC_CREATE, true},
                  {"ab", PC_OSC_ALLOCATE, false},  {"a", PC_OSC_DYNAMIC, false}};

START_TEST(random_epochs_match_the_model)
{
    size_t count = strlen(MODEL_JOBS[_i].hosts);

    flavor = MODEL_JOBS[_i].flavor;
    seed = get_setting("TEST_SEED", 1) * countof(MODEL_JOBS) + (uint64_t)_i;
    window_size = COUNTER_BYTES + count * THREAD_COUNT * SLICE_BYTES;
    models = map_shared_pages(count * window_size);
    run_job((struct job){MODEL_JOBS[_i].hosts, run_rounds,
                         .denies_process_memory = MODEL_JOBS[_i].denies_process_memory});
}
END_TEST

void add_model_case(Suite *suite)
{
    tcase_add_loop_test(add_node_case(suite, "model"), random_epochs_match_the_model, 0,
                        countof(MODEL_JOBS));
}
