/*
 * The registry of settings, and the loading of a config from the defaults and the environment.
 *
 * Each layer that has settings defines a table of them, and registers it from a constructor. The
 * environment, the MCA parameters, pincache-info and the manual all read the registered tables.
 */
#ifndef UTIL_SETTINGS_H
#define UTIL_SETTINGS_H

#include "util/setting_value.h"

/*
 * The priority of those constructors. In a static link, the application's constructors would
 * otherwise run first, and get a config with every member zero.
 */
#define PC_SETTINGS_PRIORITY 101

/* Registers the `count` settings of a scope. Only a constructor of libpincache may call it. */
void pc_register_settings(const struct pc_setting *settings, size_t count);

/*
 * Sets each member of `config` to its value in the environment, or else to its default. Skips the
 * members that lie within the first `initialized_size` bytes, and those beyond config->size.
 * Returns -E2BIG if a variable is too long for its member.
 */
[[nodiscard]] int pc_load_settings(enum pincache_scope scope, void *config,
                                   size_t initialized_size);

/* Returns whether `setting` has its default value in `config`, or lies beyond config->size. */
bool pc_has_default_value(const struct pincache_setting *setting, const void *config);

/* Zeroes the `size` bytes of `config`, sets config->size and loads every setting that fits. */
[[nodiscard]] int pc_init_config(enum pincache_scope scope, void *config, size_t size);

#endif
