/* After changing the table, run `make update-docs` to copy it into the manual. */
#include "rcache/settings.h"

#include "util/settings.h"
#include "util/sized_struct.h"
#include "util/system_info.h"

#include <pincache/error.h>

#include <errno.h>
#include <stdcountof.h>
#include <sys/param.h>

#define CACHE_SETTING(...) PC_SETTING(struct pincache_config, PINCACHE_SCOPE_CACHE, __VA_ARGS__)

size_t pc_get_automatic_max_bytes(void)
{
    return pc_get_memory_limit("") / 4 / pc_get_local_rank_count();
}

static const struct pc_setting settings[] = {
    {CACHE_SETTING(leave_pinned, PC_SETTING_BOOLEAN, "on",
                   "Keeps a region pinned after it is released, so that the next use of the same "
                   "memory is a cache hit. If off, a region is unpinned at its last release.")},
    {CACHE_SETTING(max_entries, PC_SETTING_COUNT, "unlimited",
                   "Limits the number of regions in a cache. Above the limit, the cache evicts "
                   "the least recently used region that is not in use. A value of 0 keeps no "
                   "unused region."),
     .max = PINCACHE_UNLIMITED},
    {CACHE_SETTING(
         max_bytes, PC_SETTING_BYTES, "auto",
         "Limits the memory that a cache keeps pinned, apart from pools and non-evictable "
         "regions. Only regions that are not in use are evicted, so the limit never makes "
         "a request fail. The value auto limits all caches of the process together, to a "
         "quarter of the RAM or of the cgroup's memory limit, divided by the number of "
         "ranks on the node."),
     .max = PINCACHE_UNLIMITED, .get_auto_value = pc_get_automatic_max_bytes},
    {CACHE_SETTING(use_evict_w_unreg, PC_SETTING_BOOLEAN, "on",
                   "Evicts regions as soon as they are released while the cache exceeds one of "
                   "its two limits. If off, the eviction waits for the next cache miss.")},
    {CACHE_SETTING(use_kernel_cache, PC_SETTING_BOOLEAN, "on",
                   "Uses the kernel's userfaultfd to detect that cached memory was unmapped, even "
                   "by a system call that bypasses libc. Turn it off if the program uses "
                   "userfaultfd on the same memory.")},
    {CACHE_SETTING(use_hooks, PC_SETTING_BOOLEAN, "on",
                   "Intercepts libc's memory functions, such as munmap, to detect that cached "
                   "memory has changed. If off, only userfaultfd detects changes, and each cache "
                   "hit makes a system call. If both are off, nothing is cached.")},
    {CACHE_SETTING(page_size, PC_SETTING_BYTES, "auto",
                   "Rounds each registration outward to a multiple of this size, but not beyond "
                   "its mapping. Buffer pools also request pages of this size; the BTL's pinned "
                   "ones only if ulimit -l has room for 32. The value auto is "
                   "the system's page size, which is also the minimum."),
     .min = 4 << 10, .max = 1 << 30, .must_be_power_of_two = true,
     .get_auto_value = pc_get_page_size},
    {CACHE_SETTING(print_stats, PC_SETTING_BOOLEAN, "off",
                   "Prints one line of statistics to standard error when a cache is closed or the "
                   "program exits.")},
    {CACHE_SETTING(stats_file, PC_SETTING_PATH, "",
                   "Appends the statistics to this file, as one line of JSON, when a cache is "
                   "closed or the program exits. In the file name, %h is replaced by the host "
                   "name, %r by the rank, %p by the process ID, %j by the job ID, %u by the user "
                   "name and %% by a percent sign.")},
    {CACHE_SETTING(stats_interval, PC_SETTING_DURATION, "60s",
                   "Limits the time between two snapshots in PINCACHE_STATS_FILE, which remain if "
                   "the program is killed. With 0, only the final statistics are written."),
     .max = 24 * 3600 * 1000},
    {CACHE_SETTING(miss_profile, PC_SETTING_BOOLEAN, "off",
                   "Adds the main sources of misses to the statistics, each with its calling "
                   "function, reason, size, mapping and pin time. It slows down only misses.")},
};

[[gnu::constructor(PC_SETTINGS_PRIORITY)]] static void register_cache_settings(void)
{
    pc_register_settings(settings, countof(settings));
}

int pincache_config_init_sized(struct pincache_config *config, size_t size)
{
    return pc_init_config(PINCACHE_SCOPE_CACHE, config, size);
}

int pc_config_resolve(const struct pincache_config *source, struct pincache_config *out)
{
    *out = (struct pincache_config){};

    int ret = pc_copy_sized_struct("config", source, sizeof(*out), out);

    if (ret < 0 ||
        (ret = pc_load_settings(PINCACHE_SCOPE_CACHE, out, pc_get_struct_size(source))) < 0)
        return ret;
    if (!powerof2(out->page_size))
        return pincache_fail(-EINVAL, "config->page_size (%zu) is not a power of two",
                             out->page_size);
    out->page_size = MAX(out->page_size, pc_get_page_size());
    out->label[sizeof(out->label) - 1] = '\0';
    out->unused_advice[sizeof(out->unused_advice) - 1] = '\0';
    out->stats_file[sizeof(out->stats_file) - 1] = '\0';
    return 0;
}
