/* Sums the records of each job. The result does not depend on the order of the records. */
#ifndef TOOLS_REPORT_SUMMARY_H
#define TOOLS_REPORT_SUMMARY_H

#include "tools/report/memory.h"
#include "tools/report/record.h"

/* The sum over one process's caches. */
struct process {
    const struct record *first; /* has its host, rank and pid */
    struct counters counters;
    bool is_unfinished; /* a cache left only a snapshot */
};

/* A sum over the records, or their miss sources, that have the same key. */
struct group {
    struct group_key {
        const char *texts[3];
        uint64_t size_class;
    } key;
    size_t process_count;
    const struct process *last_process;
    uint64_t weight; /* groups are sorted by this, in descending order */
    union {
        struct counters counters;       /* of a transport */
        struct miss_source miss_source; /* with the largest size */
        struct advice advice;           /* with the largest saving of one cache */
    };
    UT_hash_handle hh;
};

struct job {
    const struct record *first; /* has its ID, user and program */
    struct process *processes;  /* by rank */
    size_t process_count, unfinished_count, host_count;
    uint64_t job_size, end_time, elapsed_ns; /* the maxima; 0 if unknown */
    struct counters totals;
    uint64_t max_peak_pinned_bytes;
    struct group *transports, *miss_sources, *advice, *notes;
};

/* Calls `visit` for each job, in the order of their IDs. `job` is valid during the call. */
void summarize_jobs(UT_array *records, void (*visit)(const struct job *job, void *context),
                    void *context);

/* Returns the time spent pinning and unpinning, without the pins of the pools' slabs. */
uint64_t get_registration_ns(const struct counters *counters);

/* Returns a fraction, or NaN if there was neither a hit nor a miss. */
double get_hit_rate(const struct counters *counters);

#endif
