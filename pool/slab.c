#include "pool/slab.h"

#include "util/cancellation.h"
#include "util/unwind.h"

#include <errno.h>
#include <stdckdint.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static char *map_anonymous(size_t length, int flags)
{
    return mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1,
                0);
}

/*
 * Maps hugetlb pages of `page_size` if the system has reserved enough. Otherwise maps ordinary
 * memory that is aligned to `page_size`, and requests transparent huge pages for it.
 */
static char *map_large_pages(size_t length, size_t page_size)
{
    char *base = map_anonymous(length, MAP_HUGETLB | __builtin_ctzl(page_size) << MAP_HUGE_SHIFT);

    if (base != MAP_FAILED)
        return base;
    base = map_anonymous(length + page_size, 0);
    if (base == MAP_FAILED)
        return base;

    size_t padding = -(uintptr_t)base & (page_size - 1);

    if (padding)
        munmap(base, padding);
    munmap(base + padding + length, page_size - padding);
    madvise(base + padding, length, MADV_HUGEPAGE);
    return base + padding;
}

/* Calls `pin` with the region and the request that pincache_acquire_bypass() would give it. */
[[nodiscard]] static int pin_without_cache(const struct pc_slab_config *config,
                                           struct pc_slab *slab)
{
    struct pincache_request request = {.size = sizeof(request),
                                       .address = slab->base,
                                       .length = slab->length,
                                       .access = config->access,
                                       .mode = PINCACHE_MODE_BYPASS};

    slab->standalone =
        (struct pc_standalone_region){.request = &request,
                                      .region = {.state = config->access,
                                                 .start = (uintptr_t)slab->base,
                                                 .length = slab->length,
                                                 .counter_offset = PC_STANDALONE_COUNTER_OFFSET}};
    /* Sets the error text in advance, so that a registrar can replace it with its own. */
    pincache_fail(0, "the registrar failed to pin a slab of %zu bytes", slab->length);

    int ret = config->registrar.pin(config->registrar.context, slab->base, slab->length,
                                    config->access, slab->handle);

    slab->standalone.request = nullptr;
    return ret;
}

struct new_slab {
    const struct pc_slab_config *config;
    struct pc_slab *slab;
};

/* Takes a struct new_slab. */
[[nodiscard]] static int register_slab(void *argument)
{
    const struct pc_slab_config *config = ((struct new_slab *)argument)->config;
    struct pc_slab *slab = ((struct new_slab *)argument)->slab;
    struct pincache_region *region;
    int ret = 0;

    if (config->cache) {
        ret = pincache_acquire_bypass(config->cache, slab->base, slab->length, config->access,
                                      &region);
        if (ret == 0)
            slab->key = pincache_handle(region);
    } else if (config->registrar.pin) {
        ret = pin_without_cache(config, slab);
        slab->key = slab->handle;
    }
    return ret;
}

/* Frees a slab that is not registered. */
static void free_slab(struct pc_slab *slab)
{
    if (slab->base != MAP_FAILED)
        munmap(slab->base, slab->length);
    free(slab);
}

static void free_new_slab(void *argument)
{
    free_slab(((struct new_slab *)argument)->slab);
}

int pc_slab_create(const struct pc_slab_config *config, size_t length, struct pc_slab **out)
{
    size_t size;
    struct pc_slab *slab =
        ckd_add(&size, sizeof(*slab), config->registrar.handle_size) ? nullptr : calloc(1, size);

    if (!slab)
        return pincache_fail(
            -ENOMEM, "cannot allocate a slab header with registrar->handle_size (%zu) bytes",
            config->registrar.handle_size);
    slab->length = length;
    slab->base = config->page_size > (size_t)getpagesize()
                     ? map_large_pages(length, config->page_size)
                     : map_anonymous(length, 0);

    int ret =
        slab->base == MAP_FAILED
            ? pincache_fail(-errno, "cannot map a slab of %zu bytes: %m", length)
            : pc_call_with_cleanup(register_slab, free_new_slab, &(struct new_slab){config, slab});

    if (ret < 0) {
        free_slab(slab);
        return ret;
    }
    *out = slab;
    return 0;
}

void pc_slab_destroy(const struct pc_slab_config *config, struct pc_slab *slab)
{
    PC_DISABLE_CANCELLATION();

    if (config->cache)
        pincache_release(config->cache, pincache_region_of(slab->key));
    else if (config->registrar.pin)
        config->registrar.unpin(config->registrar.context, slab->key);
    free_slab(slab);
}
