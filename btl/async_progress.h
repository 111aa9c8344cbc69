/*
 * Asynchronous progress. While the application does not poll, the progress thread polls for it, so
 * that queues drain and the peers' transfers are served. It runs handlers, but no other
 * callback. It does not wait for the module lock to poll, since a thread that holds the lock is
 * making progress.
 */
#ifndef BTL_ASYNC_PROGRESS_H
#define BTL_ASYNC_PROGRESS_H

#include "btl/lock.h"

#include <ev.h>
#include <stdint.h>

/* When the progress thread next checks whether the application has polled. */
enum pc_async_state : uint8_t {
    PC_ASYNC_BUSY,       /* soon, and there has been work for it since the last check */
    PC_ASYNC_IDLE,       /* soon, and there has been none */
    PC_ASYNC_BACKED_OFF, /* after a long interval, or when the flush timer expires */
    PC_ASYNC_WAITING     /* when `get_wait_fd`'s descriptor is readable, or that timer expires */
};

struct pc_async_progress {
    enum pc_async_state state;
    uint64_t armed_time_ns; /* when the flush timer was armed; 0 if it is not */

    /* Progress thread only, except that any thread arms `flush_timer.fd`, which is a timerfd. */
    ev_io flush_timer, wait_fd_watcher;
    ev_timer check_timer;
    uint32_t last_poll_count; /* the module's, at the last check */
    double handler_time;      /* ev_now() when this thread last ran a handler */
};

/* flush_timer.c */

/* Restarts the flush timer. It needs no lock. */
void pc_async_progress_restart_timer(const struct pc_async_progress *async);

/* Ensures that the progress thread posts the scheduled connections within a millisecond. */
void pc_async_progress_arm_timer(struct pc_async_progress *async) PC_REQUIRES(pc_module_lock);

/* Reports work that the progress thread must do if the application stops polling. */
void pc_async_progress_wake(struct pc_async_progress *async) PC_REQUIRES(pc_module_lock);

/* async_progress.c; progress thread only */

[[nodiscard]] int pc_async_progress_open(struct pincache_btl_module *module);
void pc_async_progress_close(struct pincache_btl_module *module);

/* Starts the periodic checks. They stop when the module has no connection left. */
void pc_async_progress_start(struct pincache_btl_module *module);

#endif
