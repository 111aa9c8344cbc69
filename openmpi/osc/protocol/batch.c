#include "openmpi/osc/protocol/batch.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

constexpr unsigned MAX_FREE_BATCHES = 8;
constexpr size_t MIN_CAPACITY = 256;
constexpr size_t MIN_RESULT_CAPACITY = 4;
constexpr size_t MAX_REUSED_RESULT_CAPACITY = 2048;

struct pc_osc_batch *pc_osc_create_batch(struct pc_osc_engine *engine)
{
    struct pc_osc_batch *batch = STAILQ_FIRST(&engine->free_batches);

    if (batch) {
        STAILQ_REMOVE_HEAD(&engine->free_batches, queue_entry);
        engine->free_batch_count--;
    } else if (!(batch = calloc(1, sizeof(*batch)))) {
        return nullptr;
    }
    batch->flags = 0;
    batch->length = batch->payload_length = batch->result_count = batch->fetched_length = 0;
    STAILQ_INIT(&batch->requests);
    return batch;
}

static void free_batch(struct pc_osc_batch *batch)
{
    free(batch->records);
    free(batch->results);
    free(batch);
}

void pc_osc_finish_batch(struct pc_osc_engine *engine, struct pc_osc_batch *batch, int status)
{
    for (struct pc_osc_request *request; (request = STAILQ_FIRST(&batch->requests));) {
        STAILQ_REMOVE_HEAD(&batch->requests, queue_entry);
        pc_osc_release_request(engine, request, status);
    }
    if (engine->free_batch_count == MAX_FREE_BATCHES ||
        batch->result_capacity > MAX_REUSED_RESULT_CAPACITY) {
        free_batch(batch);
        return;
    }
    STAILQ_INSERT_HEAD(&engine->free_batches, batch, queue_entry);
    engine->free_batch_count++;
}

void pc_osc_free_batches(struct pc_osc_engine *engine)
{
    for (struct pc_osc_batch *batch; (batch = STAILQ_FIRST(&engine->free_batches));) {
        STAILQ_REMOVE_HEAD(&engine->free_batches, queue_entry);
        free_batch(batch);
    }
}

char *pc_osc_extend_batch(struct pc_osc_batch *batch, size_t length)
{
    if (batch->length + length > batch->capacity) {
        size_t capacity = MAX(MAX(2 * batch->capacity, batch->length + length), MIN_CAPACITY);
        char *records = realloc(batch->records, capacity);

        if (!records)
            return nullptr;
        batch->records = records;
        batch->capacity = capacity;
    }
    batch->length += length;
    return batch->records + batch->length - length;
}

int pc_osc_add_results(struct pc_osc_batch *batch, struct pc_osc_cursor *cursor, size_t length)
{
    batch->fetched_length += length;
    while (length) {
        if (batch->result_count == batch->result_capacity) {
            size_t capacity = MAX(2 * batch->result_capacity, MIN_RESULT_CAPACITY);
            struct pc_osc_run *results = reallocarray(batch->results, capacity, sizeof(*results));

            if (!results)
                return -ENOMEM;
            batch->results = results;
            batch->result_capacity = capacity;
        }

        struct pc_osc_run run = pc_osc_take_run(cursor, length);

        batch->results[batch->result_count++] = run;
        length -= run.length * run.count;
    }
    return 0;
}

void pc_osc_store_results(const struct pc_osc_batch *batch, const char *data)
{
    for (size_t i = 0; i < batch->result_count; i++) {
        pc_osc_scatter_run(&batch->results[i], data);
        data += batch->results[i].length * batch->results[i].count;
    }
}
