/* The definition of one setting, and the conversion of its value from and to text. */
#ifndef UTIL_SETTING_VALUE_H
#define UTIL_SETTING_VALUE_H

#include <pincache/settings.h>

/* The comments give the C type of the config's member. */
enum pc_setting_type : uint8_t {
    PC_SETTING_BOOLEAN,  /* bool */
    PC_SETTING_COUNT,    /* size_t */
    PC_SETTING_BYTES,    /* size_t */
    PC_SETTING_DURATION, /* size_t, in milliseconds; text without a unit is in seconds */
    PC_SETTING_CHOICE,   /* int, an index into `choices` */
    PC_SETTING_TEXT,     /* char[PINCACHE_TEXT_MAX] */
    PC_SETTING_PATH      /* char[PINCACHE_TEXT_MAX]; a relative path is made absolute */
};

struct pc_setting {
    struct pincache_setting info; /* the public part */
    enum pc_setting_type type;
    size_t offset, size; /* of the member in the config struct */

    /* For the numeric types. If `max` is PINCACHE_UNLIMITED, "unlimited" is valid and `min` is 0.
     */
    size_t min, max;
    bool must_be_power_of_two;
    size_t (*get_auto_value)(void); /* computes the value of "auto"; optional */

    const char *const *choices; /* ends with nullptr */
};

/* Initializers for a struct pc_setting that describes `member` of `config_type`. */
#define PC_SETTING(config_type, scope, member, value_type, default_text, help)                     \
    .info = {#member, default_text, help, scope}, .type = (value_type),                            \
    .offset = offsetof(config_type, member), .size = sizeof(((config_type *)nullptr)->member)
#define PC_CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, nullptr})

/* As pincache_setting_parse(), but takes the address of the member and not of the config. */
[[nodiscard]] int pc_parse_setting_value(const struct pc_setting *setting, const char *text,
                                         void *member);

#endif
