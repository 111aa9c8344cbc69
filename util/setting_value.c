#include "util/setting_value.h"

#include "util/sized_struct.h"
#include "util/units.h"

#include <pincache/error.h>

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

static const char *const on_words[] = {"on", "yes",    "true",    "1",    "y",
                                       "t",  "enable", "enabled", nullptr};
static const char *const off_words[] = {"off", "no",      "false",    "0",    "n",
                                        "f",   "disable", "disabled", nullptr};
static const char *const unlimited_words[] = {"unlimited", "-1",       "inf",
                                              "infinite",  "infinity", nullptr};
static const char *const default_words[] = {"default", "auto", nullptr};

static const struct {
    const struct pc_unit *units;
    const char *description;
} numeric_types[] = {
    [PC_SETTING_COUNT] = {pc_count_units, "a whole number"},
    [PC_SETTING_BYTES] = {pc_byte_units, "a size in bytes or with a unit (K, M, G, T)"},
    [PC_SETTING_DURATION] = {pc_millisecond_units,
                             "a time in seconds or with a unit (ms, s, min, h)"},
};

static_assert(offsetof(struct pc_setting, info) == 0,
              "the public functions cast a struct pincache_setting to its struct pc_setting");

/* Returns the index of `word` in `words`, ignoring letter case, or -1. */
static int find_word(const char *const *words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], word) == 0)
            return i;
    return -1;
}

/*
 * Skips the blanks and the matching quotes around *text, which environment files and systemd units
 * can leave in a value. If `allows_comment` is set, also drops a '#' and what follows it, which
 * Open MPI leaves in a value from a parameter file. Advances *text and returns the remaining
 * length.
 */
static size_t trim_text(const char **text, bool allows_comment)
{
    const char *start = *text;
    const char *end = start + strcspn(start, allows_comment ? "#" : "");

    for (;; start++, end--) {
        while (start < end && isspace((unsigned char)*start))
            start++;
        while (start < end && isspace((unsigned char)end[-1]))
            end--;
        if (end - start < 2 || *start != end[-1] || !strchr("\"'", *start))
            break;
    }
    *text = start;
    return (size_t)(end - start);
}

static bool is_boolean_word(const char *word)
{
    return find_word(on_words, word) >= 0 || find_word(off_words, word) >= 0;
}

/* This and the following parsers return false, and leave *out unchanged, if `word` is invalid. */
static bool parse_boolean(const char *word, bool *out)
{
    if (!is_boolean_word(word))
        return false;
    *out = find_word(on_words, word) >= 0;
    return true;
}

static bool parse_number(const struct pc_setting *setting, const char *word, size_t *out)
{
    size_t value = PINCACHE_UNLIMITED;

    if (setting->get_auto_value && strcmp(word, "auto") == 0)
        value = setting->get_auto_value();
    else if (find_word(unlimited_words, word) < 0 &&
             !pc_parse_quantity(numeric_types[setting->type].units, word, &value))
        return false;
    if (value < setting->min || value > setting->max ||
        (setting->must_be_power_of_two && !powerof2(value)))
        return false;
    *out = value;
    return true;
}

static bool parse_choice(const struct pc_setting *setting, const char *word, int *out)
{
    int index = find_word(setting->choices, word);

    if (index >= 0)
        *out = index;
    return index >= 0;
}

/*
 * Joins `directory` and `name`. Doubles each '%' of `directory`, since a path setting is a pattern
 * in which '%' starts a substitution. Returns false if the result does not fit.
 */
static bool join_path(const char *directory, const char *name, char path[PINCACHE_TEXT_MAX])
{
    size_t length = 0;

    for (; *directory && length + 2 < PINCACHE_TEXT_MAX; directory++) {
        if (*directory == '%')
            path[length++] = '%';
        path[length++] = *directory;
    }
    return !*directory &&
           length + (size_t)snprintf(path + length, PINCACHE_TEXT_MAX - length, "/%s", name) <
               PINCACHE_TEXT_MAX;
}

/* Makes the path absolute, since the program may change its directory before the file is opened. */
static bool parse_path(const char *word, char *out)
{
    const char *home = strncmp(word, "~/", 2) == 0 ? secure_getenv("HOME") : nullptr;
    char path[PINCACHE_TEXT_MAX], working_directory[PINCACHE_TEXT_MAX];
    const char *directory =
        *word == '/' || home ? home : getcwd(working_directory, sizeof(working_directory));

    /* A user who writes "on" or "-" does not mean a file of that name. */
    if (is_boolean_word(word) || strcmp(word, "-") == 0)
        return false;
    snprintf(out, PINCACHE_TEXT_MAX, "%s",
             directory && join_path(directory, home ? word + 2 : word, path) ? path : word);
    return true;
}

/*
 * Follows Open MPI's convention for -1: it means "unlimited" if the setting allows that, and
 * otherwise the default. For a duration it is ambiguous, and so invalid.
 */
static bool selects_default(const struct pc_setting *setting, const char *word)
{
    if (strcmp(word, "-1") == 0)
        return setting->max != PINCACHE_UNLIMITED && setting->type != PC_SETTING_DURATION;
    return find_word(default_words, word) >= 0;
}

static bool parse_word(const struct pc_setting *setting, const char *word, void *member)
{
    const char *resolved_word = selects_default(setting, word) ? setting->info.default_text : word;

    switch (setting->type) {
    case PC_SETTING_TEXT:
        snprintf(member, setting->size, "%s", word);
        return true;
    case PC_SETTING_PATH:
        return parse_path(word, member);
    case PC_SETTING_CHOICE: /* "auto" may be one of the choices without being the default */
        return parse_choice(setting, word, member) || parse_choice(setting, resolved_word, member);
    case PC_SETTING_BOOLEAN:
        return parse_boolean(resolved_word, member);
    default:
        return parse_number(setting, resolved_word, member);
    }
}

int pc_parse_setting_value(const struct pc_setting *setting, const char *text, void *member)
{
    char word[PINCACHE_TEXT_MAX], allowed_values[256];
    size_t length = text ? trim_text(&text, setting->type != PC_SETTING_PATH) : 0;

    if (length >= sizeof(word))
        return pincache_fail(-E2BIG, "\"%.40s...\" has %zu characters; the maximum is %zu", text,
                             length, sizeof(word) - 1);
    if (!length)
        return 0;
    *(char *)mempcpy(word, text, length) = '\0';
    if (parse_word(setting, word, member))
        return 0;
    pincache_setting_allowed(&setting->info, allowed_values, sizeof(allowed_values));
    return pincache_fail(-EINVAL, "\"%.200s\" is not valid; expected %s", word, allowed_values);
}

/* A config that was compiled against an older header ends before the newer members. */
[[nodiscard]] static int check_member_exists(const struct pc_setting *setting, const void *config)
{
    if (!setting || !config)
        return pincache_fail(-EINVAL, "%s is NULL", setting ? "config" : "setting");
    if (setting->offset + setting->size > pc_get_struct_size(config))
        return pincache_fail(-EINVAL,
                             "config->size (%zu) is too small for the member %s; initialize the "
                             "config with its init function",
                             pc_get_struct_size(config), setting->info.name);
    return 0;
}

int pincache_setting_parse(const struct pincache_setting *setting, void *config, const char *text)
{
    const struct pc_setting *definition = (const struct pc_setting *)setting;
    int ret = check_member_exists(definition, config);

    return ret < 0 ? ret
                   : pc_parse_setting_value(definition, text, (char *)config + definition->offset);
}

/* As snprintf(), but returns 0, or -ENOSPC if the output was truncated. */
[[nodiscard, gnu::format(printf, 3, 4)]] static int format_text(char *text, size_t size,
                                                                const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(text, size, format, arguments);
    va_end(arguments);
    if ((size_t)length >= size)
        return pincache_fail(-ENOSPC, "size (%zu) is less than the %d bytes that the text needs",
                             size, length + 1);
    return 0;
}

static const char *format_value(const struct pc_setting *setting, const void *member,
                                char buffer[PC_QUANTITY_TEXT_SIZE])
{
    switch (setting->type) {
    case PC_SETTING_BOOLEAN:
        return *(const bool *)member ? on_words[0] : off_words[0];
    case PC_SETTING_TEXT:
    case PC_SETTING_PATH:
        return member;
    case PC_SETTING_CHOICE:
        for (int i = 0; setting->choices[i]; i++)
            if (i == *(const int *)member)
                return setting->choices[i];
        return "invalid";
    default:
        if (*(const size_t *)member == PINCACHE_UNLIMITED)
            return unlimited_words[0];
        return pc_format_quantity(numeric_types[setting->type].units, *(const size_t *)member,
                                  buffer);
    }
}

int pincache_setting_format(const struct pincache_setting *setting, const void *config, char *text,
                            size_t size)
{
    const struct pc_setting *definition = (const struct pc_setting *)setting;
    char buffer[PC_QUANTITY_TEXT_SIZE];
    int ret = check_member_exists(definition, config);

    if (ret < 0)
        return ret;
    /* The precision bounds the read of a text member that the caller left unterminated. */
    return format_text(text, size, "%.*s", PINCACHE_TEXT_MAX - 1,
                       format_value(definition, (const char *)config + definition->offset, buffer));
}

[[nodiscard]] static int describe_choices(const char *const *choices, char *text, size_t size)
{
    int ret = format_text(text, size, "%s", choices[0]);

    for (int i = 1; ret == 0 && choices[i]; i++)
        ret = format_text(text + strlen(text), size - strlen(text), "%s%s",
                          choices[i + 1] ? ", " : " or ", choices[i]);
    return ret;
}

[[nodiscard]] static int describe_number(const struct pc_setting *setting, char *text, size_t size)
{
    char min[PC_QUANTITY_TEXT_SIZE], max[PC_QUANTITY_TEXT_SIZE];
    char range[3 * PC_QUANTITY_TEXT_SIZE] = "";

    pc_format_quantity(numeric_types[setting->type].units, setting->min, min);
    pc_format_quantity(numeric_types[setting->type].units, setting->max, max);
    assert(setting->max != PINCACHE_UNLIMITED || !setting->min);
    if (setting->max != PINCACHE_UNLIMITED)
        snprintf(range, sizeof(range), " from %s to %s", min, max);
    return format_text(text, size, "%s%s%s%s%s", numeric_types[setting->type].description, range,
                       setting->must_be_power_of_two ? " that is a power of two" : "",
                       setting->max == PINCACHE_UNLIMITED ? ", or unlimited" : "",
                       setting->get_auto_value ? ", or auto" : "");
}

int pincache_setting_allowed(const struct pincache_setting *setting, char *text, size_t size)
{
    const struct pc_setting *definition = (const struct pc_setting *)setting;

    if (!definition)
        return pincache_fail(-EINVAL, "setting is NULL");
    switch (definition->type) {
    case PC_SETTING_BOOLEAN:
        return format_text(text, size, "on or off (also yes or no, true or false, 1 or 0)");
    case PC_SETTING_TEXT:
        return format_text(text, size, "text of up to %zu characters", definition->size - 1);
    case PC_SETTING_PATH:
        return format_text(text, size, "a file name");
    case PC_SETTING_CHOICE:
        return describe_choices(definition->choices, text, size);
    default:
        return describe_number(definition, text, size);
    }
}
