/* Attributes a cache's misses to their sources: the calling code, the reason and the size. */
#ifndef RCACHE_MISS_PROFILE_H
#define RCACHE_MISS_PROFILE_H

#include "util/code_location.h"
#include "util/process.h"

struct pc_miss_profile;

struct pc_miss_source {
    const char *reason; /* a string constant */
    struct pc_code_location caller;
    char callee[48];
    char mapping[128]; /* that of the first miss */
    uint64_t max_length, miss_count, byte_count, pin_ticks;
};

/* The number of sources that a report lists. */
constexpr size_t PC_REPORTED_SOURCE_COUNT = 10;

/* Returns nullptr if memory is exhausted. free() destroys the result. */
struct pc_miss_profile *pc_create_miss_profile(void);

/* Discards all records. It does not allocate. */
void pc_clear_miss_profile(struct pc_miss_profile *profile) PC_REQUIRES(PC_PROCESS_LOCK);

/* Records that the region at `start` has been evicted, or else invalidated. */
void pc_profile_removal(struct pc_miss_profile *profile, uintptr_t start, bool is_evicted)
    PC_REQUIRES(PC_PROCESS_LOCK);

struct pc_miss_event {
    const void *address;
    size_t length;
    uintptr_t region_start;
    uint64_t pin_ticks;
    const char *reason; /* a string constant; nullptr selects it from the recorded removals */
};

void pc_profile_miss(struct pc_miss_profile *profile, struct pc_miss_event event)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/* Copies the sources with the most pin time, in descending order, and returns their number. */
size_t pc_get_top_miss_sources(const struct pc_miss_profile *profile,
                               struct pc_miss_source out[PC_REPORTED_SOURCE_COUNT])
    PC_REQUIRES(PC_PROCESS_LOCK);

#endif
