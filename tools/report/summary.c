#include "tools/report/summary.h"

#include <math.h>
#include <stdckdint.h>
#include <stdcountof.h>
#include <sys/param.h>

static uint64_t add_saturating(uint64_t a, uint64_t b)
{
    return ckd_add(&a, a, b) ? UINT64_MAX : a;
}

static void add_counters(struct counters *sum, const struct counters *counters)
{
#define ADD_COUNTER(key) sum->key = add_saturating(sum->key, counters->key);
    FOR_EACH_COUNTER(ADD_COUNTER)
}

uint64_t get_registration_ns(const struct counters *counters)
{
    return add_saturating(counters->pin_ns - MIN(counters->pin_ns, counters->pool_pin_ns),
                          counters->unpin_ns);
}

double get_hit_rate(const struct counters *counters)
{
    uint64_t request_count = add_saturating(counters->hits, counters->misses);

    return request_count ? (double)counters->hits / (double)request_count : NAN;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* Orders digits as numbers, and nullptr first. */
static int compare_texts(const char *a, const char *b)
{
    return a == b ? 0 : a && b ? strverscmp(a, b) : a ? 1 : -1;
}

/* The ranks of a job may run different programs. Outside a job, the program is the identity. */
static int compare_jobs(const struct record *a, const struct record *b)
{
    return compare_numbers(b->is_version_1, a->is_version_1)
               ?: compare_numbers(a->inferred_job, b->inferred_job)
               ?: compare_texts(a->job_id, b->job_id)
               ?: compare_texts(a->job_step, b->job_step)
               ?: compare_texts(a->user, b->user)
               ?: (a->job_id ? 0 : compare_texts(a->program, b->program));
}

static int compare_processes(const struct record *a, const struct record *b)
{
    return compare_numbers(a->rank, b->rank)
               ?: compare_texts(a->host, b->host) ?: compare_numbers(a->pid, b->pid);
}

static int compare_records(const void *left, const void *right)
{
    const struct record *a = *(const struct record *const *)left;
    const struct record *b = *(const struct record *const *)right;

    return compare_jobs(a, b)
               ?: compare_processes(a, b) ?: compare_texts(a->record_id, b->record_id);
}

static int compare_groups(const struct group *a, const struct group *b)
{
    int order = compare_numbers(b->weight, a->weight);

    for (size_t i = 0; !order && i < countof(a->key.texts); i++)
        order = compare_texts(a->key.texts[i], b->key.texts[i]);
    return order ?: compare_numbers(a->key.size_class, b->key.size_class);
}

/* Counts `process` and `weight` in the group of `key`, which it creates if necessary. */
static struct group *join_group(struct group **table, struct group_key key,
                                const struct process *process, uint64_t weight)
{
    struct group *group;

    HASH_FIND(hh, *table, &key, sizeof(key), group);
    if (!group) {
        group = allocate_array(1, sizeof(*group));
        group->key = key;
        HASH_ADD(hh, *table, key, sizeof(key), group);
    }
    group->process_count += group->last_process != process;
    group->last_process = process;
    group->weight = add_saturating(group->weight, weight);
    return group;
}

static void free_groups(struct group *table)
{
    struct group *group = table;

    HASH_CLEAR(hh, table);
    while (group) {
        struct group *next = group->hh.next;

        free(group);
        group = next;
    }
}

static void add_miss_source(struct job *job, const struct process *process,
                            const struct miss_source *source)
{
    struct group_key key = {{source->location, source->reason, source->mapping},
                            (uint64_t)(source->size ? 64 - __builtin_clzll(source->size) : 0)};
    struct group *group = join_group(&job->miss_sources, key, process, source->pin_ns);
    struct miss_source sum = *source;

    sum.size = MAX(sum.size, group->miss_source.size);
    sum.misses = add_saturating(sum.misses, group->miss_source.misses);
    sum.bytes = add_saturating(sum.bytes, group->miss_source.bytes);
    sum.pin_ns = group->weight;
    group->miss_source = sum;
}

/* Advice about one setting is one group, although its text may differ between ranks. */
static void add_advice(struct job *job, const struct process *process, const struct advice *advice)
{
    struct group_key key = {.texts = {advice->setting ?: advice->text}};
    struct group *group = join_group(&job->advice, key, process, advice->saved_ns);

    if (!group->advice.text || advice->saved_ns > group->advice.saved_ns)
        group->advice = *advice;
}

static void add_record(struct job *job, struct process *process, const struct record *record)
{
    const struct counters *counters = &record->counters;

    add_counters(&process->counters, counters);
    process->is_unfinished |= record->is_snapshot;
    job->job_size = MAX(job->job_size, record->job_size);
    job->end_time = MAX(job->end_time, record->time);
    job->elapsed_ns = MAX(job->elapsed_ns, record->elapsed_ns);
    if (record->transport) {
        struct group_key key = {.texts = {record->transport}};

        add_counters(&join_group(&job->transports, key, process, counters->sends)->counters,
                     counters);
    }
    if (record->note)
        join_group(&job->notes, (struct group_key){.texts = {record->note}}, process, 1);
    if (record->advice.text)
        add_advice(job, process, &record->advice);
    for (size_t i = 0; i < record->miss_source_count; i++)
        add_miss_source(job, process, &record->miss_sources[i]);
}

static void add_totals(struct job *job)
{
    struct group *hosts = nullptr;

    for (const struct process *process = job->processes;
         process < job->processes + job->process_count; process++) {
        add_counters(&job->totals, &process->counters);
        job->unfinished_count += process->is_unfinished;
        job->max_peak_pinned_bytes =
            MAX(job->max_peak_pinned_bytes, process->counters.peak_pinned_bytes);
        join_group(&hosts, (struct group_key){.texts = {process->first->host}}, process, 0);
    }
    job->host_count = HASH_COUNT(hosts);
    free_groups(hosts);
}

static void summarize_job(const struct record **records, size_t record_count,
                          void (*visit)(const struct job *, void *), void *context)
{
    struct job job = {.first = records[0],
                      .processes = allocate_array(record_count, sizeof(struct process))};
    struct group **tables[] = {&job.transports, &job.miss_sources, &job.advice, &job.notes};

    for (size_t i = 0; i < record_count; i++) {
        if (i == 0 || compare_processes(records[i - 1], records[i]) != 0)
            job.processes[job.process_count++].first = records[i];
        add_record(&job, &job.processes[job.process_count - 1], records[i]);
    }
    add_totals(&job);
    for (size_t i = 0; i < countof(tables); i++)
        HASH_SORT(*tables[i], compare_groups);
    visit(&job, context);
    for (size_t i = 0; i < countof(tables); i++)
        free_groups(*tables[i]);
    free(job.processes);
}

void summarize_jobs(UT_array *records, void (*visit)(const struct job *job, void *context),
                    void *context)
{
    size_t count = utarray_len(records);
    const struct record **sorted = (const struct record **)allocate_array(count, sizeof(*sorted));

    for (size_t i = 0; i < count; i++)
        sorted[i] = utarray_eltptr(records, i);
    qsort((void *)sorted, count, sizeof(*sorted), compare_records);
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && compare_jobs(sorted[start], sorted[end]) == 0)
            end++;
        summarize_job(sorted + start, end - start, visit, context);
    }
    free((void *)sorted);
}
