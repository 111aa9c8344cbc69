/* Replaces uring.c in a build without io_uring. Pinning fails, so plain socket calls are used. */
#include "btl/tcp/uring.h"

#include <errno.h>

static int pin_range(void *, void *, size_t, unsigned, void *)
{
    return pincache_fail(-ENOSYS, "this pincache was built without io_uring");
}

static void unpin_range(void *, void *)
{
}

int pc_uring_create(struct pincache_registrar *out)
{
    *out = (struct pincache_registrar){
        .handle_size = sizeof(int), .pin = pin_range, .unpin = unpin_range};
    return 0;
}

void pc_uring_destroy(struct pc_uring *)
{
}

ssize_t pc_uring_transfer(struct pc_uring *, enum pc_uring_direction, int, const void *, void *,
                          size_t)
{
    return -ENOSYS;
}
