/*
 * The thread that validates all claims on device memory periodically. A registration keeps freed
 * memory allocated, so it must end even if no acquire uses its address again.
 */
#ifndef MONITOR_CUDA_POLLER_H
#define MONITOR_CUDA_POLLER_H

#include "monitor/cuda/segments.h"

/* Starts the thread if necessary. Returns 0 or a negative errno. */
[[nodiscard]] int pc_cuda_poller_add_claim(struct pc_cuda_claim *claim)
    PC_EXCLUDES(PC_PROCESS_LOCK);

void pc_cuda_poller_remove_claim(struct pc_cuda_claim *claim) PC_EXCLUDES(PC_PROCESS_LOCK);

/* No claim may be added meanwhile. */
void pc_cuda_poller_stop(void) PC_EXCLUDES(PC_PROCESS_LOCK);

void pc_cuda_poller_reset_after_fork(void);

#endif
