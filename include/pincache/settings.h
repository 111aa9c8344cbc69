/*
 * Settings: the structs that hold them, and the table that describes them.
 *
 * Each field of a config struct holds the setting of the same name. pincache-settings(7) describes
 * the settings.
 */
#ifndef PINCACHE_SETTINGS_H
#define PINCACHE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The value of max_entries or max_bytes that disables the limit. */
#define PINCACHE_UNLIMITED SIZE_MAX

/* The size of a text setting, including its terminator. Any formatted value fits in this size. */
#define PINCACHE_TEXT_MAX 2048

/* One report of a cache's statistics, while it is being written. */
struct pincache_record;

/* The settings of one cache. Later versions only append fields. */
struct pincache_config {
    size_t size; /* sizeof this struct in the caller's version of the header */
    size_t max_entries;
    size_t max_bytes;
    size_t page_size;
    bool leave_pinned;
    bool use_evict_w_unreg;
    bool use_kernel_cache;
    bool use_hooks;
    bool print_stats;
    char label[64]; /* key=value words for the statistics line, such as "transport=tcp" */
    char stats_file[PINCACHE_TEXT_MAX];
    /* Set if the caller also works without pinning. Failed pins then get no advice. */
    bool pinning_is_optional;
    /* If not empty, the statistics' note for a cache that has had no hit and no miss. */
    char unused_advice[192];
    /* Starts the monitors and threads in pincache_open(), instead of at the first miss. */
    bool starts_at_open;
    size_t stats_interval; /* in milliseconds */
    bool miss_profile;
    /*
     * Optional. Called with `record_context` before each report of the statistics, possibly on a
     * thread of the library. It may add values to `record`, or return false to omit the report.
     */
    bool (*extend_record)(void *context, struct pincache_record *record);
    void *record_context;
};

enum { PINCACHE_TRANSPORT_AUTO, PINCACHE_TRANSPORT_VERBS, PINCACHE_TRANSPORT_TCP };
enum { PINCACHE_CONNECT_AUTO, PINCACHE_CONNECT_RDMACM, PINCACHE_CONNECT_UD };
enum {
    PINCACHE_FALLBACK_AUTO,
    PINCACHE_FALLBACK_ALLOW,
    PINCACHE_FALLBACK_WARN,
    PINCACHE_FALLBACK_ABORT
};

/* The settings of the BTL and its transports. Later versions only append fields. */
struct pincache_btl_config {
    size_t size;    /* sizeof this struct in the caller's version of the header */
    int transport;  /* a PINCACHE_TRANSPORT_ value */
    size_t timeout; /* in milliseconds */
    char tcp_include[PINCACHE_TEXT_MAX];
    char tcp_exclude[PINCACHE_TEXT_MAX];
    char verbs_include[PINCACHE_TEXT_MAX];
    char verbs_exclude[PINCACHE_TEXT_MAX];
    int verbs_connect; /* a PINCACHE_CONNECT_ value */
    bool verbs_shared_queue;
    size_t verbs_service_level;
    size_t verbs_traffic_class;
    bool tcp_pin;
    size_t tcp_port_min;
    size_t tcp_port_range;
    size_t verbs_partition_key;
    int fallback; /* a PINCACHE_FALLBACK_ value */
    bool enable;  /* only the Open MPI components read it */
    size_t verbs_rails;
};

/*
 * Initializes a cache's config from the environment and the defaults.
 *
 * A setting whose variable has an invalid value keeps its default. A PINCACHE_ variable that names
 * no setting is ignored. Both cause a warning on standard error, once per process. The call is
 * thread-safe while no thread changes the environment.
 *
 * The sized form is for callers in other languages. It writes `size` bytes. If that is more than
 * this library's struct has, the extra bytes are set to zero.
 *
 * -E2BIG: the value of a variable is longer than PINCACHE_TEXT_MAX - 1 characters.
 * -EINVAL: `config` is NULL, or `size` is less than sizeof(size_t) or more than 65536.
 */
int pincache_config_init_sized(struct pincache_config *config, size_t size);

static inline int pincache_config_init(struct pincache_config *config)
{
    return pincache_config_init_sized(config, sizeof(*config));
}

/*
 * Initializes a BTL's config from the environment and the defaults.
 *
 * The warnings, the errors and the sized form are the same as for pincache_config_init().
 */
int pincache_btl_config_init_sized(struct pincache_btl_config *config, size_t size);

static inline int pincache_btl_config_init(struct pincache_btl_config *config)
{
    return pincache_btl_config_init_sized(config, sizeof(*config));
}

/* Identifies the config struct that holds a setting. */
enum pincache_scope {
    PINCACHE_SCOPE_CACHE, /* struct pincache_config */
    PINCACHE_SCOPE_BTL    /* struct pincache_btl_config */
};

/* Describes one setting. The library owns it, and it stays valid until the process exits. */
struct pincache_setting {
    const char *name;         /* "max_entries"; its variable is PINCACHE_MAX_ENTRIES */
    const char *default_text; /* the default, as pincache_setting_parse() reads it */
    const char *help;
    enum pincache_scope scope;
};

/* Returns the setting at `index`, or NULL if `index` is past the last setting. Thread-safe. */
const struct pincache_setting *pincache_setting_at(size_t index);

/*
 * Returns the setting called `name`, or NULL if there is none.
 *
 * `name` may be in any letter case, with or without the prefix "PINCACHE_". After a failure,
 * pincache_last_error() suggests a setting with a similar name, if there is one. Thread-safe.
 */
const struct pincache_setting *pincache_setting_find(const char *name);

/*
 * Sets one field of a config from text, such as "512M" or "off".
 *
 * `config` is an initialized struct of the type that setting->scope identifies. If `text` is NULL
 * or blank, the call succeeds and changes nothing. It is thread-safe on different configs.
 *
 * After a failure the config is unchanged, and pincache_last_error() quotes `text` and describes
 * the valid values. It does not name the setting, so that the caller can add the name that the user
 * wrote, such as that of an MCA parameter.
 *
 * -EINVAL: `text` is not a valid value, or `config` is too small to have the field.
 * -E2BIG: `text` is longer than PINCACHE_TEXT_MAX - 1 characters.
 */
int pincache_setting_parse(const struct pincache_setting *setting, void *config, const char *text);

/*
 * Formats one field of a config as text that pincache_setting_parse() accepts.
 *
 * A `size` of PINCACHE_TEXT_MAX is always enough. Thread-safe.
 *
 * -ENOSPC: the text and its terminator need more than `size` bytes.
 * -EINVAL: `config` is too small to have the field.
 */
int pincache_setting_format(const struct pincache_setting *setting, const void *config, char *text,
                            size_t size);

/*
 * Writes a description of a setting's valid values, such as "auto, verbs or tcp".
 *
 * A `size` of PINCACHE_TEXT_MAX is always enough. Thread-safe.
 *
 * -ENOSPC: the text and its terminator need more than `size` bytes.
 */
int pincache_setting_allowed(const struct pincache_setting *setting, char *text, size_t size);

/*
 * Returns the value of a setting's environment variable, or NULL if it is unset or blank.
 *
 * The result points into the environment, and is not validated. In a set-user-ID program it is
 * always NULL. Thread-safe while no thread changes the environment.
 */
const char *pincache_setting_getenv(const struct pincache_setting *setting);

/*
 * For a config's `extend_record`: add a value to the statistics line and to the JSON.
 *
 * -EINVAL: `key` is not 1 to 31 lower-case letters or underscores.
 * -EEXIST: the record has that key already.
 * -ENOSPC: the record has 32 such values.
 */
int pincache_record_add_number(struct pincache_record *record, const char *key, uint64_t value);
int pincache_record_add_text(struct pincache_record *record, const char *key, const char *text);

/* Adds the non-default settings of `config`, which must stay valid until the cache is closed. */
void pincache_record_add_settings(struct pincache_record *record, enum pincache_scope scope,
                                  const void *config);

/* Sets a sentence that explains the statistics. */
void pincache_record_set_note(struct pincache_record *record, const char *text);

#ifdef __cplusplus
}
#endif

#endif
