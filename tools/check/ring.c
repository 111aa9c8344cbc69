#include "tools/check/ring.h"

#include "tools/check/supervisor.h"

#include <unistd.h>

static constexpr int ROUND_COUNT = 3;

static void exchange_members(const struct ring *ring, int step, struct member *out)
{
    int destination = (ring->self.position + ring->size + step) % ring->size;
    int source = (ring->self.position + ring->size - step) % ring->size;

    MPI_Sendrecv(&ring->self, sizeof(ring->self), MPI_BYTE, destination, 0, out, sizeof(*out),
                 MPI_BYTE, source, 0, ring->communicator, MPI_STATUS_IGNORE);
}

void create_ring(struct ring *ring)
{
    struct member *self = &ring->self;
    MPI_Comm host_communicator;
    int local_rank;

    *ring = (struct ring){};
    gethostname(self->host, sizeof(self->host) - 1);
    MPI_Comm_rank(MPI_COMM_WORLD, &self->rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host_communicator);
    MPI_Comm_rank(host_communicator, &local_rank);
    MPI_Comm_size(host_communicator, &self->host_rank_count);
    MPI_Allreduce(&self->rank, &self->host_leader, 1, MPI_INT, MPI_MIN, host_communicator);
    MPI_Comm_free(&host_communicator);

    /* The ring has the first rank of each host, then the second rank of each host, and so on. */
    MPI_Comm_split(MPI_COMM_WORLD, 0, local_rank, &ring->communicator);
    MPI_Comm_rank(ring->communicator, &self->position);
    MPI_Comm_size(ring->communicator, &ring->size);
    exchange_members(ring, 1, &ring->previous);
    exchange_members(ring, -1, &ring->next);
}

void destroy_ring(struct ring *ring)
{
    MPI_Comm_free(&ring->communicator);
}

int count_pairs(const struct ring *ring)
{
    return ring->size == 2 ? 1 : ring->size;
}

/* In a ring of odd size, the last pair overlaps a pair of each other round, so it has its own. */
static int get_round(const struct ring *ring, int initiator_position)
{
    if (initiator_position >= count_pairs(ring))
        return -1;
    return ring->size % 2 && initiator_position == ring->size - 1 ? 2 : initiator_position % 2;
}

void run_on_pairs(const struct ring *ring, void (*function)(const struct pair *, void *context),
                  void *context)
{
    for (int round = 0; round < ROUND_COUNT; round++) {
        bool is_initiator = get_round(ring, ring->self.position) == round;
        const struct member *peer = is_initiator ? &ring->next : &ring->previous;

        if (is_initiator || get_round(ring, ring->previous.position) == round) {
            arm_pair_timeout(peer->rank, peer->host);
            function(&(struct pair){ring->communicator, &ring->self, peer, is_initiator}, context);
        }
        arm_collective_timeout();
        MPI_Barrier(ring->communicator);
    }
}
