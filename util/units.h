/* Parses and formats numbers with units, such as "1.5G" or "500ms". */
#ifndef UTIL_UNITS_H
#define UTIL_UNITS_H

#include <stddef.h>
#include <stdint.h>

/*
 * A unit list ends with a factor of 0. Formatting uses the first spelling of the first unit whose
 * factor divides the value, so the order of a list selects the preferred unit.
 */
struct pc_unit {
    uint64_t factor;
    const char *spellings[7];
};

extern const struct pc_unit pc_count_units[];
extern const struct pc_unit pc_byte_units[];
extern const struct pc_unit pc_millisecond_units[];

static constexpr size_t PC_QUANTITY_TEXT_SIZE = 32;

/* `text` has no surrounding blanks. Returns false if it is malformed, ambiguous or overflows. */
[[nodiscard]] bool pc_parse_quantity(const struct pc_unit *units, const char *text, size_t *out);

/* Writes `value` without rounding, and returns `text`. */
const char *pc_format_quantity(const struct pc_unit *units, size_t value,
                               char text[PC_QUANTITY_TEXT_SIZE]);

#endif
