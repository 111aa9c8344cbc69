#include "tools/check/outliers.h"

#include "tools/check/supervisor.h"

#include <stdlib.h>
#include <sys/param.h>

static constexpr double OUTLIER_LATENCY_FACTOR = 3;
static constexpr double OUTLIER_BANDWIDTH_FACTOR = 2;

/* Pairs are comparable if they cross hosts alike, and as many ranks share a host's link. */
static int get_class(const struct rated_pair *pair)
{
    int rank_count =
        MAX(pair->initiator->member.host_rank_count, pair->responder->member.host_rank_count);

    return pair->is_remote ? rank_count : -rank_count;
}

static int compare_by_class(const void *left, const void *right)
{
    return get_class(*(struct rated_pair *const *)left) -
           get_class(*(struct rated_pair *const *)right);
}

static int compare_by_latency(const void *left, const void *right)
{
    double a = (*(struct rated_pair *const *)left)->initiator->latency_us;
    double b = (*(struct rated_pair *const *)right)->initiator->latency_us;

    return (a > b) - (a < b);
}

static int compare_by_falling_bandwidth(const void *left, const void *right)
{
    double a = (*(struct rated_pair *const *)left)->initiator->bandwidth_mib_per_s;
    double b = (*(struct rated_pair *const *)right)->initiator->bandwidth_mib_per_s;

    return (a < b) - (a > b);
}

/*
 * The typical value is the better quartile. One slow host is in two pairs, so it would determine
 * the median of a ring of three or four hosts.
 */
static void rate_class(struct rated_pair **pairs, int count)
{
    qsort(pairs, count, sizeof(*pairs), compare_by_latency);
    double latency_us = pairs[count / 4]->initiator->latency_us;
    qsort(pairs, count, sizeof(*pairs), compare_by_falling_bandwidth);
    double bandwidth = pairs[count / 4]->initiator->bandwidth_mib_per_s;

    for (int i = 0; i < count; i++) {
        struct rated_pair *pair = pairs[i];

        pair->typical_latency_us = latency_us;
        pair->typical_bandwidth_mib_per_s = bandwidth;
        if (pair->initiator->latency_us > latency_us * OUTLIER_LATENCY_FACTOR)
            pair->outlier_flags |= OUTLIER_LATENCY;
        if (pair->initiator->bandwidth_mib_per_s < bandwidth / OUTLIER_BANDWIDTH_FACTOR)
            pair->outlier_flags |= OUTLIER_BANDWIDTH;
    }
}

struct rated_pair *rate_pairs(const struct ring *ring, const struct result *results)
{
    int count = count_pairs(ring);
    struct rated_pair *pairs =
        require_memory(calloc(count, sizeof(*pairs)), count * sizeof(*pairs));
    struct rated_pair **sorted = (struct rated_pair **)require_memory(
        calloc(count, sizeof(*sorted)), count * sizeof(*sorted));
    bool has_verbs = false;

    for (int i = 0; i < count; i++) {
        const struct result *initiator = &results[i], *responder = &results[(i + 1) % ring->size];

        pairs[i] = (struct rated_pair){initiator, responder,
                                       .is_remote = initiator->member.host_leader !=
                                                    responder->member.host_leader};
        sorted[i] = &pairs[i];
        has_verbs |= pairs[i].is_remote && initiator->transport == TRANSPORT_VERBS;
    }
    for (int i = 0; i < count; i++)
        if (has_verbs && pairs[i].is_remote && pairs[i].initiator->transport == TRANSPORT_TCP)
            pairs[i].outlier_flags |= OUTLIER_TRANSPORT;

    qsort(sorted, count, sizeof(*sorted), compare_by_class);
    for (int start = 0, end = 0; start < count; start = end) {
        while (end < count && get_class(sorted[end]) == get_class(sorted[start]))
            end++;
        rate_class(sorted + start, end - start);
    }
    free(sorted);
    return pairs;
}
