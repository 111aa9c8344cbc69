#include "rcache/miss_profile.h"

#include "rcache/index.h"
#include "rcache/lock.h"
#include "util/call_site.h"
#include "util/cancellation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The last source collects the misses of all those that do not fit. */
constexpr size_t MAX_SOURCES = 1024;
constexpr unsigned REMOVAL_HASH_BITS = 14;

struct source_key {
    const void *caller;
    const char *reason;
    int length_log2;
};

/* The process lock guards it. */
struct pc_miss_profile {
    size_t source_count;
    struct source_key keys[MAX_SOURCES];
    struct pc_miss_source sources[MAX_SOURCES];

    /*
     * The start addresses of removed regions, plus 1 if they were evicted. A collision overwrites
     * the older one, whose next miss then counts as a first use.
     */
    uintptr_t removals[1 << REMOVAL_HASH_BITS];
};

struct pc_miss_profile *pc_create_miss_profile(void)
{
    return calloc(1, sizeof(struct pc_miss_profile));
}

void pc_clear_miss_profile(struct pc_miss_profile *profile)
{
    profile->source_count = 0;
    memset(profile->removals, 0, sizeof(profile->removals));
}

static uintptr_t *get_removal_slot(struct pc_miss_profile *profile, uintptr_t start)
{
    return &profile
                ->removals[start / pc_page_size * PC_HASH_MULTIPLIER >> (64 - REMOVAL_HASH_BITS)];
}

void pc_profile_removal(struct pc_miss_profile *profile, uintptr_t start, bool is_evicted)
{
    *get_removal_slot(profile, start) = start + is_evicted;
}

static const char *get_removal_reason(struct pc_miss_profile *profile, uintptr_t start)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    uintptr_t removal = *get_removal_slot(profile, start);

    return removal == start + 1 ? "evicted" : removal == start ? "invalidated" : "first_use";
}

/* Returns nullptr if `key` has no source yet and the table has room for one. */
static struct pc_miss_source *find_source(struct pc_miss_profile *profile,
                                          const struct source_key *key) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (size_t i = 0; i < profile->source_count; i++)
        if (profile->keys[i].caller == key->caller &&
            profile->keys[i].length_log2 == key->length_log2 &&
            strcmp(profile->keys[i].reason, key->reason) == 0)
            return &profile->sources[i];
    return profile->source_count == MAX_SOURCES ? &profile->sources[MAX_SOURCES - 1] : nullptr;
}

static struct pc_miss_source *add_source(struct pc_miss_profile *profile,
                                         const struct source_key *key,
                                         const struct pc_miss_source *source)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    static const struct pc_miss_source overflow_source = {.reason = "various",
                                                          .caller.address = "other callers"};
    size_t index = profile->source_count++;

    profile->keys[index] = *key;
    profile->sources[index] = index < MAX_SOURCES - 1 ? *source : overflow_source;
    return &profile->sources[index];
}

/* The names are resolved now, since the code may be unloaded or unmapped before the report. */
static void describe_source(struct pc_call_site site, const struct pc_miss_event *event,
                            struct pc_miss_source *out) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_code_location callee;

    *out = (struct pc_miss_source){.reason = event->reason};
    pc_describe_code(site.caller, &out->caller);
    pc_describe_code(site.callee, &callee);
    snprintf(out->callee, sizeof(out->callee), "%.*s", (int)sizeof(out->callee) - 1,
             callee.function);
    pc_describe_mapping(event->address, out->mapping, sizeof(out->mapping));
}

void pc_profile_miss(struct pc_miss_profile *profile, struct pc_miss_event event)
{
    PC_DISABLE_CANCELLATION();
    struct pc_call_site site = pc_find_call_site();

    pc_lock_caches();
    if (!event.reason)
        event.reason = get_removal_reason(profile, event.region_start);

    struct source_key key = {site.caller, event.reason, 63 - __builtin_clzll(event.length)};
    struct pc_miss_source *source = find_source(profile, &key);

    if (!source) {
        struct pc_miss_source new_source;

        pc_unlock_caches();
        describe_source(site, &event, &new_source);
        pc_lock_caches();
        if (!(source = find_source(profile, &key)))
            source = add_source(profile, &key, &new_source);
    }
    source->max_length = MAX(source->max_length, event.length);
    source->miss_count++;
    source->byte_count += event.length;
    source->pin_ticks += event.pin_ticks;
    pc_unlock_caches();
}

/* An insertion sort, because qsort() may allocate. */
size_t pc_get_top_miss_sources(const struct pc_miss_profile *profile,
                               struct pc_miss_source out[PC_REPORTED_SOURCE_COUNT])
{
    size_t count = 0;

    for (size_t i = 0; i < profile->source_count; i++) {
        size_t index = count;

        count = MIN(count + 1, PC_REPORTED_SOURCE_COUNT);
        for (; index > 0 && out[index - 1].pin_ticks < profile->sources[i].pin_ticks; index--)
            if (index < count)
                out[index] = out[index - 1];
        if (index < count)
            out[index] = profile->sources[i];
    }
    return count;
}
