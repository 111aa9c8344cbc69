/* Verifies messages of all sizes, in both directions at once. */
#include "tools/check/pattern.h"
#include "tools/check/steps.h"
#include "tools/check/supervisor.h"

#include <stdlib.h>

static constexpr size_t CONSECUTIVE_SIZE_LIMIT = 128;
static constexpr size_t GUARD_SIZE = 64;

/* The ranks of a host share its link, so only the first of them sends the largest messages. */
static constexpr size_t MAX_SIZE_OF_FIRST_RANK = 16 << 20;
static constexpr size_t MAX_SIZE_OF_OTHER_RANKS = 512 << 10;

struct exchange {
    const struct pair *pair;
    struct result *result;
    char *send_buffer, *receive_buffer;
    unsigned sequence_number;
};

/* The alignment changes with each message. A guard pattern lies on both sides of the received data.
 */
static void exchange_message(struct exchange *exchange, size_t size)
{
    const struct pair *pair = exchange->pair;
    unsigned sequence_number = exchange->sequence_number++;
    char *source = exchange->send_buffer + sequence_number % GUARD_SIZE;
    char *destination = exchange->receive_buffer + GUARD_SIZE + sequence_number * 7 % GUARD_SIZE;
    uint64_t seed = make_seed(pair->self->rank, sequence_number);

    write_pattern(source, size, seed);
    write_pattern(destination - GUARD_SIZE, GUARD_SIZE, seed);
    write_pattern(destination + size, GUARD_SIZE, seed);
    MPI_Sendrecv(source, (int)size, MPI_BYTE, pair->peer->position, 0, destination, (int)size,
                 MPI_BYTE, pair->peer->position, 0, pair->communicator, MPI_STATUS_IGNORE);

    size_t offset = find_mismatch(destination, size, make_seed(pair->peer->rank, sequence_number));
    if (offset < size)
        record_fault(exchange->result, CHECK_MESSAGES,
                     "a message of %zu bytes from rank %d on %s was wrong at offset %zu", size,
                     pair->peer->rank, pair->peer->host, offset);
    if (find_mismatch(destination - GUARD_SIZE, GUARD_SIZE, seed) < GUARD_SIZE ||
        find_mismatch(destination + size, GUARD_SIZE, seed) < GUARD_SIZE)
        record_fault(exchange->result, CHECK_MESSAGES,
                     "a message of %zu bytes from rank %d on %s was written outside its buffer",
                     size, pair->peer->rank, pair->peer->host);
}

static void exchange_all_sizes(const struct pair *pair, void *result)
{
    const struct member *initiator = pair->is_initiator ? pair->self : pair->peer;
    size_t max_size = initiator->rank == initiator->host_leader ? MAX_SIZE_OF_FIRST_RANK
                                                                : MAX_SIZE_OF_OTHER_RANKS;
    size_t buffer_size = max_size + 4 * GUARD_SIZE;
    struct exchange exchange = {
        .pair = pair,
        .result = result,
        .send_buffer = require_memory(calloc(1, buffer_size), buffer_size),
        .receive_buffer = require_memory(calloc(1, buffer_size), buffer_size),
    };

    for (size_t size = 0; size < CONSECUTIVE_SIZE_LIMIT; size++)
        exchange_message(&exchange, size);
    for (size_t size = CONSECUTIVE_SIZE_LIMIT; size <= max_size; size *= 2) {
        exchange_message(&exchange, size / 4 * 3 + 1);
        exchange_message(&exchange, size - 1);
        exchange_message(&exchange, size);
        exchange_message(&exchange, size + 1);
    }
    free(exchange.send_buffer);
    free(exchange.receive_buffer);
}

void check_messages(const struct ring *ring, struct result *result)
{
    run_on_pairs(ring, exchange_all_sizes, result);
}
