/*
 * A registration cache for a protection domain. A buffer is registered once however often it is
 * used, and again when its address gets other pages.
 *
 *     cc verbs-registrar.c $(pkg-config --cflags --libs pincache-verbs)
 */
#define _DEFAULT_SOURCE 1
#include <pincache/verbs.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { BUFFER_SIZE = 1 << 20 };

static void check_step(bool has_succeeded, const char *step)
{
    if (!has_succeeded) {
        fprintf(stderr, "%s failed: %s\n", step, pincache_last_error());
        exit(1);
    }
}

/* A transport would put the keys into a work request, and release when that completes. */
static void acquire_and_print(struct pincache *cache, void *buffer, const char *step)
{
    const struct pincache_verbs_key *key;
    struct pincache_region *region;

    check_step(pincache_acquire(cache, buffer, BUFFER_SIZE, PINCACHE_REMOTE_READ, &region) == 0,
               "acquire");
    key = pincache_handle(region);
    printf("%s: lkey %#x, rkey %#x\n", step, key->lkey, key->rkey);
    pincache_release(cache, region);
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    struct pincache_registrar registrar;
    struct pincache_stats stats;
    struct ibv_context *context;
    struct pincache *cache;
    struct ibv_pd *pd;
    void *buffer;

    if (!devices || !devices[0]) {
        puts("no RDMA device");
        return 77;
    }
    check_step((context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)), "opening");
    pincache_verbs_registrar(pd, &registrar);
    check_step(pincache_open(&registrar, NULL, &cache) == 0, "pincache_open");

    buffer = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    acquire_and_print(cache, buffer, "first use");
    acquire_and_print(cache, buffer, "second use");
    buffer = mmap(buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0);
    acquire_and_print(cache, buffer, "other pages at the same address");

    pincache_get_stats(cache, &stats);
    printf("%llu hit, %llu misses\n", (unsigned long long)stats.hits,
           (unsigned long long)stats.misses);
    check_step(pincache_close(cache) == 0, "pincache_close");
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    ibv_free_device_list(devices);
    return stats.misses < 2;
}
