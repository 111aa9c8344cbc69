#include "rcache/reporter.h"

#include "rcache/advice.h"
#include "rcache/report.h"
#include "rcache/unpin_thread.h"
#include "util/cancellation.h"

#include <pincache/thread.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

constexpr uint64_t NS_PER_SECOND = 1'000'000'000;
constexpr uint64_t FIRST_SNAPSHOT_DELAY_NS = NS_PER_SECOND;

/*
 * Guards every reporter, and is held while a report is written. A cache is not freed while another
 * thread holds it. It comes before the process lock. It checks for errors because exit() may be
 * called by a signal handler that has interrupted its owner.
 */
static pthread_mutex_t report_mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

struct pc_reporter {
    struct pc_identity identity;
    struct pincache_record initial_record; /* has the cache's settings */
    struct pc_cache_report report;         /* too large for the stack of an application's thread */
    struct pc_record_slot slot;
    bool is_finished; /* no further record is written */
    bool has_thread;
    pthread_t thread;
    pthread_cond_t finish_condition; /* initialized if `has_thread` is set */
};

int pc_create_reporter(struct pincache *cache)
{
    /* With this status word, each hit calls the library, which counts its bytes. */
    static const uint32_t never_ready_status = 0;
    const struct pincache_config *config = &cache->config;

    cache->is_measured = config->print_stats || *config->stats_file;
    if (!cache->is_measured && !config->miss_profile)
        return 0;
    if (!(cache->reporter = calloc(1, sizeof(*cache->reporter))) ||
        (config->miss_profile && !(cache->miss_profile = pc_create_miss_profile())))
        return -ENOMEM;
    if (cache->is_measured)
        cache->head.status_word = &never_ready_status;
    pc_read_identity(&cache->reporter->identity);
    cache->reporter->report.is_malloc_tuned = pc_is_malloc_tuned();
    pc_check_path_pattern(config->stats_file, &cache->reporter->identity);
    pincache_record_add_settings(&cache->reporter->initial_record, PINCACHE_SCOPE_CACHE, config);
    return 0;
}

/* The caller holds report_mutex. Returns whether a snapshot has overwritten the previous one. */
static bool write_record(struct pincache *cache, const struct pincache_stats *stats,
                         bool is_snapshot) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    const struct pincache_config *config = &cache->config;
    struct pc_reporter *reporter = cache->reporter;
    struct pc_cache_report *report = &reporter->report;

    report->config = config;
    report->identity = &reporter->identity;
    report->stats = *stats;
    report->record = reporter->initial_record;
    report->open_ticks = cache->tick_origin.ticks;
    report->ns_per_tick =
        (double)pc_convert_ticks_to_ns(UINT32_MAX, cache->tick_origin) / UINT32_MAX;
    report->is_snapshot = is_snapshot;
    if (config->extend_record && !config->extend_record(config->record_context, &report->record))
        return false;
    if (cache->miss_profile) {
        pc_lock_caches();
        report->source_count = pc_get_top_miss_sources(cache->miss_profile, report->sources);
        pc_unlock_caches();
    }
    return pc_write_cache_report(report, &reporter->slot);
}

/* The caller holds report_mutex. Returns false if the reporter finishes within `delay_ns`. */
static bool wait_for_snapshot_time(struct pc_reporter *reporter, uint64_t delay_ns)
{
    uint64_t deadline_ns = pc_get_time_ns() + delay_ns;
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_SECOND),
                                (long)(deadline_ns % NS_PER_SECOND)};

    while (!reporter->is_finished &&
           pthread_cond_timedwait(&reporter->finish_condition, &report_mutex, &deadline) == 0)
        continue;
    return !reporter->is_finished;
}

/*
 * The delay doubles, so that a job that is killed early has a recent snapshot too. It stops at the
 * interval only while snapshots overwrite each other, so that they cannot fill a disk.
 */
static void write_snapshots(void *argument)
{
    struct pincache *cache = argument;
    uint64_t interval_ns = cache->config.stats_interval * (NS_PER_SECOND / 1000);
    uint64_t delay_ns = MIN(FIRST_SNAPSHOT_DELAY_NS, interval_ns), total_delay_ns = 0;
    struct pincache_stats stats;

    pthread_mutex_lock(&report_mutex);
    while (wait_for_snapshot_time(cache->reporter, delay_ns)) {
        bool is_overwritten =
            pincache_get_stats(cache, &stats) == 0 && write_record(cache, &stats, true);

        total_delay_ns += delay_ns;
        delay_ns = is_overwritten ? MIN(total_delay_ns, interval_ns) : total_delay_ns;
    }
    pthread_mutex_unlock(&report_mutex);
}

void pc_start_snapshots(struct pincache *cache)
{
    struct pc_reporter *reporter = cache->reporter;
    pthread_condattr_t attributes;

    if (!*cache->config.stats_file || !cache->config.stats_interval)
        return;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&reporter->finish_condition, &attributes);
    pthread_condattr_destroy(&attributes);
    reporter->has_thread = pincache_start_thread("pincache-stats", pc_init_malloc_arena,
                                                 write_snapshots, cache, &reporter->thread) == 0;
    if (!reporter->has_thread)
        pincache_warn("PINCACHE_STATS_FILE gets no snapshots: %s", pincache_last_error());
}

/* The caller holds report_mutex. */
static void write_final_record(struct pincache *cache, const struct pincache_stats *stats)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    if (cache->reporter->is_finished)
        return;
    cache->reporter->is_finished = true;
    /* A forked child, or a program that initializes its job late, may have a new rank. */
    pc_read_identity(&cache->reporter->identity);
    write_record(cache, stats, false);
}

void pc_finish_reporter(struct pincache *cache, const struct pincache_stats *stats)
{
    struct pc_reporter *reporter = cache->reporter;

    if (!reporter || pthread_mutex_lock(&report_mutex) != 0)
        return;
    write_final_record(cache, stats);
    if (reporter->has_thread)
        pthread_cond_signal(&reporter->finish_condition);
    pthread_mutex_unlock(&report_mutex);
    if (reporter->has_thread) {
        pthread_join(reporter->thread, nullptr);
        pthread_cond_destroy(&reporter->finish_condition);
    }
}

void pc_destroy_reporter(struct pincache *cache)
{
    if (cache->reporter)
        free(cache->reporter->slot.text);
    free(cache->reporter);
    free(cache->miss_profile);
}

void pc_reporters_reset_after_fork(void)
{
    struct pincache *cache;

    report_mutex = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    SLIST_FOREACH (cache, &pc_open_caches, link) {
        if (cache->miss_profile)
            pc_clear_miss_profile(cache->miss_profile);
        if (cache->reporter) {
            /* The text is leaked, since the parent's thread may have been replacing it. */
            cache->reporter->slot = (struct pc_record_slot){};
            cache->reporter->has_thread = false;
        }
    }
}

/* The caller holds report_mutex. */
static struct pincache *find_unreported_cache(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    pc_lock_caches();
    struct pincache *cache = SLIST_FIRST(&pc_open_caches);
    while (cache && (!cache->reporter || cache->reporter->is_finished))
        cache = SLIST_NEXT(cache, link);
    pc_unlock_caches();
    return cache;
}

/*
 * Reports the caches that are still open at exit. It skips a forked child that has never called the
 * cache, and an exit from a signal handler that interrupted the owner of a lock.
 */
[[gnu::destructor]] static void report_open_caches(void)
{
    PC_DISABLE_CANCELLATION();
    struct pincache_stats stats = {};

    if (!pc_process || !(pc_monitor_get_status() & PC_STATUS_READY) ||
        pc_lock_is_owner(PC_PROCESS_LOCK) || pthread_mutex_lock(&report_mutex) != 0)
        return;
    for (struct pincache *cache; (cache = find_unreported_cache());) {
        (void)pincache_get_stats(cache, &stats);
        write_final_record(cache, &stats);
    }
    pthread_mutex_unlock(&report_mutex);
}
