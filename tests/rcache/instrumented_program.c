/*
 * A program without data races, for ThreadSanitizer. `pin` writes the handle, other threads read
 * it, and `unpin` writes it again. Only the cache orders those accesses.
 */
#include <pincache/rcache.h>

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

constexpr int THREAD_COUNT = 4;
constexpr int GENERATION_COUNT = 3;
constexpr int ROUND_COUNT = 5000;
constexpr size_t BUFFER_COUNT = 600;
constexpr size_t BUFFER_SIZE = 65536;

static struct pincache *cache;
static char *memory;

static int pin_region(void *, void *base, size_t, unsigned, void *handle)
{
    *(void **)handle = base;
    return 0;
}

static void unpin_region(void *, void *handle)
{
    *(void **)handle = nullptr;
}

static void *use_buffers(void *argument)
{
    unsigned seed = (unsigned)(uintptr_t)argument;

    for (int round = 0; round < ROUND_COUNT; round++) {
        char *buffer =
            memory + (size_t)rand_r(&seed) % (round % 2 ? 4 : BUFFER_COUNT) * BUFFER_SIZE;
        struct pincache_region *region;

        if (pincache_acquire(cache, buffer, BUFFER_SIZE, 0, &region) < 0 ||
            *(void **)pincache_handle(region) != buffer)
            abort();
        pincache_release(cache, region);
        if (round % 101 == 0)
            pincache_invalidate(cache, buffer, BUFFER_SIZE);
    }
    return nullptr;
}

int main(void)
{
    struct pincache_registrar registrar = {
        .handle_size = sizeof(void *), .pin = pin_region, .unpin = unpin_region};
    struct pincache_config config;
    pthread_t threads[THREAD_COUNT];

    memory = mmap(nullptr, BUFFER_COUNT * BUFFER_SIZE, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || pincache_config_init(&config) < 0)
        return EXIT_FAILURE;
    config.max_entries = BUFFER_COUNT / 2;
    if (pincache_open(&registrar, &config, &cache) < 0)
        return EXIT_FAILURE;
    for (int generation = 0; generation < GENERATION_COUNT; generation++) {
        for (uintptr_t i = 0; i < THREAD_COUNT; i++)
            if (pthread_create(&threads[i], nullptr, use_buffers, (void *)i))
                return EXIT_FAILURE;
        for (int i = 0; i < THREAD_COUNT; i++)
            pthread_join(threads[i], nullptr);
    }
    return pincache_close(cache) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
