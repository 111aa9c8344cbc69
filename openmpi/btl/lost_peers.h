/*
 * Decides whether the loss of a process of another job ends this job. MPI_Comm_disconnect does not
 * tell a BTL that two jobs have become independent, so Open MPI's communicators are inspected.
 */
#ifndef OPENMPI_BTL_LOST_PEERS_H
#define OPENMPI_BTL_LOST_PEERS_H

#include <pincache/btl.h>

/*
 * As pc_mca_report_fatal_error(), but if `peer` belongs to another job, it only warns, and records
 * the peer for pc_mca_check_lost_peers().
 */
void pc_mca_report_lost_peer(struct pincache_btl_endpoint *peer, int error, const char *text);

/* Whether a peer is recorded. It publishes no data, so accesses are relaxed. */
extern bool pc_mca_has_lost_peers;

/*
 * Ends the job if a communicator that contains a recorded peer has had an unfinished request for
 * several seconds; under Open MPI 4.1, only while no other communicator had one. Forgets the peers
 * that no communicator contains. Call it from progress.
 */
void pc_mca_check_lost_peers(void);

/* Forgets all recorded peers. No other thread makes progress. */
void pc_mca_clear_lost_peers(void);

#endif
