/* Runs the application's callbacks for what the transports have reported. */
#ifndef BTL_PROGRESS_H
#define BTL_PROGRESS_H

#include "btl/lock.h"

/* Frees the module's queued failures, completions and messages without running their callbacks. */
void pc_module_discard_events(struct pincache_btl_module *module) PC_REQUIRES(pc_module_lock);

#endif
