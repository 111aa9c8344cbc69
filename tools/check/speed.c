/* Measures each pair's latency and bandwidth, for a bounded time. */
#include "tools/check/steps.h"
#include "tools/check/supervisor.h"

#include <stdlib.h>
#include <string.h>

static constexpr int LATENCY_SIZE = 8;
static constexpr int BANDWIDTH_SIZE = 1 << 20;
static constexpr int BANDWIDTH_MESSAGE_COUNT = 2;
static constexpr int MIN_SAMPLE_COUNT = 3;
static constexpr int MAX_SAMPLE_COUNT = 1000;
static constexpr double MEASUREMENT_SECONDS = 0.3;

enum tag : int { TAG_DATA, TAG_REPLY_REQUEST, TAG_STOP };

static void answer_requests(const struct pair *pair, char *buffer)
{
    MPI_Status status;

    do {
        MPI_Recv(buffer, BANDWIDTH_SIZE, MPI_BYTE, pair->peer->position, MPI_ANY_TAG,
                 pair->communicator, &status);
        if (status.MPI_TAG == TAG_REPLY_REQUEST)
            MPI_Send(buffer, LATENCY_SIZE, MPI_BYTE, pair->peer->position, TAG_DATA,
                     pair->communicator);
    } while (status.MPI_TAG != TAG_STOP);
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* Returns the median time in seconds to send `message_count` messages and receive one reply. */
static double time_round_trip(const struct pair *pair, char *buffer, int size, int message_count)
{
    double samples[MAX_SAMPLE_COUNT], deadline = MPI_Wtime() + MEASUREMENT_SECONDS;
    int sample_count = 0;

    while (sample_count < MIN_SAMPLE_COUNT ||
           (sample_count < MAX_SAMPLE_COUNT && MPI_Wtime() < deadline)) {
        double start = MPI_Wtime();

        for (int i = 1; i <= message_count; i++)
            MPI_Send(buffer, size, MPI_BYTE, pair->peer->position,
                     i == message_count ? TAG_REPLY_REQUEST : TAG_DATA, pair->communicator);
        MPI_Recv(buffer, LATENCY_SIZE, MPI_BYTE, pair->peer->position, TAG_DATA, pair->communicator,
                 MPI_STATUS_IGNORE);
        samples[sample_count++] = MPI_Wtime() - start;
    }
    qsort(samples, sample_count, sizeof(*samples), compare_doubles);
    return samples[sample_count / 2];
}

static void measure_pair(const struct pair *pair, void *context)
{
    struct result *result = context;
    char *buffer = require_memory(malloc(BANDWIDTH_SIZE), BANDWIDTH_SIZE);

    memset(buffer, 1, BANDWIDTH_SIZE);
    if (pair->is_initiator) {
        result->latency_us = time_round_trip(pair, buffer, LATENCY_SIZE, 1) / 2 * 1e6;
        result->bandwidth_mib_per_s =
            BANDWIDTH_MESSAGE_COUNT * (double)BANDWIDTH_SIZE / (1 << 20) /
            time_round_trip(pair, buffer, BANDWIDTH_SIZE, BANDWIDTH_MESSAGE_COUNT);
        MPI_Send(buffer, 0, MPI_BYTE, pair->peer->position, TAG_STOP, pair->communicator);
    } else {
        answer_requests(pair, buffer);
    }
    free(buffer);
}

void measure_speed(const struct ring *ring, struct result *result)
{
    run_on_pairs(ring, measure_pair, result);
}
