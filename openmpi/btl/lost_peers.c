#include "openmpi/btl/lost_peers.h"

#include "openmpi/abi/communicator.h"
#include "openmpi/btl/errors.h"
#include "util/atomic.h"
#include "util/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

static constexpr uint64_t CHECK_INTERVAL_NS = 100'000'000;

/*
 * The job ends when this many consecutive checks find a request. Until then the request may still
 * complete, with a message that has already arrived or one from a process that is alive.
 */
static constexpr unsigned MAX_BLOCKED_CHECKS = 30;

/*
 * Under Open MPI 4.1's btl/tcp, a server that also waits for other clients continues, so it must
 * here too. 5.0's btl/tcp ends that server, and 5.0's internal communicators have extra references
 * that look like requests.
 */
static constexpr bool ALLOWS_INDEPENDENT_REQUESTS = OPAL_MAJOR_VERSION < 5;

/* Open MPI 5.0 reserves an index of its table of communicators by storing this address. */
static constexpr uintptr_t RESERVED_TABLE_ENTRY = 1;

/* How this process depends on a peer, in ascending order. */
enum dependency : uint8_t { DISCONNECTED, CONNECTED, BLOCKED };

struct lost_peer {
    uint64_t name;
    enum dependency dependency; /* at the latest check */
    unsigned blocked_count;     /* consecutive checks with BLOCKED and no independent request */
    LIST_ENTRY(lost_peer) list_entry;
};

bool pc_mca_has_lost_peers;

/* Guards the next two variables, and the writes of `pc_mca_has_lost_peers`. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, lost_peer) lost_peers;
static uint64_t next_check_ns;

/*
 * Returns a new reference to the communicator at `index`, or nullptr if there is none, or if
 * another thread is creating or destroying it. The table's lock keeps its memory allocated.
 */
static ompi_communicator_t *retain_communicator(int index)
{
    pthread_mutex_lock(pc_mca_get_pthread_mutex(&ompi_mpi_communicators.lock));

    ompi_communicator_t *communicator = ompi_mpi_communicators.addr[index];
    int32_t count = 0;

    if ((uintptr_t)communicator > RESERVED_TABLE_ENTRY &&
        (communicator->c_flags & OMPI_COMM_PML_ADDED)) {
        int32_t *reference_count = &((opal_object_t *)communicator)->obj_reference_count;

        /* The lock already keeps the memory valid, so the increment needs no ordering. */
        count = PC_LOAD_RELAXED(*reference_count);
        while (count > 0 && !__atomic_compare_exchange_n(reference_count, &count, count + 1, true,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
        }
    }
    pthread_mutex_unlock(pc_mca_get_pthread_mutex(&ompi_mpi_communicators.lock));
    return count > 0 ? communicator : nullptr;
}

static bool has_member(ompi_group_t *group, uint64_t name)
{
    for (int rank = 0; group && rank < ompi_group_size(group); rank++)
        if (pc_mca_encode_name(pc_mca_get_member_name(group, rank)) == name)
            return true;
    return false;
}

/*
 * ob1's queues are private, but each receive, probe and send holds a reference to its communicator.
 * The application's handle and the caller hold one each, and Open MPI flags a third one.
 */
static bool has_request(ompi_communicator_t *communicator)
{
    return ((opal_object_t *)communicator)->obj_reference_count >
           (communicator->c_flags & OMPI_COMM_EXTRA_RETAIN ? 3 : 2);
}

/* Raises the `dependency` of each lost peer in `communicator`. Returns whether there is one. */
static bool update_dependencies(ompi_communicator_t *communicator, enum dependency dependency)
{
    const MPI_Group *groups = pc_mca_locate_groups(communicator);
    bool has_lost_member = false;
    struct lost_peer *peer;

    LIST_FOREACH (peer, &lost_peers, list_entry)
        if (has_member(groups[0], peer->name) || has_member(groups[1], peer->name)) {
            peer->dependency = MAX(peer->dependency, dependency);
            has_lost_member = true;
        }
    return has_lost_member;
}

/*
 * Sets the `dependency` of every lost peer. Returns whether a communicator that contains none of
 * them has a request. The application may then wait for that one, as a server of several clients
 * does.
 */
static bool scan_communicators(void)
{
    bool has_independent_request = false;
    struct lost_peer *peer;

    LIST_FOREACH (peer, &lost_peers, list_entry)
        peer->dependency = DISCONNECTED;
    for (int i = 0; i < ompi_mpi_communicators.size; i++) {
        ompi_communicator_t *communicator = retain_communicator(i);

        if (!communicator)
            continue;

        bool is_busy = has_request(communicator);

        if (!update_dependencies(communicator, is_busy ? BLOCKED : CONNECTED))
            has_independent_request |= is_busy;
        OBJ_RELEASE(communicator);
    }
    return has_independent_request;
}

static void forget_peer(struct lost_peer *peer)
{
    LIST_REMOVE(peer, list_entry);
    free(peer);
    PC_STORE_RELAXED(pc_mca_has_lost_peers, !LIST_EMPTY(&lost_peers));
}

static void check_peer(struct lost_peer *peer, bool has_independent_request)
{
    bool is_blocked = peer->dependency == BLOCKED && !has_independent_request;

    peer->blocked_count = is_blocked ? peer->blocked_count + 1 : 0;
    if (peer->dependency == DISCONNECTED) {
        forget_peer(peer);
    } else if (peer->blocked_count == MAX_BLOCKED_CHECKS) {
        pincache_warn("rank %u on %s has an unfinished request on a communicator that contains "
                      "rank %u of another job, which was lost before MPI_Comm_disconnect",
                      OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename,
                      pc_mca_decode_name(peer->name).vpid);
        pc_mca_abort_job("a request depends on a lost process; see the preceding pincache warning");
    }
}

void pc_mca_check_lost_peers(void)
{
    if (pthread_mutex_trylock(&mutex) != 0)
        return;
    if (pc_get_time_ns() >= next_check_ns) {
        bool has_independent_request = scan_communicators() && ALLOWS_INDEPENDENT_REQUESTS;

        next_check_ns = pc_get_time_ns() + CHECK_INTERVAL_NS;
        for (struct lost_peer *next = LIST_FIRST(&lost_peers), *peer; (peer = next);) {
            next = LIST_NEXT(peer, list_entry);
            check_peer(peer, has_independent_request);
        }
    }
    pthread_mutex_unlock(&mutex);
}

void pc_mca_clear_lost_peers(void)
{
    for (struct lost_peer *next = LIST_FIRST(&lost_peers), *peer; (peer = next); forget_peer(peer))
        next = LIST_NEXT(peer, list_entry);
}

/* An unfinished or later send to the peer fails, and that ends the job without any check. */
void pc_mca_report_lost_peer(struct pincache_btl_endpoint *peer, int error, const char *text)
{
    bool is_of_another_job = peer && pc_mca_decode_name(pincache_btl_endpoint_name(peer)).jobid !=
                                         OPAL_PROC_MY_NAME.jobid;
    struct lost_peer *record =
        is_of_another_job && !pc_mca_is_fault_tolerant() && pc_mca_can_read_communicators()
            ? malloc(sizeof(*record))
            : nullptr;

    if (!record) {
        pc_mca_report_fatal_error(peer, error, text);
        return;
    }
    pincache_warn("rank %u on %s continues without a process of another job: %s",
                  OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename, text);
    *record = (struct lost_peer){.name = pincache_btl_endpoint_name(peer)};
    pthread_mutex_lock(&mutex);
    LIST_INSERT_HEAD(&lost_peers, record, list_entry);
    PC_STORE_RELAXED(pc_mca_has_lost_peers, true);
    pthread_mutex_unlock(&mutex);
}
