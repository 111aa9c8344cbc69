/*
 * A fake device for qemu-user, which has no io_uring. It pins nothing, and treats each registration
 * that is older than the last device_expect_change() as stale.
 */
#include "tests/invalidation/oracle.h"

#include <errno.h>

const bool device_is_real = false;

static uint64_t last_stale_serial;

int device_start(void)
{
    return 0;
}

int device_pin(struct oracle_handle *)
{
    return 0;
}

void device_unpin(const struct oracle_handle *)
{
}

bool device_matches_pattern(const struct oracle_handle *handle, char **, size_t, uint64_t)
{
    return handle->serial > last_stale_serial;
}

void device_expect_change(void)
{
    last_stale_serial = oracle_counters.pins;
}

int device_drop_pages(void *, size_t)
{
    return -ENOSYS;
}
