/*
 * Sends messages between two BTLs in one process, for bench.sh. Under callgrind, each function
 * named measure_* gives the instruction count of one step. With the fake device preloaded, the
 * program prints the doorbells and work requests per message instead.
 */
#include "tests/verbs/fake_device.h"
#include "tests/verbs/raw_peer.h"

#include <pincache/btl.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#pragma weak fake_device

static constexpr int MESSAGE_COUNT = 1024;
static constexpr int BURST_LENGTH = 64;

static struct pincache_btl *btls[2];
static struct pincache_btl_endpoint *endpoint;
static unsigned long received_count;
static char payload[4096];

static void on_receive(void *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
    received_count++;
}

static void exit_with_error(void *, struct pincache_btl_endpoint *, int, const char *text)
{
    fprintf(stderr, "%s\n", text);
    exit(1);
}

static void progress_both_btls(void)
{
    pincache_btl_progress(btls[0]);
    pincache_btl_progress(btls[1]);
}

[[gnu::noinline]] static bool measure_send(void)
{
    return pincache_btl_send_now(endpoint, 0, payload, 14, payload, 8) == 0;
}

[[gnu::noinline]] static bool measure_receive(void)
{
    return pincache_btl_progress(btls[1]) > 0;
}

[[gnu::noinline]] static bool measure_idle_progress(void)
{
    return pincache_btl_progress(btls[1]) == 0;
}

[[gnu::noinline]] static bool measure_idle_progress_with_1000_peers(void)
{
    return pincache_btl_progress(btls[1]) <= 0;
}

static void count_instructions(void)
{
    for (unsigned long i = 0, expected = received_count; i < MESSAGE_COUNT; i++) {
        expected += measure_send();
        usleep(200);
        if (!measure_receive())
            fputs("the message had not arrived after 200 us, so the receive count is too low\n",
                  stderr);
        while (received_count < expected)
            progress_both_btls();
        if (!measure_idle_progress())
            fputs("a progress call that should be idle processed an event\n", stderr);
        progress_both_btls();
    }
}

static void count_with_many_peers(void)
{
    struct raw_peer *raw_peer = raw_open_peer(btls[1]);

    for (unsigned name = 2; name <= 1000; name++)
        raw_add_idle_connection(raw_peer, name);
    for (int i = 0; i < MESSAGE_COUNT; i++)
        if (!measure_idle_progress_with_1000_peers())
            fputs("a progress call that should be idle processed an event\n", stderr);
}

static void count_doorbells(size_t size, unsigned burst_length)
{
    unsigned long expected = received_count;

    fake_device.doorbells = fake_device.requests = fake_device.signalled_requests = 0;
    fake_device.receive_doorbells = 0;
    for (unsigned sent_count = 0; sent_count < MESSAGE_COUNT; sent_count += burst_length) {
        for (unsigned i = 0; i < burst_length; i++, expected++)
            while (pincache_btl_send_now(endpoint, 0, nullptr, 0, payload, size) < 0)
                progress_both_btls();
        while (received_count < expected)
            progress_both_btls();
    }
    printf("| %zu B, %u at a time | %.3f | %.3f | %.3f | %.3f |\n", size, burst_length,
           (double)fake_device.doorbells / MESSAGE_COUNT,
           (double)fake_device.requests / MESSAGE_COUNT,
           (double)fake_device.signalled_requests / MESSAGE_COUNT,
           (double)fake_device.receive_doorbells / MESSAGE_COUNT);
}

int main(void)
{
    size_t size;

    for (unsigned i = 0; i < 2; i++)
        if (pincache_btl_open(&(struct pincache_btl_host){.name = i,
                                                          .receive = on_receive,
                                                          .error = exit_with_error},
                              nullptr, &btls[i]) < 0)
            exit_with_error(nullptr, nullptr, 0, pincache_last_error());
    const void *modex = pincache_btl_modex(btls[1], &size);
    if (pincache_btl_add_peer(btls[0], 1, modex, size, &endpoint) < 0)
        exit_with_error(nullptr, nullptr, 0, pincache_last_error());
    while (pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0) < 0)
        usleep(1000);
    while (!received_count)
        progress_both_btls();

    if (&fake_device) {
        puts("| Per message | Send doorbells | Requests | Signalled | Receive doorbells |\n"
             "| --- | --- | --- | --- | --- |");
        count_doorbells(22, 1);
        count_doorbells(22, BURST_LENGTH);
        count_doorbells(sizeof(payload), BURST_LENGTH);
    } else {
        count_instructions();
        count_with_many_peers();
        return 0; /* Skip pincache_btl_close(): the fake peers would never acknowledge it. */
    }
    pincache_btl_close(btls[0]);
    pincache_btl_close(btls[1]);
    return 0;
}
