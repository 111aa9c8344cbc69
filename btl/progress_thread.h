/* The thread that runs a BTL's libev loop: connection setup, timers and asynchronous progress. */
#ifndef BTL_PROGRESS_THREAD_H
#define BTL_PROGRESS_THREAD_H

#include <ev.h>
#include <pthread.h>

struct pc_progress_thread {
    struct ev_loop *loop;
    ev_async stop_watcher;
    pthread_t id;
};

/* Creates the loop. pc_progress_thread_destroy() is needed even if this fails. */
[[nodiscard]] int pc_progress_thread_init(struct pc_progress_thread *thread);
void pc_progress_thread_destroy(struct pc_progress_thread *thread);

[[nodiscard]] int pc_progress_thread_start(struct pc_progress_thread *thread);
void pc_progress_thread_stop(struct pc_progress_thread *thread);

#endif
