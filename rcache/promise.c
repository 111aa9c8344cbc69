#include "rcache/startup.h"
#include "util/futex.h"

#include <pincache/mover.h>

#include <errno.h>

/* Limits the wait for other threads' memory calls, and for the start of a monitor. */
constexpr unsigned MAX_ATTEMPTS = 256;

int pincache_promise_stable(struct pincache *cache, void *address, size_t length)
{
    struct pc_request request = {.arguments = {.address = address, .length = length}};
    int ret = pc_check_request(&request);

    if (ret < 0 || !pc_cache_is_monitored(cache))
        return ret;
    ret = -EAGAIN;
    for (unsigned attempt = 0; ret == -EAGAIN && attempt < MAX_ATTEMPTS; attempt++) {
        if (attempt)
            pc_back_off(attempt);
        if (pc_monitor_enter() < 0)
            return -EDEADLK;
        pc_start_cache(cache);
        pc_cache_lock(cache);
        ret = pc_monitor_promise_range(&cache->subscriber, request.range);
        pc_cache_unlock(cache);
    }
    if (ret == 0)
        return 0;
    return pincache_fail(ret, "cannot record a promise for the %zu bytes at address %p: %s", length,
                         address,
                         ret == -EFAULT   ? "they are not all mapped, so check both values"
                         : ret == -EAGAIN ? "other threads keep remapping them, so try again later"
                                          : "no monitor can detect their unmap, so use "
                                            "pincache_acquire_kept() instead");
}
