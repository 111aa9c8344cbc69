#include "btl/progress_thread.h"

#include "btl/loop_allocator.h"
#include "util/thread.h"

#include <pincache/error.h>

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

constexpr uint64_t SCHEDULER_SLICE_NS = 100'000;

static void on_stop_request(struct ev_loop *loop, ev_async *, int)
{
    ev_break(loop, EVBREAK_ALL);
}

int pc_progress_thread_init(struct pc_progress_thread *thread)
{
    pc_install_loop_allocator();
    thread->loop =
        ev_loop_new(EVFLAG_NOENV | EVFLAG_NOSIGMASK | EVFLAG_NOTIMERFD | EVBACKEND_EPOLL);
    if (!thread->loop)
        return pincache_fail(errno ? -errno : -ENOMEM, "cannot create an event loop: %m");

    /* libev aborts if it cannot open an eventfd for its first async watcher, so test that first. */
    int fd = eventfd(0, EFD_CLOEXEC);

    if (fd < 0)
        return pincache_fail(-errno, "cannot create an event loop: eventfd: %m");
    close(fd);
    ev_async_init(&thread->stop_watcher, on_stop_request);
    ev_async_start(thread->loop, &thread->stop_watcher);
    return 0;
}

void pc_progress_thread_destroy(struct pc_progress_thread *thread)
{
    if (thread->loop)
        ev_loop_destroy(thread->loop);
}

/*
 * A rank is often bound to one processor, and keeps it busy. A thread with a short time slice
 * preempts it on waking, instead of milliseconds later. Kernels before 6.12 ignore the slice.
 */
static void set_scheduler_slice(void)
{
    struct { /* struct sched_attr, which glibc declares only from 2.41 on */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {};

    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) < 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = SCHEDULER_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void run_loop(void *loop)
{
    ev_run(loop, 0);
}

int pc_progress_thread_start(struct pc_progress_thread *thread)
{
    int ret = pincache_start_thread("pincache-btl", set_scheduler_slice, run_loop, thread->loop,
                                    &thread->id);

    return ret < 0 ? pincache_fail(ret, "cannot start the progress thread: %s; %s", strerror(-ret),
                                   pc_get_thread_failure_advice())
                   : 0;
}

void pc_progress_thread_stop(struct pc_progress_thread *thread)
{
    ev_async_send(thread->loop, &thread->stop_watcher);
    pthread_join(thread->id, nullptr);
}
