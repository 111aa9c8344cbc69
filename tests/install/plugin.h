#ifndef TESTS_INSTALL_PLUGIN_H
#define TESTS_INSTALL_PLUGIN_H

#include <stddef.h>

/* The one symbol that plugin_host.c looks up in plugin.c. */
extern const struct plugin_ops {
    int (*open_cache)(void);
    int (*close_cache)(void);
    /* Acquires and releases the range. Returns the number of its pin, or a negative errno. */
    long (*get_key)(void *address, size_t length);
    unsigned (*get_monitors)(void);
} plugin_ops;

#endif
