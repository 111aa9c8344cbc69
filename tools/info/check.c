/*
 * Implements --check, which transfers data between two buffers and replaces their pages before each
 * transfer. A transport that accesses memory through a stale registration then delivers wrong data.
 */
#include "tools/info/loopback_check.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static constexpr size_t BUFFER_SIZE = 256 << 10;
static constexpr int ROUND_COUNT = 6;

static void *map_buffer(void *address, int flags)
{
    void *memory = mmap(address, BUFFER_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    return memory == MAP_FAILED ? nullptr : memory;
}

/* The memory changes. Each returns the new buffer, usually at the same address, or nullptr. */

static void *keep_buffer(void *buffer)
{
    return buffer;
}

static void *free_and_malloc(void *buffer)
{
    free(buffer);
    return malloc(BUFFER_SIZE);
}

static void *unmap_and_map(void *buffer)
{
    munmap(buffer, BUFFER_SIZE);
    return map_buffer(buffer, 0);
}

static void *map_over_buffer(void *buffer)
{
    return map_buffer(buffer, MAP_FIXED);
}

static void *drop_pages(void *buffer)
{
    return syscall(SYS_madvise, buffer, BUFFER_SIZE, MADV_DONTNEED) == 0 ? buffer : nullptr;
}

static const struct memory_change {
    const char *name;
    void *(*apply)(void *buffer);
} memory_changes[] = {
    {"reuse", keep_buffer},
    {"free, malloc", free_and_malloc},
    {"munmap, mmap", unmap_and_map},
    {"mmap over", map_over_buffer},
    {"madvise by syscall", drop_pages},
};

[[nodiscard]] static int run_rounds(struct btl_pair *pair, size_t module_index,
                                    const struct memory_change *change, char **buffers)
{
    static char pattern;

    for (int round = 0; round < ROUND_COUNT; round++) {
        for (int i = 0; i < 2; i++) {
            if (!buffers[i] || !(buffers[i] = change->apply(buffers[i])))
                return pincache_fail(-ENOMEM, "cannot allocate a buffer of %zu bytes: %m",
                                     BUFFER_SIZE);
            memset(buffers[i], ++pattern, BUFFER_SIZE);
        }

        int ret = transfer_between_btls(pair, module_index, round % 2, buffers[0], buffers[1],
                                        BUFFER_SIZE);

        if (ret < 0)
            return ret;
        if (buffers[1][0] != pattern || memcmp(buffers[0], buffers[1], BUFFER_SIZE) != 0)
            return pincache_fail(-ESTALE,
                                 "the transferred data is wrong because a registration was stale; "
                                 "as a workaround, set PINCACHE_LEAVE_PINNED=off");
    }
    return 0;
}

static bool check_change(struct btl_pair *pair, size_t module_index, const char *module_name,
                         const struct memory_change *change)
{
    bool is_on_heap = change->apply == free_and_malloc;
    char *buffers[2];

    for (int i = 0; i < 2; i++)
        buffers[i] = is_on_heap ? malloc(BUFFER_SIZE) : map_buffer(nullptr, 0);

    int ret = run_rounds(pair, module_index, change, buffers);

    print_entry(make_entry(ret < 0 ? STATUS_FAULT : STATUS_OK,
                           format_text("%s: %s", module_name, change->name),
                           ret < 0 ? pincache_last_error() : "the transferred data is correct"));

    /* After a failure the buffers are leaked, because the transfer may still access them. */
    for (int i = 0; i < 2 && ret == 0; i++) {
        if (is_on_heap)
            free(buffers[i]);
        else
            munmap(buffers[i], BUFFER_SIZE);
    }
    return ret == 0;
}

/*
 * Correct data tests the cache only if the memory was pinned and cached, which the counters show.
 * `is_fallback` marks a tcp module that exists beside RDMA ports, for which pinning is optional.
 */
static void check_counters(struct pincache *cache, const char *module_name, bool is_fallback)
{
    struct report_entry entry =
        make_entry(STATUS_OK, format_text("%s: pinning", module_name), nullptr);
    struct pincache_stats stats = {};

    if (cache)
        pincache_get_stats(cache, &stats);

    uint64_t failed_pin_count =
        stats.uncached_limit + stats.uncached_denied + stats.uncached_failed;

    entry.value = format_text("%" PRIu64 " pins, %" PRIu64 " refused, %" PRIu64 " hits, %" PRIu64
                              " invalidations",
                              stats.pins, failed_pin_count, stats.hits, stats.invalidations);
    if (failed_pin_count || !stats.pins) {
        entry.status = is_fallback ? STATUS_WARNING : STATUS_FAULT;
        entry.remedy = stats.uncached_limit
                           ? "Pinning reached a limit. See \"Locked memory\"."
                           : "Memory cannot be pinned. See \"Pinning\" and \"Locked memory\".";
    } else if (!stats.hits) {
        entry.status = STATUS_WARNING;
        entry.remedy = "Nothing was cached. See \"Monitors\" and \"Settings\".";
    }
    print_entry(entry);
}

void show_checks(const struct configs *configs)
{
    struct pincache_btl_module *module;
    bool has_passed = true;
    struct btl_pair pair;

    begin_section("checks", "Checks");
    if (open_btl_pair(&pair, configs) < 0) {
        print_entry(make_entry(STATUS_FAULT, "start", pincache_last_error()));
        return;
    }

    /* Makes malloc() map each buffer separately, so that free() unmaps it. */
    mallopt(M_MMAP_THRESHOLD, BUFFER_SIZE / 2);
    mallopt(M_TOP_PAD, 0);
    for (size_t i = 0; has_passed && (module = pincache_btl_module_at(pair.btls[0], i)); i++) {
        const char *name = pincache_btl_attributes(module)->name;
        bool is_fallback = i > 0 && strcmp(pincache_btl_attributes(module)->transport, "tcp") == 0;

        for (size_t j = 0; has_passed && j < countof(memory_changes); j++)
            has_passed = check_change(&pair, i, name, &memory_changes[j]);
        check_counters(pincache_btl_module_cache(module), name, is_fallback);
    }
    close_btl_pair(&pair);
}
