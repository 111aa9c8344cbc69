#include "util/filter.h"

#include <pincache/error.h>
#include <pincache/settings.h>

#include <fnmatch.h>
#include <stdcountof.h>
#include <stdio.h>
#include <string.h>

static constexpr char SEPARATORS[] = ",; \t\r\n\"'";

/* Returns 1 if an entry of `list` matches `subject`, 0 if none does, or a negative errno. */
static int match_list(struct pc_filter_list list, const struct pc_filter_subject *subject)
{
    char entries[PINCACHE_TEXT_MAX], *rest;
    bool has_match = false;

    snprintf(entries, sizeof(entries), "%.*s", PINCACHE_TEXT_MAX - 1, list.text);
    for (char *entry = strtok_r(entries, SEPARATORS, &rest); entry;
         entry = strtok_r(nullptr, SEPARATORS, &rest)) {
        int ret = subject->match_entry ? subject->match_entry(entry, subject->context) : 0;

        if (ret < 0)
            return pincache_fail(ret, "%s: %s", list.name, pincache_last_error());
        has_match |= ret > 0;
        for (size_t i = 0; i < countof(subject->names); i++)
            has_match |= subject->names[i] && fnmatch(entry, subject->names[i], FNM_CASEFOLD) == 0;
    }
    return has_match;
}

int pc_apply_filter(struct pc_filter_list include, struct pc_filter_list exclude,
                    const struct pc_filter_subject *subject)
{
    int included = match_list(include, subject);
    int excluded = included < 0 ? included : match_list(exclude, subject);

    if (excluded < 0)
        return excluded;
    if (!included && include.text[strspn(include.text, SEPARATORS)])
        return PC_FILTER_NOT_INCLUDED;
    return excluded ? PC_FILTER_EXCLUDED : PC_FILTER_SELECTED;
}
