/* Include and exclude lists, such as "eth0, ib*". Commas, semicolons, blanks and quotes separate
 * the entries. */
#ifndef UTIL_FILTER_H
#define UTIL_FILTER_H

struct pc_filter_list {
    const char *name; /* for error texts, such as "PINCACHE_TCP_INCLUDE" */
    const char *text;
};

/* The object that the lists select or reject, such as a network interface or an RDMA port. */
struct pc_filter_subject {
    /* An entry is a case-insensitive fnmatch() pattern for these names. Unused ones are nullptr. */
    const char *names[3];

    /*
     * Optional: a second way for an entry to match, such as by subnet. Returns 1 for a match, 0 for
     * none, or pincache_fail()'s result for a malformed entry.
     */
    int (*match_entry)(const char *entry, const void *context);
    const void *context;
};

enum pc_filter_result : int { PC_FILTER_SELECTED, PC_FILTER_NOT_INCLUDED, PC_FILTER_EXCLUDED };

/*
 * Returns an enum pc_filter_result. An `include` list without entries includes every subject.
 * If any entry is malformed, returns match_entry()'s error and prefixes its text with the list's
 * name.
 */
[[nodiscard]] int pc_apply_filter(struct pc_filter_list include, struct pc_filter_list exclude,
                                  const struct pc_filter_subject *subject);

#endif
