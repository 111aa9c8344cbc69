#include "util/spelling.h"

#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/param.h>
#include <unistd.h>

/* Converts an ASCII letter. toupper() follows the locale, and in Turkish does not map i to I. */
static char convert_to_upper(char letter)
{
    return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
}

const char *pc_format_variable_name(const char *setting_name, char variable[PC_NAME_SIZE])
{
    snprintf(variable, PC_NAME_SIZE, "%s%s", PC_VARIABLE_PREFIX, setting_name);
    for (char *letter = variable; *letter; letter++)
        *letter = convert_to_upper(*letter);
    return variable;
}

bool pc_has_prefix(const char *text, const char *prefix)
{
    while (*prefix && convert_to_upper(*text++) == convert_to_upper(*prefix))
        prefix++;
    return !*prefix;
}

bool pc_find_next_variable(struct pc_variable_iterator *iterator)
{
    /* With AT_SECURE, a variable could make a privileged program write to any file. */
    while (environ && !getauxval(AT_SECURE) && environ[iterator->next_index]) {
        const char *entry = environ[iterator->next_index++];
        const char *equals = strchr(entry, '=');

        if (equals && pc_has_prefix(entry, iterator->prefix)) {
            snprintf(iterator->name, PC_NAME_SIZE, "%.*s", (int)(equals - entry), entry);
            iterator->value = equals + 1;
            return true;
        }
    }
    return false;
}

/* Computes the Levenshtein distance, keeping one row of the matrix. */
static size_t get_edit_distance(const char *from, const char *to)
{
    size_t length = strnlen(to, PC_NAME_SIZE - 1);
    size_t row[PC_NAME_SIZE];

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *from; from++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= length; j++) {
            size_t substitution_cost =
                diagonal + (convert_to_upper(*from) != convert_to_upper(to[j - 1]));

            diagonal = row[j];
            row[j] = MIN(substitution_cost, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const char *pc_suggest_name(const char *name, const char *(*get_candidate)(size_t index))
{
    /* Allows one edit, and one more for every three characters. */
    size_t distance_limit = 2 + strlen(name) / 3;
    const char *candidate, *closest = nullptr;

    for (size_t i = 0; (candidate = get_candidate(i)); i++) {
        size_t distance = get_edit_distance(name, candidate);

        if (distance < distance_limit) {
            distance_limit = distance;
            closest = candidate;
        }
    }
    return closest;
}
