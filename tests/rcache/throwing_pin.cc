/* An exception from `pin` reaches the caller, and leaves no entry that would keep the cache open. */
#include <pincache/rcache.h>

#include <cstdlib>
#include <stdexcept>

static int pin_region(void *, void *, size_t, unsigned, void *)
{
    throw std::runtime_error("pin failed");
}

static void unpin_region(void *, void *)
{
}

int main()
{
    static char buffer[64];
    pincache_registrar registrar = {nullptr, 0, pin_region, unpin_region, 0};
    pincache_region *region;
    pincache *cache;

    if (pincache_open(&registrar, nullptr, &cache) < 0)
        return EXIT_FAILURE;
    try {
        pincache_acquire(cache, buffer, sizeof(buffer), 0, &region);
    } catch (const std::runtime_error &) {
        return pincache_close(cache) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    return EXIT_FAILURE;
}
