#include "tests/verbs/common.h"

#include <stdio.h>

void set_environment(const char *settings, const char *device_modes)
{
    char name[64] = "PINCACHE_", value[64];

    for (int consumed; sscanf(settings, " %40[^=]=%63s%n", name + 9, value, &consumed) == 2;
         settings += consumed)
        setenv(name, value, 1);
    setenv("FAKE_DEVICE", device_modes, 1);
}

int select_iteration_count(int default_count, int long_count)
{
    return getenv("TEST_LONG") ? long_count : default_count;
}

void assert_transfer_succeeds(typeof(pincache_btl_put) *submit, struct pincache_btl_endpoint *to,
                              struct registered_buffer local, struct registered_buffer remote,
                              size_t length)
{
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(local, remote, length, &counter);

    ASSERT_SUCCESS(submit(to, &transfer));
    WAIT_UNTIL(counter.count);
    ck_assert_int_eq(counter.status, 0);
}
