/* Handles the device's asynchronous events on the progress thread. */
#ifndef BTL_VERBS_EVENTS_H
#define BTL_VERBS_EVENTS_H

#include "btl/verbs/module.h"

/* Starts the module's `event_watcher`. */
void pc_verbs_watch_events(struct pc_verbs_module *module);

#endif
