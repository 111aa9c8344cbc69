/*
 * A queue pair enters the error state when an outage outlasts its retransmissions. Both ends then
 * take the same steps, one at each expiry of a timer:
 *
 *   PC_RESUME_FAILED     moves the queue pair to the error state, which flushes its requests
 *   PC_RESUME_FLUSHING   collects the last completions, records how many messages have arrived,
 *                        and resets the queue pair
 *   PC_RESUME_WAITING    sends those counts in a datagram, until the peer's counts arrive
 *
 * With the peer's counts, an end connects the queue pair again and replays its requests. A request
 * datagram also suspends the end that has seen no error. The epoch numbers the suspensions, so that
 * a delayed datagram is ignored.
 */
#include "btl/verbs/cm/resume.h"

#include "btl/verbs/cm/datagram.h"
#include "btl/verbs/cm/private_data.h"
#include "btl/verbs/control.h"
#include "btl/verbs/poll.h"
#include "btl/verbs/queue_pair.h"
#include "btl/verbs/replay.h"
#include "util/clock.h"

#include <errno.h>

/* Much longer than an adapter takes to write the completions of a queue pair that has failed. */
static constexpr double STEP_SECONDS = 0.2;

/* Spreads the epochs' first packet sequence numbers over the range. */
static constexpr uint32_t PSN_MULTIPLIER = 0x9e3779;

/* The address and the key of the receiver's control block authenticate the packet. */
static void send_packet(struct pc_verbs_connection *connection, enum pc_verbs_packet_kind kind)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_module *module = connection->module;
    struct pc_replay_log *log = connection->replay_log;
    struct pc_verbs_packet packet = {
        .private_data = {.control_address = htole64(connection->peer.control_address),
                         .control_key = htole32(connection->peer.control_key),
                         .connection_index = htole32(connection->index)},
        .target_index = connection->peer.wire_index,
        .qp_number = htole32(connection->qp->qp_num),
        .resume_state = log->state,
        .kind = kind};

    log->path.grh.sgid_index = module->device.port.gid_index;
    if (!module->is_port_down && module->datagram_socket)
        pc_datagram_send_packet(module->datagram_socket, &packet, &log->path,
                                connection->peer.datagram_qp_number);
}

static void advance_step(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct pc_replay_log *log = connection->replay_log;

    if (log->step == PC_RESUME_FAILED) {
        ibv_modify_qp(connection->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
        log->step = PC_RESUME_FLUSHING;
        return;
    }
    if (log->step == PC_RESUME_FLUSHING) {
        pc_verbs_check_status(connection, pc_verbs_reset_qp(connection));
        log->state.received_count = htole32(connection->received_count);
        log->state.ring_count = connection->ring.delivered_count;
        log->step = PC_RESUME_WAITING;
    }
    pc_verbs_check_peer_close(connection);
    if (pc_get_time_ns() > log->deadline_ns)
        pc_verbs_fail_connection(connection, log->error,
                                 "%s; it was not reachable again within PINCACHE_TIMEOUT (%zu ms)",
                                 log->cause, connection->module->device.base.config->timeout);
    if (connection->phase == PC_VERBS_ESTABLISHED)
        send_packet(connection, PC_PACKET_RESUME_REQUEST);
}

static void on_step_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct pc_verbs_module *module = timer->data;
    struct pc_verbs_connection *connection;

    ev_timer_stop(loop, timer);
    pc_module_acquire_lock(&module->device.base);
    LIST_FOREACH (connection, &module->connections.list, list_entry)
        if (connection->is_suspended && connection->phase == PC_VERBS_ESTABLISHED) {
            advance_step(connection);
            ev_now_update(loop); /* resolving an address can block */
            ev_timer_again(loop, timer);
        }
    pc_module_release_lock(&module->device.base);
}

static void on_suspension(struct ev_loop *loop, ev_async *watcher, int)
{
    struct pc_verbs_module *module = watcher->data;

    if (!ev_is_active(&module->resume_timer))
        ev_timer_again(loop, &module->resume_timer);
}

/* If the path cannot be resolved yet, the queue pair is reset again at the next step. */
static void resume_connection(struct pc_verbs_connection *connection,
                              const struct pc_verbs_resume_state *peer_state)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_replay_log *log = connection->replay_log;

    log->path.grh.sgid_index = connection->module->device.port.gid_index;
    if (pc_verbs_connect_qp(connection, log->path, log->path_mtu, log->peer_qp_number,
                            le32toh(log->state.epoch) * PSN_MULTIPLIER) < 0) {
        log->step = PC_RESUME_FAILED;
        return;
    }
    connection->is_suspended = false;
    send_packet(connection, PC_PACKET_RESUME_REPLY);
    pc_verbs_check_status(connection, pc_replay_post_requests(connection, peer_state));
    pc_connection_schedule(connection->base);
}

/* Returns whether `packet` is from the other end of `connection`. */
static bool is_from_peer(struct pc_verbs_connection *connection,
                         const struct pc_verbs_packet *packet)
{
    return le64toh(packet->private_data.control_address) == (uintptr_t)connection->control &&
           le32toh(packet->private_data.control_key) ==
               pc_verbs_get_control_key(connection)->rkey &&
           le32toh(packet->qp_number) == connection->replay_log->peer_qp_number;
}

/* A refusal returns the request's fields, which only the two ends know. */
static void handle_refusal(struct pc_verbs_connection *connection,
                           const struct pc_verbs_packet *packet) PC_REQUIRES(pc_module_lock)
{
    const struct pc_replay_log *log = connection->replay_log;

    if (connection->is_suspended &&
        le64toh(packet->private_data.control_address) == connection->peer.control_address &&
        le32toh(packet->private_data.control_key) == connection->peer.control_key &&
        le32toh(packet->qp_number) == connection->qp->qp_num)
        pc_verbs_fail_connection(connection, log->error,
                                 "%s; its end of the connection has failed as well", log->cause);
}

static void handle_peer_state(struct pc_verbs_connection *connection,
                              const struct pc_verbs_packet *packet) PC_REQUIRES(pc_module_lock)
{
    static const char cause[] = "its queue pair failed during an outage";
    struct pc_replay_log *log = connection->replay_log;
    int32_t epoch_difference =
        (int32_t)(le32toh(packet->resume_state.epoch) - le32toh(log->state.epoch));

    if (epoch_difference > 0) {
        if (!pc_verbs_suspend_connection(connection, -ECONNRESET, cause))
            pc_verbs_fail_connection(connection, -ECONNRESET,
                                     "%s, and an unfinished atomic cannot be repeated", cause);
        log->state.epoch = packet->resume_state.epoch;
    } else if (epoch_difference == 0 && !connection->is_suspended) {
        if (packet->kind == PC_PACKET_RESUME_REQUEST) /* the reply was lost */
            send_packet(connection, PC_PACKET_RESUME_REPLY);
    } else if (epoch_difference == 0 && log->step == PC_RESUME_WAITING) {
        resume_connection(connection, &packet->resume_state);
    }
}

void pc_resume_handle_packet(struct pc_verbs_module *module, struct pc_verbs_connection *connection,
                             const struct pc_verbs_packet *packet, struct ibv_wc *completion)
{
    bool is_resumable = connection && pc_verbs_is_active(connection) && connection->replay_log;

    if (is_resumable && packet->kind == PC_PACKET_RESUME_REFUSAL) {
        handle_refusal(connection, packet);
    } else if (is_resumable && is_from_peer(connection, packet)) {
        pc_verbs_establish_connection(connection); /* in case the confirmation was lost */
        handle_peer_state(connection, packet);
    } else if (packet->kind == PC_PACKET_RESUME_REQUEST) {
        struct pc_verbs_packet refusal = *packet;

        refusal.kind = PC_PACKET_RESUME_REFUSAL;
        refusal.target_index = packet->private_data.connection_index;
        pc_datagram_send_reply(module->datagram_socket, &refusal, completion);
    }
}

void pc_resume_start_watcher(struct pc_verbs_module *module)
{
    ev_timer_init(&module->resume_timer, on_step_timer, 0, STEP_SECONDS);
    ev_async_init(&module->suspension_watcher, on_suspension);
    module->resume_timer.data = module->suspension_watcher.data = module;
    ev_async_start(module->device.base.loop, &module->suspension_watcher);
}

void pc_resume_stop_watcher(struct pc_verbs_module *module)
{
    ev_async_stop(module->device.base.loop, &module->suspension_watcher);
    ev_timer_stop(module->device.base.loop, &module->resume_timer);
}
