/*
 * The cache with a registrar of your own. This one simulates a device with a small table of
 * translations: `pin` takes a free slot, and the slot's number is the key that transfers name.
 *
 *     cc registrar.c $(pkg-config --cflags --libs pincache)
 */
#include <pincache/rcache.h>

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { SLOT_COUNT = 4, BUFFER_SIZE = 1 << 16 };

struct device {
    pthread_mutex_t lock; /* `pin` and `unpin` may run on any thread */
    void *slots[SLOT_COUNT];
};

/* The cache keeps one of these in each region. */
struct key {
    int slot;
};

static int pin(void *context, void *base, size_t length, unsigned access, void *handle)
{
    struct device *device = context;
    struct key *key = handle;

    (void)length, (void)access; /* a real device takes these too */
    pthread_mutex_lock(&device->lock);
    for (key->slot = 0; key->slot < SLOT_COUNT && device->slots[key->slot]; key->slot++)
        continue;
    if (key->slot < SLOT_COUNT)
        device->slots[key->slot] = base;
    pthread_mutex_unlock(&device->lock);

    /* On -ENOSPC the cache evicts an idle region and asks again. */
    return key->slot < SLOT_COUNT ? 0
                                  : pincache_fail(-ENOSPC, "all %d slots are in use", SLOT_COUNT);
}

static void unpin(void *context, void *handle)
{
    struct device *device = context;
    const struct key *key = handle;

    pthread_mutex_lock(&device->lock);
    device->slots[key->slot] = NULL;
    pthread_mutex_unlock(&device->lock);
}

static void check_result(int result)
{
    if (result < 0) {
        fprintf(stderr, "registrar: %s\n", pincache_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Keeps a reference to the region for as long as the device uses the buffer. Returns the key that
 * it used. */
static int transfer_buffer(struct pincache *cache, void *buffer)
{
    struct pincache_region *region;
    int slot;

    check_result(pincache_acquire(cache, buffer, BUFFER_SIZE, PINCACHE_REMOTE_READ, &region));
    slot = ((struct key *)pincache_handle(region))->slot;
    pincache_release(cache, region);
    return slot;
}

static void print_counters(struct pincache *cache, const char *step, int slot)
{
    struct pincache_stats stats;

    check_result(pincache_get_stats(cache, &stats));
    printf("%-28s slot=%d hits=%" PRIu64 " misses=%" PRIu64 " evictions=%" PRIu64 "\n", step, slot,
           stats.hits, stats.misses, stats.evictions);
}

static void *map_buffer(void *address, int flags)
{
    void *memory = mmap(address, BUFFER_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    check_result(memory == MAP_FAILED ? pincache_fail(-errno, "mmap failed") : 0);
    return memory;
}

int main(void)
{
    static struct device device = {.lock = PTHREAD_MUTEX_INITIALIZER};
    const struct pincache_registrar registrar = {
        .context = &device, .handle_size = sizeof(struct key), .pin = pin, .unpin = unpin};
    void *buffer = map_buffer(NULL, 0);
    struct pincache *cache;

    check_result(pincache_open(&registrar, NULL, &cache));
    print_counters(cache, "first use", transfer_buffer(cache, buffer));
    print_counters(cache, "second use", transfer_buffer(cache, buffer));

    /* The program tells the cache nothing, and still gets no stale key. */
    map_buffer(buffer, MAP_FIXED);
    print_counters(cache, "same address, other pages", transfer_buffer(cache, buffer));

    for (int i = 0; i < SLOT_COUNT; i++)
        print_counters(cache, "another buffer", transfer_buffer(cache, map_buffer(NULL, 0)));

    check_result(pincache_close(cache));
    return EXIT_SUCCESS;
}
