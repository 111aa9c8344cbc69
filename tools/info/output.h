/* Prints the report, which consists of sections of entries, as text or as JSON. */
#ifndef TOOLS_INFO_OUTPUT_H
#define TOOLS_INFO_OUTPUT_H

#include <stdint.h>

enum entry_status : uint8_t {
    STATUS_NONE, /* the entry is only informational */
    STATUS_OK,
    STATUS_UNUSED,
    STATUS_WARNING,
    STATUS_FAULT /* makes --check fail */
};

struct report_entry {
    enum entry_status status;
    const char *name;
    const char *value;
    const char *origin; /* where the value was set; optional */
    const char *remedy; /* optional; may have several lines */
};

static inline struct report_entry make_entry(enum entry_status status, const char *name,
                                             const char *value)
{
    return (struct report_entry){.status = status, .name = name, .value = value};
}

static inline struct report_entry add_remedy(struct report_entry entry, const char *remedy)
{
    entry.remedy = remedy;
    return entry;
}

void begin_report(bool is_json);

/* Ends the previous section. JSON uses `key`, and text uses `title`. */
void begin_section(const char *key, const char *title);

void print_entry(struct report_entry entry);

/* Returns the number of entries that had STATUS_FAULT. */
int end_report(void);

/* As asprintf(), but the result is freed by the next print_entry(). */
[[gnu::format(printf, 1, 2)]] char *format_text(const char *format, ...);

#endif
