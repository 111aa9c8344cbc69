/*
 * The replay log: a copy of each work request that has not completed. When an outage has put a
 * queue pair in the error state, cm/resume.c connects it again, and the requests that the peer has
 * not executed are posted a second time.
 */
#ifndef BTL_VERBS_REPLAY_H
#define BTL_VERBS_REPLAY_H

#include "btl/verbs/connection.h"

struct pc_replay_record {
    struct ibv_sge entry;
    uint64_t remote_address;
    uint32_t remote_key;
    uint8_t opcode, send_flags;
    char inline_data[PC_VERBS_MAX_INLINE]; /* an inline message is reusable once it is posted */
};

/* The steps of a suspended connection; see cm/resume.c. */
enum pc_resume_step : uint8_t { PC_RESUME_FAILED, PC_RESUME_FLUSHING, PC_RESUME_WAITING };

/* Only a connection that can be resumed has one. */
struct pc_replay_log {
    /* The attributes of the queue pair's first connection, from pc_verbs_modify_qp(). */
    struct ibv_ah_attr path;
    enum ibv_mtu path_mtu;
    uint32_t peer_qp_number;

    /* The current or last suspension. */
    struct pc_verbs_resume_state state; /* as it is sent to the peer */
    enum pc_resume_step step;
    uint64_t deadline_ns;
    int error; /* with `cause`, what is reported if the connection is not resumed */
    char cause[256];

    struct pc_replay_record records[PC_VERBS_SEND_SLOTS]; /* indexed like the send queue's slots */
};

/* Copies the requests of one ibv_post_send() call. */
static inline void pc_replay_record_requests(struct pc_replay_log *log,
                                             const struct ibv_send_wr *request)
{
    for (; request; request = request->next) {
        struct pc_replay_record *record = &log->records[(request->wr_id - 1) % PC_VERBS_SEND_SLOTS];

        record->entry = *request->sg_list;
        record->remote_address = request->wr.rdma.remote_addr;
        record->remote_key = request->wr.rdma.rkey;
        record->opcode = (uint8_t)request->opcode;
        record->send_flags = (uint8_t)request->send_flags;
        if (request->send_flags & IBV_SEND_INLINE)
            memcpy(record->inline_data, (void *)(uintptr_t)record->entry.addr,
                   record->entry.length);
    }
}

/*
 * Stops posting on an established connection, and has the progress thread resume it. If that takes
 * too long, the connection fails with `error` and `cause`. Returns false, and does nothing, if the
 * connection cannot be resumed. Any thread.
 */
[[nodiscard, gnu::cold]] bool pc_verbs_suspend_connection(struct pc_verbs_connection *connection,
                                                          int error, const char *cause)
    PC_REQUIRES(pc_module_lock);

/* Posts the uncompleted requests again, except those that the peer's `state` shows as executed. */
[[nodiscard]] int pc_replay_post_requests(struct pc_verbs_connection *connection,
                                          const struct pc_verbs_resume_state *state)
    PC_REQUIRES(pc_module_lock);

#endif
