/* Times a hit on each kind of shared and file memory, beside pinning it again with io_uring. */
#include "tests/bench/memory_kinds.h"
#include "tests/invalidation/oracle.h"
#include "tests/support/clock.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static constexpr int ROUND_COUNT = 9;
static constexpr double ROUND_SECONDS = 0.002;

/* Returns the nanoseconds for an acquire and its release, in the fastest round. */
static double time_acquires(struct pincache *cache, char *address, size_t length, bool pins_again)
{
    double best_ns = INFINITY;

    for (int round = 0, count = 1; round < ROUND_COUNT;) {
        double start = get_time_seconds();

        for (int i = 0; i < count; i++) {
            struct pincache_region *region;

            if ((pins_again ? pincache_acquire_bypass(cache, address, length, 0, &region)
                            : pincache_acquire(cache, address, length, 0, &region)) < 0) {
                fprintf(stderr, "pin-bench: %s\n", pincache_last_error());
                exit(EXIT_FAILURE);
            }
            pincache_release(cache, region);
        }
        double seconds = get_time_seconds() - start;
        best_ns = seconds * 1e9 / count < best_ns ? seconds * 1e9 / count : best_ns;
        if (seconds < ROUND_SECONDS)
            count *= 2;
        else
            round++;
    }
    return best_ns;
}

int main(void)
{
    struct pincache *cache;

    /* The io_uring here stands for an adapter, and must not count as a bypass of libc. */
    setenv("PINCACHE_USE_KERNEL_CACHE", "off", 0);
    if (device_start() < 0 || pincache_open(&oracle_registrar, nullptr, &cache) < 0) {
        fputs("pin-bench: needs io_uring\n", stderr);
        return EXIT_FAILURE;
    }
    printf("%-18s %4s %10s %10s %8s\n", "memory", "MiB", "hit, ns", "pin, ns", "ratio");
    for (enum memory_kind kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        for (size_t mebibytes = 1; mebibytes <= 16; mebibytes *= 16) {
            char *address = map_memory_kind(kind, mebibytes << 20);
            double hit_ns = time_acquires(cache, address, mebibytes << 20, false),
                   pin_ns = time_acquires(cache, address, mebibytes << 20, true);

            printf("%-18s %4zu %10.1f %10.0f %8.1f\n", memory_kind_names[kind], mebibytes, hit_ns,
                   pin_ns, pin_ns / hit_ns);
        }
    }
    return pincache_close(cache) < 0;
}
