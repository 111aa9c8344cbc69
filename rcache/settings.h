/* The cache's settings. */
#ifndef RCACHE_SETTINGS_H
#define RCACHE_SETTINGS_H

#include <pincache/settings.h>

/*
 * Copies and validates the caller's config. `source` may be nullptr or come from another version of
 * the header; the members that it lacks are loaded from the environment and the defaults. On
 * success, out->page_size is a power of two and at least the system's page size.
 */
[[nodiscard]] int pc_config_resolve(const struct pincache_config *source,
                                    struct pincache_config *out);

/* Returns the value of max_bytes=auto. */
size_t pc_get_automatic_max_bytes(void);

#endif
