/* The timer with which any thread wakes the progress thread after a short delay. */
#include "btl/async_progress.h"
#include "util/clock.h"

#include <sys/timerfd.h>

constexpr long FLUSH_DELAY_NS = 800'000;

/* An older timer is restarted: timerfd_settime() costs less than waking the progress thread. */
constexpr uint64_t RESTART_AFTER_NS = 600'000;

void pc_async_progress_restart_timer(const struct pc_async_progress *async)
{
    timerfd_settime(async->flush_timer.fd, 0,
                    &(struct itimerspec){.it_value.tv_nsec = FLUSH_DELAY_NS}, nullptr);
}

void pc_async_progress_arm_timer(struct pc_async_progress *async)
{
    uint64_t now_ns = pc_get_time_ns();

    if (!async->armed_time_ns || now_ns - async->armed_time_ns > RESTART_AFTER_NS) {
        async->armed_time_ns = now_ns;
        pc_async_progress_restart_timer(async);
    }
}

void pc_async_progress_wake(struct pc_async_progress *async)
{
    if (async->state >= PC_ASYNC_BACKED_OFF && !async->armed_time_ns)
        pc_async_progress_arm_timer(async);
    async->state = PC_ASYNC_BUSY;
}
