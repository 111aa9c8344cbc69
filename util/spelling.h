/* Finds misspelt names in the environment, and the names that the user probably meant. */
#ifndef UTIL_SPELLING_H
#define UTIL_SPELLING_H

#include <stddef.h>

/* The size of a buffer for a name, with its terminator. Longer names are truncated. */
static constexpr size_t PC_NAME_SIZE = 128;

static constexpr char PC_VARIABLE_PREFIX[] = "PINCACHE_";

/* An iterator over the environment. Set `prefix`, and leave the other members zero. */
struct pc_variable_iterator {
    const char *prefix;
    size_t next_index;
    char name[PC_NAME_SIZE]; /* the current variable's, with the prefix */
    const char *value;       /* points into the environment */
};

/*
 * Advances to the next variable whose name starts with iterator->prefix, in any letter case.
 * Returns false at the end. A set-user-ID program has no variables, as with secure_getenv().
 */
[[nodiscard]] bool pc_find_next_variable(struct pc_variable_iterator *iterator);

/*
 * Returns the candidate with the smallest edit distance from `name`, ignoring letter case, or
 * nullptr if none is close enough to be a misspelling. `get_candidate` returns nullptr after the
 * last index.
 */
const char *pc_suggest_name(const char *name, const char *(*get_candidate)(size_t index));

/* Writes and returns a setting's variable name: "PINCACHE_MAX_BYTES" for "max_bytes". */
const char *pc_format_variable_name(const char *setting_name, char variable[PC_NAME_SIZE]);

/* Returns whether `text` starts with `prefix`, ignoring the case of ASCII letters. */
bool pc_has_prefix(const char *text, const char *prefix);

#endif
