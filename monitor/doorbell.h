/*
 * A *doorbell* is a shared page that the file backend watches with inotify. Ringing it needs no
 * descriptor, and a forked child inherits it. The hooks ring it at each MADV_REMOVE, and so tell
 * this process and its ancestors that shared anonymous memory may have lost pages.
 */
#ifndef MONITOR_DOORBELL_H
#define MONITOR_DOORBELL_H

#include <stdint.h>

/* Records this process's doorbell. Returns false if too many ancestors have one. */
[[nodiscard]] bool pc_doorbell_add(uintptr_t page);

/* Forgets the doorbell that was added last, and unmaps it. */
void pc_doorbell_remove(void);

/* Raises IN_MODIFY for the doorbell at `page`. */
void pc_doorbell_ring(uintptr_t page);

/* Rings the doorbells of this process and its ancestors. Safe in any context. */
void pc_doorbell_ring_all(void);

#endif
