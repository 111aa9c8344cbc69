#include "tools/info/loopback_check.h"

#include "util/clock.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

static constexpr int TRANSFER_PENDING = 1;
static constexpr int TIMEOUT_SECONDS = 60;
static constexpr unsigned ACCESS_RIGHTS =
    PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_READ | PINCACHE_REMOTE_WRITE;

/* pincache_btl_open() requires this callback, but the check sends no message. */
static void on_message(void *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
}

static void on_error(void *context, struct pincache_btl_endpoint *, int error, const char *text)
{
    struct btl_pair *pair = context;

    pair->status = pincache_fail(error, "%s", text);
}

static void on_transfer_done(struct pincache_btl_endpoint *,
                             const struct pincache_btl_transfer *transfer, int status)
{
    struct btl_pair *pair = transfer->context[0];

    if (pair->status == TRANSFER_PENDING)
        pair->status = status < 0 ? pincache_fail(status, "%s", strerror(-status)) : 0;
}

int open_btl_pair(struct btl_pair *pair, const struct configs *job_configs)
{
    struct configs configs = *job_configs;
    struct pincache_btl_host host = {.name = 1,
                                     .receive = on_message,
                                     .error = on_error,
                                     .context = pair,
                                     .cache_config = &configs.cache};
    int ret;

    /* The check listens only on the loopback interface, and reports no statistics. */
    snprintf(configs.btl.tcp_include, sizeof(configs.btl.tcp_include), "lo");
    configs.btl.tcp_exclude[0] = '\0';
    configs.btl.tcp_pin = true; /* otherwise tcp would not test the cache */
    configs.cache.print_stats = false;
    configs.cache.stats_file[0] = '\0';

    ret = pincache_btl_open(&host, &configs.btl, &pair->btls[0]);
    if (ret < 0)
        return ret;
    host.name = 2;
    ret = pincache_btl_open(&host, &configs.btl, &pair->btls[1]);
    if (ret < 0)
        pincache_btl_close(pair->btls[0]);
    return ret;
}

void close_btl_pair(struct btl_pair *pair)
{
    pincache_btl_close(pair->btls[0]);
    pincache_btl_close(pair->btls[1]);
}

[[nodiscard]] static int wait_for_transfer(struct btl_pair *pair)
{
    uint64_t deadline_ns = pc_get_time_ns() + TIMEOUT_SECONDS * UINT64_C(1000000000);

    while (pair->status == TRANSFER_PENDING) {
        if (pincache_btl_progress(pair->btls[0]) + pincache_btl_progress(pair->btls[1]) == 0)
            sched_yield();
        if (pc_get_time_ns() > deadline_ns)
            return pincache_fail(-ETIMEDOUT, "the transfer did not complete within %d s",
                                 TIMEOUT_SECONDS);
    }
    return pair->status;
}

int transfer_between_btls(struct btl_pair *pair, size_t module_index, bool uses_put,
                          void *destination, void *source, size_t size)
{
    struct pincache_btl_module *local_module = pincache_btl_module_at(pair->btls[0], module_index);
    struct pincache_btl_module *remote_module = pincache_btl_module_at(pair->btls[1], module_index);
    void *remote = uses_put ? destination : source;
    struct pincache_btl_transfer transfer = {.local = uses_put ? source : destination,
                                             .remote = (uintptr_t)remote,
                                             .length = size,
                                             .done = on_transfer_done,
                                             .context = {pair}};
    struct pincache_btl_registration *remote_registration;
    struct pincache_btl_endpoint *endpoint;
    size_t modex_size;
    const void *modex = pincache_btl_modex(pair->btls[1], &modex_size);
    int ret;

    if (!remote_module)
        return pincache_fail(-ENODEV, "module %zu of the second BTL did not start", module_index);

    /* After a failure, close_btl_pair() releases the remaining registrations. */
    ret = pincache_btl_add_endpoint(local_module, 2, modex, modex_size, &endpoint);
    if (ret < 0)
        return ret;
    ret = pincache_btl_register(local_module, transfer.local, size, ACCESS_RIGHTS,
                                &transfer.registration);
    if (ret < 0)
        return ret;
    ret = pincache_btl_register(remote_module, remote, size, ACCESS_RIGHTS, &remote_registration);
    if (ret < 0)
        return ret;

    transfer.key = remote_registration->key;
    pair->status = TRANSFER_PENDING;
    ret = (uses_put ? pincache_btl_put : pincache_btl_get)(endpoint, &transfer);
    if (ret == 0)
        ret = wait_for_transfer(pair);
    if (ret < 0)
        return ret;
    pincache_btl_deregister(remote_registration);
    pincache_btl_deregister(transfer.registration);
    return 0;
}
