/* Derives from a cache's counters the change that would save the most time. */
#ifndef RCACHE_ADVICE_H
#define RCACHE_ADVICE_H

#include <pincache/settings.h>
#include <pincache/stats.h>

/* The strings are constants. */
struct pc_advice {
    const char *text;    /* the cause and the remedy; nullptr if there is no advice */
    const char *setting; /* the setting, variable or limit to change; optional */
    const char *value;   /* for `setting`; nullptr means a higher one */
    uint64_t saved_ns;   /* an estimate */
};

/* Returns whether the environment has the advised glibc settings. Only for a program's thread. */
bool pc_is_malloc_tuned(void);

/* Gives advice only if it can be followed, and would save a measurable part of the elapsed time. */
struct pc_advice pc_get_advice(const struct pincache_config *config,
                               const struct pincache_stats *stats, bool is_malloc_tuned);

#endif
