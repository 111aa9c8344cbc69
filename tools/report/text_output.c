#include "tools/report/outliers.h"
#include "tools/report/output.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdcountof.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

/* Returned by value, so that `format_x(...).text` is valid until the end of the statement. */
struct short_text {
    char text[48];
};

static struct short_text format_scaled(double value, double base, const char *const *units,
                                       size_t unit_count)
{
    struct short_text result;
    size_t unit = 0;

    for (; value >= base && unit + 1 < unit_count; unit++)
        value /= base;
    snprintf(result.text, sizeof(result.text), "%.*f %s", unit && value < 100, value, units[unit]);
    return result;
}

static struct short_text format_bytes(uint64_t byte_count)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};

    return format_scaled((double)byte_count, 1024, units, countof(units));
}

static struct short_text format_duration(double nanoseconds)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};

    return format_scaled(nanoseconds, 1000, units, countof(units));
}

static struct short_text format_measure(enum outlier_cause cause, double value)
{
    struct short_text result;

    if (cause == OUTLIER_REGISTRATION_TIME)
        return format_duration(value);
    if (cause == OUTLIER_HIT_RATE)
        snprintf(result.text, sizeof(result.text), "%.1f%%", value * 100);
    else
        snprintf(result.text, sizeof(result.text), "%.0f", value);
    return result;
}

static const char *get_plural_suffix(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* As printf(), but escapes control characters, which a record's texts may contain. */
[[gnu::format(printf, 1, 2)]] static void print_text(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        exit_out_of_memory();
    va_end(arguments);
    for (const unsigned char *byte = (unsigned char *)text; *byte; byte++) {
        bool is_c1_control = byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0;

        byte += is_c1_control;
        if (is_c1_control || *byte < ' ' || *byte == 0x7f)
            printf("\\x%02x", *byte);
        else
            putchar(*byte);
    }
    free(text);
}

static void begin_row(const char *title)
{
    printf("\n  %-14s", title);
}

static void print_heading(const struct job *job)
{
    const struct record *first = job->first;
    time_t end_time = (time_t)job->end_time;
    char date[64];
    struct tm fields;

    print_text("Job %s", first->job_id ?: "without an ID");
    if (first->job_step && first->job_step != first->job_id)
        print_text(", step %s", first->job_step);
    if (first->program)
        print_text(": %s", first->program);
    if (first->user)
        print_text(" by %s", first->user);
    if (localtime_r(&end_time, &fields) && strftime(date, sizeof(date), "%F %T", &fields))
        printf(", last record at %s", date);

    begin_row("Ranks");
    printf("%zu on %zu host%s", job->process_count, job->host_count,
           get_plural_suffix(job->host_count));
    if (!first->is_version_1)
        printf(", for %s", format_duration((double)job->elapsed_ns).text);
    if (job->job_size > job->process_count)
        printf("; %" PRIu64 " more left no record", job->job_size - job->process_count);
    if (job->unfinished_count)
        printf("; %zu killed or still running", job->unfinished_count);
}

static void print_totals(const struct job *job)
{
    const struct counters *totals = &job->totals;
    double process_count = (double)job->process_count;
    double saved_ns = (double)totals->saved_ns / process_count;

    begin_row("Cache");
    if (isnan(get_hit_rate(totals)))
        fputs("not used", stdout);
    else
        printf("hit rate %.1f%%; hits %" PRIu64 ", misses %" PRIu64 ", evictions %" PRIu64
               ", invalidations %" PRIu64 ", uncached %" PRIu64,
               get_hit_rate(totals) * 100, totals->hits, totals->misses, totals->evictions,
               totals->invalidations, totals->uncached);
    begin_row("Time saved");
    printf("about %s per rank", format_duration(saved_ns).text);
    if (job->elapsed_ns)
        printf(" (%.1f%% of the elapsed time)", saved_ns / (double)job->elapsed_ns * 100);
    printf(", %s in total", format_duration((double)totals->saved_ns).text);
    begin_row("Pinning");
    printf("%s per rank; at most %s pinned in one rank",
           format_duration((double)get_registration_ns(totals) / process_count).text,
           format_bytes(job->max_peak_pinned_bytes).text);
    if (totals->copy_fallbacks)
        printf("; copy fallbacks %" PRIu64 " (%s)", totals->copy_fallbacks,
               format_bytes(totals->copy_fallback_bytes).text);
}

static void print_transport(const struct job *job, const struct group *group)
{
    const struct counters *counters = &group->counters;

    print_text("%s in %zu rank%s", group->key.texts[0], group->process_count,
               get_plural_suffix(group->process_count));
    if (!job->first->is_version_1)
        printf(": peers %" PRIu64 ", sends %" PRIu64 " (%s), puts %" PRIu64 " (%s), gets %" PRIu64
               " (%s), atomics %" PRIu64,
               counters->peers, counters->sends, format_bytes(counters->send_bytes).text,
               counters->puts, format_bytes(counters->put_bytes).text, counters->gets,
               format_bytes(counters->get_bytes).text, counters->atomics);
}

/* If all ranks have fallen back, none of them is an outlier. */
static void print_fallbacks(const struct job *job)
{
    uint64_t peer_count = job->totals.fallback_peers;

    if (!peer_count)
        return;
    begin_row("Fallbacks");
    printf("verbs did not reach %" PRIu64 " peer%s on other hosts; pincache-info says why",
           peer_count, get_plural_suffix(peer_count));
}

static void print_miss_source(const struct job *, const struct group *group)
{
    const struct miss_source *source = &group->miss_source;

    print_text("%s for %" PRIu64 " misses (%s) of up to %s in %s, from ",
               format_duration((double)source->pin_ns).text, source->misses, source->reason ?: "?",
               format_bytes(source->size).text, source->mapping ?: "?");
    if (source->function && *source->function)
        print_text("%s at ", source->function);
    print_text("%s", source->location ?: "?");
}

static void print_note(const struct job *, const struct group *group)
{
    print_text("%s (%zu rank%s)", group->key.texts[0], group->process_count,
               get_plural_suffix(group->process_count));
}

static void print_advice(const struct job *, const struct group *group)
{
    const struct advice *advice = &group->advice;

    if (advice->setting && advice->value)
        print_text("Set %s to %s. ", advice->setting, advice->value);
    print_text("%s (%zu rank%s", advice->text, group->process_count,
               get_plural_suffix(group->process_count));
    if (advice->saved_ns)
        printf("; would save up to %s in one", format_duration((double)advice->saved_ns).text);
    putchar(')');
}

static void print_groups(const struct job *job, const char *title, const struct group *group,
                         void (*print_group)(const struct job *, const struct group *))
{
    for (size_t i = 0; group && i < MAX_LISTED_COUNT; group = group->hh.next, i++) {
        begin_row(i ? "" : title);
        print_group(job, group);
    }
}

static void print_outliers(const struct job *job)
{
    static const char *const measure_names[OUTLIER_CAUSE_COUNT] = {
        [OUTLIER_REGISTRATION_TIME] = "pinning time",
        [OUTLIER_HIT_RATE] = "hit rate",
        [OUTLIER_COPY_FALLBACKS] = "copy fallbacks",
        [OUTLIER_FALLBACK_PEERS] = "peers that verbs did not reach",
    };
    size_t row_count = 0;

    for (enum outlier_cause cause = 0; cause < OUTLIER_CAUSE_COUNT; cause++) {
        struct outliers outliers = find_outliers(job, cause);

        for (size_t i = 0; i < MIN(outliers.count, MAX_LISTED_COUNT); i++) {
            const struct record *record = outliers.worst[i].process->first;
            bool has_rank = record->rank != NO_RANK;

            begin_row(row_count++ ? "" : "Outliers");
            print_text("%s %" PRIu64 " on %s: %s %s, median %s", has_rank ? "rank" : "pid",
                       has_rank ? record->rank : record->pid, record->host, measure_names[cause],
                       format_measure(cause, outliers.worst[i].value).text,
                       format_measure(cause, outliers.median).text);
        }
        if (outliers.count > MAX_LISTED_COUNT) {
            begin_row("");
            printf("and %zu more by %s", outliers.count - MAX_LISTED_COUNT, measure_names[cause]);
        }
    }
}

void print_job_as_text(const struct job *job, void *job_count)
{
    if ((*(size_t *)job_count)++)
        putchar('\n');
    print_heading(job);
    print_groups(job, "Transports", job->transports, print_transport);
    print_fallbacks(job);
    print_totals(job);
    print_outliers(job);
    print_groups(job, "Miss sources", job->miss_sources, print_miss_source);
    print_groups(job, "Notes", job->notes, print_note);
    print_groups(job, "Advice", job->advice, print_advice);
    if (!job->advice) {
        begin_row("Advice");
        fputs("none: no setting would save measurable time", stdout);
    }
    putchar('\n');
}
