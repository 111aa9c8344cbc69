/* strtod() is not used, because it follows the program's locale and rounds large integers. */
#include "util/units.h"

#include <ctype.h>
#include <errno.h>
#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const struct pc_unit pc_count_units[] = {
    {1, {""}},
    {1ULL << 10, {"K"}},
    {1ULL << 20, {"M"}},
    {},
};

/* Every spelling is a power of 1024, as in Open MPI and UCX. */
const struct pc_unit pc_byte_units[] = {
    {1ULL << 40, {"TiB", "T", "TB", "Ti"}}, {1ULL << 30, {"GiB", "G", "GB", "Gi"}},
    {1ULL << 20, {"MiB", "M", "MB", "Mi"}}, {1ULL << 10, {"KiB", "K", "KB", "Ki"}},
    {1, {"", "B", "byte", "bytes"}},        {},
};

const struct pc_unit pc_millisecond_units[] = {
    {3600000, {"h", "hour", "hours"}},
    {60000, {"min", "m", "minute", "minutes"}},
    {1000, {"s", "", "sec", "secs", "second", "seconds"}},
    {1, {"ms", "msec"}},
    {},
};

/* Returns 0 if no unit is spelt `word`. */
static uint64_t find_unit_factor(const struct pc_unit *units, const char *word)
{
    for (; units->factor; units++)
        for (const char *const *spelling = units->spellings; *spelling; spelling++)
            if (strcasecmp(word, *spelling) == 0)
                return units->factor;
    return 0;
}

bool pc_parse_quantity(const struct pc_unit *units, const char *text, size_t *out)
{
    const char *fraction = "";
    size_t digit_count = 0;
    uint64_t integer_part = 0, fraction_part = 0;

    if (*text == '+')
        text++;
    if (isdigit((unsigned char)*text)) {
        char *end;

        errno = 0;
        integer_part = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
        if (errno)
            return false;
        text = end;
    } else if (*text != '.') {
        return false;
    }
    if (*text == '.') {
        fraction = text + 1;
        digit_count = strspn(fraction, "0123456789");
        if (!digit_count)
            return false;
        text = fraction + digit_count;
    }

    uint64_t factor = find_unit_factor(units, text + strspn(text, " \t"));

    /* A fraction of the base unit is ambiguous: in some countries "1.000" means a thousand. */
    if (!factor || (digit_count && factor == 1))
        return false;
    while (digit_count--)
        fraction_part = (fraction_part + (uint64_t)(fraction[digit_count] - '0') * factor) / 10;
    return !ckd_mul(&integer_part, integer_part, factor) &&
           !ckd_add(out, integer_part, fraction_part);
}

const char *pc_format_quantity(const struct pc_unit *units, size_t value,
                               char text[PC_QUANTITY_TEXT_SIZE])
{
    while (units->factor > 1 && (!value || value % units->factor))
        units++;
    snprintf(text, PC_QUANTITY_TEXT_SIZE, "%zu%s", (size_t)(value / units->factor),
             units->spellings[0]);
    return text;
}
