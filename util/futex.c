#include "util/futex.h"

#include "util/raw_syscall.h"

#include <errno.h>
#include <linux/futex.h>
#include <time.h>

static constexpr unsigned YIELD_ATTEMPTS = 8;
static constexpr long BACK_OFF_NS = 20'000;

bool pc_futex_wait(const uint32_t *word, uint32_t value, long timeout_ns)
{
    struct timespec timeout = {.tv_nsec = timeout_ns};
    long ret = PC_RAW_SYSCALL(SYS_futex, (long)word, FUTEX_WAIT_PRIVATE, (long)value,
                              timeout_ns ? (long)&timeout : 0);

    return ret == 0 || ret == -EAGAIN;
}

void pc_futex_wake(const uint32_t *word)
{
    PC_RAW_SYSCALL(SYS_futex, (long)word, FUTEX_WAKE_PRIVATE, 1);
}

void pc_back_off(unsigned attempt)
{
    if (attempt < YIELD_ATTEMPTS)
        PC_RAW_SYSCALL(SYS_sched_yield, 0);
    else
        pc_futex_wait(&(uint32_t){0}, 0, BACK_OFF_NS);
}
