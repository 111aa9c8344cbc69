#include "btl/module_state.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Intervals between checks. Each check takes the application's processor for about 30 us. */
constexpr double CHECK_SECONDS = 0.004;
constexpr double BACKED_OFF_SECONDS = 0.125; /* nothing would wait if the application stopped */
constexpr double BLOCKED_SECONDS = 0.001;    /* it has stopped, and operations are queued */

/* For this long after it has run a handler, the progress thread checks every BLOCKED_SECONDS. */
constexpr double HANDLER_ACTIVITY_SECONDS = 0.1;

/* Runs the handlers. If the application does not poll, copies the messages that wait for it. */
static void finish_poll(struct pincache_btl_module *module, bool is_unattended)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_module_state *state = module->state;

    if (pc_module_has_handler_events(state) && pc_run_handlers(module) > 0)
        state->async_progress.handler_time = ev_now(module->loop);
    if (is_unattended)
        pc_receive_queue_copy_backlog(&state->receive_queue);
    pc_scheduler_post_connections(&state->scheduler);
}

/*
 * Polls if the application has not done so since the last check, or if it has handlers. Returns the
 * time until the next check, or 0 for none. Sets `*wait_fd` if a check is also due when that
 * descriptor is readable.
 */
static double poll_if_unattended(struct pincache_btl_module *module, int *wait_fd)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_transport *transport = module->transport;
    struct pc_module_state *state = module->state;
    struct pc_async_progress *async = &state->async_progress;
    bool has_handlers = atomic_load_explicit(&state->btl->handlers.set_count, memory_order_relaxed);
    bool is_unattended = state->poll_count == async->last_poll_count;
    bool is_connected = state->connections.active_count > 0;
    size_t backlog_bytes = state->receive_queue.backlog_bytes;

    async->last_poll_count = state->poll_count;
    if (async->state != PC_ASYNC_BUSY)
        async->state = PC_ASYNC_IDLE;
    if (is_connected && (is_unattended || has_handlers))
        pc_module_poll(module);

    /* Each event then interrupts the application, so it waits only if a peer may depend on it. */
    if (is_connected && is_unattended && transport->module.get_wait_fd &&
        (transport->serves_transfers || has_handlers || state->receive_queue.backlog_bytes))
        *wait_fd = transport->module.get_wait_fd(module);
    if (is_unattended || has_handlers)
        finish_poll(module, is_unattended);

    /* An application that has polled while a handler ran may have consumed the awaited event. */
    if (pc_module_has_handler_events(state) ||
        (is_unattended && (!SLIST_EMPTY(&state->scheduler.connections) ||
                           state->poll_count != async->last_poll_count)))
        return BLOCKED_SECONDS;
    if (*wait_fd >= 0 || !state->connections.active_count) {
        async->state = *wait_fd >= 0 ? PC_ASYNC_WAITING : PC_ASYNC_BACKED_OFF;
        return 0;
    }
    if ((is_unattended && state->scheduler.blocked_count) ||
        ev_now(module->loop) - async->handler_time < HANDLER_ACTIVITY_SECONDS)
        return BLOCKED_SECONDS;

    bool has_work = async->state == PC_ASYNC_BUSY || state->scheduler.blocked_count ||
                    state->receive_queue.backlog_bytes != backlog_bytes || has_handlers ||
                    (transport->serves_transfers && !LIST_EMPTY(&state->registrations));

    async->state = has_work ? PC_ASYNC_IDLE : PC_ASYNC_BACKED_OFF;
    return has_work ? CHECK_SECONDS : BACKED_OFF_SECONDS;
}

static void check_module(struct pincache_btl_module *module)
{
    struct pc_async_progress *async = &module->state->async_progress;
    int wait_fd = -1;

    async->check_timer.repeat =
        ev_is_active(&async->wait_fd_watcher) ? BLOCKED_SECONDS : CHECK_SECONDS;
    if (pc_module_try_lock(module)) {
        async->check_timer.repeat = poll_if_unattended(module, &wait_fd);
        pc_module_release_lock(module);
    }
    ev_timer_again(module->loop, &async->check_timer);

    if (wait_fd < 0) {
        ev_io_stop(module->loop, &async->wait_fd_watcher);
    } else if (!ev_is_active(&async->wait_fd_watcher)) {
        ev_io_set(&async->wait_fd_watcher, wait_fd, EV_READ);
        ev_io_start(module->loop, &async->wait_fd_watcher);
    }
}

static void on_check_timer(struct ev_loop *, ev_timer *timer, int)
{
    check_module(timer->data);
}

static void on_wait_fd_readable(struct ev_loop *, ev_io *watcher, int)
{
    check_module(watcher->data);
}

static void on_flush_timer(struct ev_loop *, ev_io *watcher, int)
{
    struct pincache_btl_module *module = watcher->data;
    struct pc_async_progress *async = &module->state->async_progress;
    uint64_t expiration_count;

    if (!pc_module_try_lock(module)) {
        pc_async_progress_restart_timer(async);
        return;
    }
    /* The read fails if another thread has restarted the timer since it expired. */
    if (read(watcher->fd, &expiration_count, sizeof(expiration_count)) > 0) {
        async->armed_time_ns = 0;
        async->state = PC_ASYNC_BUSY;
        pc_scheduler_post_connections(&module->state->scheduler);
    }
    pc_module_release_lock(module);
    pc_async_progress_start(module);
}

void pc_async_progress_start(struct pincache_btl_module *module)
{
    ev_timer *timer = &module->state->async_progress.check_timer;

    if (!ev_is_active(timer) || timer->repeat > CHECK_SECONDS) {
        timer->repeat = CHECK_SECONDS;
        ev_timer_again(module->loop, timer);
    }
}

int pc_async_progress_open(struct pincache_btl_module *module)
{
    struct pc_async_progress *async = &module->state->async_progress;
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

    if (fd < 0)
        return pincache_fail(-errno, "cannot create the flush timer: timerfd_create: %m");
    ev_io_init(&async->flush_timer, on_flush_timer, fd, EV_READ);
    ev_init(&async->wait_fd_watcher, on_wait_fd_readable);
    ev_init(&async->check_timer, on_check_timer);
    async->flush_timer.data = async->wait_fd_watcher.data = async->check_timer.data = module;
    ev_io_start(module->loop, &async->flush_timer);
    return 0;
}

void pc_async_progress_close(struct pincache_btl_module *module)
{
    struct pc_async_progress *async = &module->state->async_progress;

    ev_timer_stop(module->loop, &async->check_timer);
    ev_io_stop(module->loop, &async->wait_fd_watcher);
    ev_io_stop(module->loop, &async->flush_timer);
    close(async->flush_timer.fd);
}
