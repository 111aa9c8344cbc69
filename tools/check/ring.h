/*
 * Chooses the pairs to test. The ranks form a ring in which neighbours are on different hosts
 * wherever possible, so each rank has at most two peers, whatever the size of the job.
 */
#ifndef TOOLS_CHECK_RING_H
#define TOOLS_CHECK_RING_H

#include <limits.h>
#include <mpi.h>

struct member {
    int position;        /* the rank in ring.communicator */
    int rank;            /* the rank in MPI_COMM_WORLD */
    int host_leader;     /* the lowest rank on the same host, which identifies the host */
    int host_rank_count; /* the number of ranks on that host */
    char host[HOST_NAME_MAX + 1];
};

struct ring {
    MPI_Comm communicator;
    int size;
    struct member self, next, previous;
};

/* One rank's view of a pair. A rank initiates the pair with its next neighbour. */
struct pair {
    MPI_Comm communicator;
    const struct member *self, *peer;
    bool is_initiator;
};

/* Collective over MPI_COMM_WORLD, which must have at least two ranks. */
void create_ring(struct ring *ring);

void destroy_ring(struct ring *ring);

/* Returns the number of pairs. The positions below that number are their initiators. */
int count_pairs(const struct ring *ring);

/* Collective. Calls `function` at both ranks of each pair, for disjoint pairs at the same time. */
void run_on_pairs(const struct ring *ring, void (*function)(const struct pair *, void *context),
                  void *context);

#endif
