/* The part of claim_query.c that monitor.c calls. monitor.h declares the rest. */
#ifndef MONITOR_CLAIM_QUERY_H
#define MONITOR_CLAIM_QUERY_H

#include "monitor/types.h"
#include "util/process.h"

/* Destroys all claims and stops their backends. The caller holds the startup mutex. */
void pc_claims_stop_backends(void) PC_EXCLUDES(PC_PROCESS_LOCK);

void pc_claims_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
