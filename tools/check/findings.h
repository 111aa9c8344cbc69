/* Turns the ranks' results into faults and warnings, each with a cause and a remedy. */
#ifndef TOOLS_CHECK_FINDINGS_H
#define TOOLS_CHECK_FINDINGS_H

#include "tools/check/outliers.h"

struct finding_kind {
    const char *key;
    bool is_fault; /* otherwise it is a warning */
    const char *remedy;
};

struct finding {
    const struct finding_kind *kind;
    const struct member *member; /* the rank that it concerns; nullptr for the whole job */
    const char *cause;
};

struct report {
    const struct result *results;
    int rank_count;
    const struct rated_pair *pairs;
    int pair_count;
};

/* Calls `visit` for each finding. Those of one kind are consecutive, and faults come first. */
void visit_findings(const struct report *report,
                    void (*visit)(const struct finding *, void *context), void *context);

int count_faults(const struct report *report);

#endif
