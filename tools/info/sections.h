/* The sections of the report. Each show_ function prints one or more of them. */
#ifndef TOOLS_INFO_SECTIONS_H
#define TOOLS_INFO_SECTIONS_H

#include "tools/info/output.h"

#include <pincache/btl.h>

/* The settings that an MPI job would have if it were started from this environment. */
struct configs {
    struct pincache_config cache;
    struct pincache_btl_config btl;
};

void load_settings(struct configs *configs);
void show_settings(struct configs *configs);

void show_transports(const struct pincache_btl_config *config);
void show_monitors(const struct pincache_config *config);
void show_locked_memory(void);
void show_gpus(void);
void show_openmpi(void);
void show_checks(const struct configs *configs);

#endif
