/*
 * Makes Soft-RoCE imitate another device, and aborts a program that violates that device's rules.
 * Preload it, or link it before libibverbs. The variable FAKE_DEVICE lists modes, and is read at
 * each call:
 *
 *   iwarp          no atomics, UD or RNR retry; the initiator must send first; a read's
 *                  destination needs remote write access; a write's completion does not imply
 *                  delivery; reads must not exceed max_rd_atomic; no retransmission timeout
 *   late-reads     reads complete only once this mode is removed, so later sends complete first
 *   infiniband     LIDs instead of IP addresses, and one subnet for each device
 *   partitions     the partition keys are 0x7fff, an unused entry, 0x8001 and 0x8002
 *   mana           IBV_SEND_INLINE is ignored
 *   bnxt_re        a refused ibv_resize_cq() frees the queue
 *   qedr           a flush takes several polls, and a destroyed queue pair must have no completions
 *   small-limits   short queues and transfers, one outstanding read, 32 bytes of inline data
 *   no-extensions  no inline data, no queue resizing and no SRQ limit event
 *   small-mtu      an active MTU of 1024 bytes
 *   no-srq         no shared receive queues
 *   qp-memlock     each queue pair uses 256 KiB of RLIMIT_MEMLOCK
 *   removal        a port that goes down reports IBV_EVENT_DEVICE_FATAL instead
 *   no-query       ibv_query_port() fails
 *   lost-atomics   an executed fetch-and-add completes with IBV_WC_RETRY_EXC_ERR
 *   slow-arp       the first ibv_create_ah() fails with ETIMEDOUT
 *   no-establish   rdma_establish() fails
 *   partial-write  a write lacks its last 8 bytes until fake_complete_partial_write()
 *   corrupt        one in four sends and writes has one of its first 16 bytes changed
 *   lossy          half of the datagrams are dropped
 *   no-ud          every datagram is dropped
 *   no-cm          every rdma_cm connect request is dropped
 */
#ifndef TESTS_VERBS_FAKE_DEVICE_H
#define TESTS_VERBS_FAKE_DEVICE_H

#include <infiniband/verbs.h>
#include <stdatomic.h>

static constexpr int FAKE_SMALL_MAX_TRANSFER = 65536;

/* Counters of verbs calls. Those of work requests and queue pairs cover RC queue pairs only. */
struct fake_device {
    atomic_ulong doorbells, requests, inline_requests, signalled_requests, reads, writes;
    atomic_ulong receive_doorbells, receives, partial_writes;
    atomic_ulong queue_pairs, completion_queues; /* created so far */
    atomic_ulong destroyed_queue_pairs, relaxed_registrations;
    atomic_ulong rdma_connect_calls, datagrams, inactive_port_queries;
    /* The number of UD connect requests seen for the connection indexes 0, 1, 2 and so on. */
    atomic_uint sequential_requests;
    /* A UD connect request was sent before that of a lower connection index. */
    atomic_bool has_skipped_request;
    atomic_uint path_mtu_mask;        /* bit n: a queue pair was given the enum ibv_mtu value n */
    atomic_uint partition_index_mask; /* bit n: a queue pair was given the pkey_index n */
    struct ibv_qp *_Atomic newest_qp;
    atomic_int next_send_status; /* if not 0, replaces the status of the next send completion */

    /* If set, may modify the first request of each ibv_post_send(), until it returns true. */
    bool (*_Atomic edit_request)(struct ibv_send_wr *request);
};

extern struct fake_device fake_device;

/* Stores the bytes that "partial-write" withheld. The write's target must be in this process. */
void fake_complete_partial_write(void);

#endif
