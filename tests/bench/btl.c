/* Measures how libpincache-btl scales with peers, connections and keys, over tcp on loopback. */
#include "proc/modex.h"
#include "tests/support/clock.h"
#include "tests/support/libc_compat.h"

#include <pincache/btl.h>

#include <malloc.h>
#include <sched.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static constexpr int RUN_COUNT = 5;
static constexpr int FIRST_PEER_NAME = 100;

static size_t received_count;

static void exit_on_error(int ret)
{
    if (ret < 0) {
        fprintf(stderr, "%s\n", pincache_last_error());
        exit(1);
    }
}

static void *allocate_array(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        abort();
    return memory;
}

/* Returns the nanoseconds per operation, for `count` operations that began at `start` seconds. */
static double get_mean_ns(double start, size_t count)
{
    return (get_time_seconds() - start) * 1e9 / (double)count;
}

static void on_message(void *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
    received_count++;
}

static void on_error(void *, struct pincache_btl_endpoint *, int error, const char *text)
{
    exit_on_error(pincache_fail(error, "%s", text));
}

static struct pincache_btl *open_btl(uint64_t name)
{
    struct pincache_btl_host host = {.name = name, .receive = on_message, .error = on_error};
    struct pincache_btl_config config;
    struct pincache_btl *btl;

    exit_on_error(pincache_btl_config_init(&config));
    config.transport = PINCACHE_TRANSPORT_TCP;
    strcpy(config.tcp_include, "lo");
    exit_on_error(pincache_btl_open(&host, &config, &btl));
    return btl;
}

static struct pincache_btl_endpoint *add_peer(struct pincache_btl *btl, struct pincache_btl *peer,
                                              uint64_t name)
{
    struct pincache_btl_endpoint *endpoint;
    size_t size;
    const void *modex = pincache_btl_modex(peer, &size);

    exit_on_error(pincache_btl_add_peer(btl, name, modex, size, &endpoint));
    return endpoint;
}

static size_t get_heap_usage(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

/*
 * Adds `count` peers that have no process behind them, and returns the nanoseconds per call. For a
 * known peer, the call is a lookup and a comparison of the modex.
 */
static double add_synthetic_peers(struct pincache_btl *btl, size_t peer_count, size_t count,
                                  bool is_sequential)
{
    struct pc_modex modex;
    size_t size;
    const void *local_modex = pincache_btl_modex(btl, &size);
    unsigned seed = 1;
    double start;

    exit_on_error(pc_modex_decode(1, local_modex, size, &modex));
    strcpy(modex.hostname, "node0001.cluster.example.org");
    start = get_time_seconds();
    for (size_t i = 0; i < count; i++) {
        struct pincache_btl_endpoint *endpoint;
        void *blob;

        modex.name = FIRST_PEER_NAME + (is_sequential ? i : rand_r(&seed) % peer_count);
        exit_on_error(pc_modex_encode(&modex, &blob, &size));
        exit_on_error(pincache_btl_add_peer(btl, modex.name, blob, size, &endpoint));
        free(blob);
    }
    return get_mean_ns(start, count);
}

/* Each measure_*() function fills `out` with the metrics that its row of `groups` names. */
static void measure_peer_table(size_t peer_count, double *out)
{
    struct pincache_btl *btl = open_btl(1);
    size_t initial_heap_usage = get_heap_usage();
    double start;

    out[0] = add_synthetic_peers(btl, peer_count, peer_count, true);
    out[1] = add_synthetic_peers(btl, peer_count, 100000, false);
    out[2] = (double)(get_heap_usage() - initial_heap_usage) / (double)peer_count;
    start = get_time_seconds();
    pincache_btl_close(btl);
    out[3] = get_mean_ns(start, peer_count);
}

static void measure_connections(size_t count, double *out)
{
    struct pincache_btl **peers = allocate_array(count, sizeof(*peers));
    struct pincache_btl *server = open_btl(1);
    double start = get_time_seconds();

    for (size_t i = 0; i < count; i++)
        peers[i] = open_btl(FIRST_PEER_NAME + i);
    out[0] = get_mean_ns(start, count) / 1000;

    received_count = 0;
    start = get_time_seconds();
    for (size_t i = 0; i < count; i++) {
        struct pincache_btl_message *message;

        exit_on_error(pincache_btl_alloc(pincache_btl_module_at(peers[i], 0), 0, &message));
        exit_on_error(pincache_btl_send(add_peer(peers[i], server, 1), 0, message));
    }
    while (received_count < count)
        if (pincache_btl_progress(server) == 0)
            sched_yield();
    out[1] = get_mean_ns(start, count) / 1000;

    for (int pass = 0; pass < 2; pass++) {
        start = get_time_seconds();
        for (int i = 0; i < 300000; i++)
            pincache_btl_progress(server);
    }
    out[2] = get_mean_ns(start, 300000);

    start = get_time_seconds();
    pincache_btl_close(server);
    out[3] = get_mean_ns(start, count) / 1000;
    for (size_t i = 0; i < count; i++)
        pincache_btl_close(peers[i]);
    free(peers);
}

/* The target makes no BTL call, so its progress thread executes the operations. */
static void measure_one_sided(size_t count, double *out)
{
    struct pincache_btl *origin = open_btl(1), *target = open_btl(2);
    struct pincache_btl_module *module = pincache_btl_module_at(target, 0);
    struct pincache_btl_registration **registrations =
        allocate_array(count, sizeof(*registrations));
    struct pincache_btl_endpoint *endpoint = add_peer(origin, target, 2);
    static uint64_t words[2];
    struct pincache_btl_transfer transfer = {
        .local = &words[0], .remote = (uintptr_t)&words[1], .length = 8};
    double start = 0;

    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; pass && i < count; i++)
            pincache_btl_deregister(registrations[i]);
        start = get_time_seconds();
        for (size_t i = 0; i < count; i++)
            exit_on_error(pincache_btl_register(module, &words[1], 8,
                                                PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC,
                                                &registrations[i]));
    }
    out[0] = get_mean_ns(start, count);

    for (int pass = 0; pass < 2; pass++) {
        start = get_time_seconds();
        for (size_t i = 0; i < count; i++) {
            transfer.key = registrations[i]->key;
            exit_on_error(pincache_btl_put(endpoint, &transfer));
        }
        pincache_btl_flush(pincache_btl_endpoint_module(endpoint), nullptr);
    }
    out[1] = get_mean_ns(start, count);

    start = get_time_seconds();
    for (int i = 0; i < 2000; i++) {
        exit_on_error(pincache_btl_atomic(endpoint, &transfer, PINCACHE_BTL_ADD, 1, 0));
        pincache_btl_flush(pincache_btl_endpoint_module(endpoint), nullptr);
    }
    out[2] = get_mean_ns(start, 2000) / 1000;
    pincache_btl_close(origin);
    pincache_btl_close(target);
    free(registrations);
}

static constexpr int MAX_METRICS = 4;
static constexpr int SIZE_COUNT = 3;

static const struct group {
    const char *unit;
    void (*measure)(size_t size, double *out);
    size_t sizes[SIZE_COUNT];
    const char *metric_names[MAX_METRICS];
} groups[] = {
    {"peers",
     measure_peer_table,
     {1000, 100000, 1000000},
     {"add a peer (ns)", "find a random peer (ns)", "memory for each (bytes)",
      "close, for each (ns)"}},
    {"connections",
     measure_connections,
     {1, 100, 1000},
     {"open a BTL (us)", "connect and send, for each (us)", "progress while all are idle (ns)",
      "close, for each (us)"}},
    {"keys",
     measure_one_sided,
     {1000, 10000, 100000},
     {"register (ns)", "put 8 bytes with each, then flush (ns)",
      "atomic on a passive target (us)"}},
};

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report_group(const struct group *group)
{
    double values[MAX_METRICS][SIZE_COUNT][RUN_COUNT];

    printf("\n%-40s", group->unit);
    for (int size = 0; size < SIZE_COUNT; size++) {
        printf("%10zu%6s", group->sizes[size], "");
        for (int run = 0; run < RUN_COUNT; run++) {
            double out[MAX_METRICS] = {};

            group->measure(group->sizes[size], out);
            for (int i = 0; i < MAX_METRICS; i++)
                values[i][size][run] = out[i];
        }
    }
    for (int i = 0; i < MAX_METRICS && group->metric_names[i]; i++) {
        printf("\n%-40s", group->metric_names[i]);
        for (int size = 0; size < SIZE_COUNT; size++) {
            double *runs = values[i][size];

            qsort(runs, RUN_COUNT, sizeof(*runs), compare_doubles);
            printf("%10.1f ±%3.0f%%", runs[RUN_COUNT / 2],
                   50 * (runs[3 * RUN_COUNT / 4] - runs[RUN_COUNT / 4]) / runs[RUN_COUNT / 2]);
        }
    }
    printf("\n");
}

int main(void)
{
    struct rlimit descriptor_limit;

    /* A thousand BTLs take about ten descriptors each. */
    getrlimit(RLIMIT_NOFILE, &descriptor_limit);
    descriptor_limit.rlim_cur = descriptor_limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptor_limit);

    printf("The BTL over loopback: medians of %d runs, and their spread\n", RUN_COUNT);
    for (size_t i = 0; i < countof(groups); i++)
        report_group(&groups[i]);
    return 0;
}
