/*
 * The C library calls exit(0) when the last thread ends, but has no interface to leave a thread out
 * of that count. This file therefore *tracks* the application threads that it meets: the one that
 * loads the library, and each one that starts a background thread. While one of them is alive, the
 * process must not exit. When the last one ends, it starts a thread that polls for the end of the
 * application's other threads. A program whose main thread never calls pthread_exit() pays nothing.
 */
#include "util/thread.h"

#include "util/atomic.h"
#include "util/cancellation.h"
#include "util/compiler.h"
#include "util/process.h"
#include "util/task_count.h"

#include <pincache/error.h>

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static constexpr useconds_t POLL_INTERVAL_US = 100'000;

struct thread_startup {
    const char *name;
    void (*init_thread)(void);
    void (*run_thread)(void *argument);
    void *argument;
    sem_t *initialized;
};

/* The counters are accessed atomically. */
static struct {
    pid_t pid; /* differs from getpid() in a child of _Fork(), whose counters are the parent's */
    unsigned long started_count, ended_count; /* of background threads */
    unsigned tracked_count;                   /* of application threads that are alive */
    uintptr_t poller_id;                      /* only the latest polling thread continues */
} threads;

/* Its destructor runs when a tracked thread ends. util/process.c keeps that code loaded. */
static pthread_key_t exit_key;
static bool has_exit_key;

PC_THREAD_LOCAL static enum : uint8_t { UNTRACKED, TRACKED, BACKGROUND } thread_role;

static void track_current_thread(void)
{
    if (thread_role != UNTRACKED || !has_exit_key || pthread_setspecific(exit_key, &threads) != 0)
        return;
    thread_role = TRACKED;
    __atomic_fetch_add(&threads.tracked_count, 1, __ATOMIC_RELAXED);
}

static void count_ended_thread(void *)
{
    /* Pairs with the loads in poll_for_last_thread(). */
    __atomic_fetch_add(&threads.ended_count, 1, __ATOMIC_SEQ_CST);
}

static void *enter_thread(void *argument)
{
    struct thread_startup startup = *(struct thread_startup *)argument;

    thread_role = BACKGROUND;
    pthread_setname_np(pthread_self(), startup.name);
    if (startup.init_thread)
        startup.init_thread();
    /* Pairs with the loads in poll_for_last_thread(). */
    __atomic_fetch_add(&threads.started_count, 1, __ATOMIC_SEQ_CST);
    sem_post(startup.initialized);
    /* An end that is not counted would let the process exit while an application thread runs. */
    pthread_cleanup_push(count_ended_thread, nullptr);
    startup.run_thread(startup.argument);
    pthread_cleanup_pop(true);
    return nullptr;
}

/* Returns 0 or a positive errno. */
[[nodiscard]] static int create_thread(struct thread_startup *startup, pthread_t *out)
{
    pthread_attr_t attributes;
    int error = pthread_create(out, nullptr, enter_thread, startup);

    if (error != EAGAIN)
        return error;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, PC_SMALL_STACK_SIZE);
    error = pthread_create(out, &attributes, enter_thread, startup);
    pthread_attr_destroy(&attributes);
    return error;
}

int pincache_start_thread(const char *name, void (*init_thread)(void), void (*run_thread)(void *),
                          void *argument, pthread_t *out)
{
    if (!name || !run_thread || !out)
        return pincache_fail(-EINVAL, "pincache_start_thread: %s is NULL",
                             !name         ? "name"
                             : !run_thread ? "run_thread"
                                           : "out");
    PC_DISABLE_CANCELLATION();
    sem_t initialized;
    struct thread_startup startup = {name, init_thread, run_thread, argument, &initialized};
    sigset_t all_signals, saved_mask;

    (void)pc_process_init(); /* keeps the library loaded */
    track_current_thread();
    sem_init(&initialized, 0, 0);
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);
    int error = create_thread(&startup, out);
    pthread_sigmask(SIG_SETMASK, &saved_mask, nullptr);
    while (!error && sem_wait(&initialized) < 0)
        continue;
    sem_destroy(&initialized);
    return error ? pincache_fail(-error, "cannot start the thread %s: %s. %s", name,
                                 strerror(error), pc_get_thread_failure_advice())
                 : 0;
}

/* Does what the C library would have done in the application's last thread. */
static void exit_process(void)
{
    sigset_t termination_signals;

    /* An exit handler may block, and no other thread can receive these signals. */
    sigemptyset(&termination_signals);
    sigaddset(&termination_signals, SIGHUP);
    sigaddset(&termination_signals, SIGINT);
    sigaddset(&termination_signals, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &termination_signals, nullptr);
    exit(EXIT_SUCCESS);
}

static void poll_for_last_thread(void *poller_id)
{
    for (; PC_LOAD_RELAXED(threads.poller_id) == (uintptr_t)poller_id; usleep(POLL_INTERVAL_US)) {
        /* These loads pair with the additions in enter_thread() and count_ended_thread(). */
        unsigned long ended_count = __atomic_load_n(&threads.ended_count, __ATOMIC_SEQ_CST),
                      background_count =
                          __atomic_load_n(&threads.started_count, __ATOMIC_SEQ_CST) - ended_count;

        if (background_count == 1)
            return;
        if (pc_has_at_most_threads(background_count) &&
            __atomic_load_n(&threads.ended_count, __ATOMIC_SEQ_CST) == ended_count &&
            PC_LOAD_RELAXED(threads.poller_id) == (uintptr_t)poller_id)
            exit_process();
    }
}

static void start_poller(void)
{
    uintptr_t poller_id = __atomic_add_fetch(&threads.poller_id, 1, __ATOMIC_RELAXED);
    pthread_t poller;

    if (pincache_start_thread("pincache-exit", nullptr, poll_for_last_thread, (void *)poller_id,
                              &poller) == 0)
        pthread_detach(poller);
}

static void handle_tracked_thread_exit(void *)
{
    if (__atomic_sub_fetch(&threads.tracked_count, 1, __ATOMIC_RELAXED) == 0 &&
        threads.pid == getpid() &&
        PC_LOAD_RELAXED(threads.started_count) != PC_LOAD_RELAXED(threads.ended_count))
        start_poller();
    /* If another key's destructor starts a background thread, this one must run again. */
    thread_role = UNTRACKED;
}

static void reset_after_fork(void)
{
    threads = (typeof(threads)){.pid = getpid(), .tracked_count = thread_role == TRACKED};
}

[[gnu::constructor(101)]] static void init_thread_tracking(void)
{
    threads.pid = getpid();
    has_exit_key = pthread_key_create(&exit_key, handle_tracked_thread_exit) == 0;
    pthread_atfork(nullptr, nullptr, reset_after_fork);
    track_current_thread();
}
