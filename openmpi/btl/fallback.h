/*
 * Applies PINCACHE_FALLBACK to the peers on other hosts that verbs does not reach.
 *
 * A process on which verbs has not started publishes the cause in its modex entry. If its host
 * warns about that cause, the other hosts do not, so one faulty host causes one line of output.
 */
#ifndef OPENMPI_BTL_FALLBACK_H
#define OPENMPI_BTL_FALLBACK_H

#include "openmpi/ompi_compat.h"

#include <pincache/settings.h>

/* Why a process does not use verbs. Its modex entry has these bytes up to the terminator. */
struct pc_mca_verbs_status {
    char is_reported; /* 1 if the process warns or aborts when it contacts another host */
    char cause[600];  /* empty if verbs has started, or was not asked to */
};

/* Resets the state, and takes the policy from `config`. */
void pc_mca_init_fallback(const struct pincache_btl_config *config);

/* The library's `verbs_failure` callback. Only the first call has an effect. */
void pc_mca_record_verbs_failure(void *context, int error, const char *text);

/* Returns this process's status, which is constant once the BTL is initialized. */
const struct pc_mca_verbs_status *pc_mca_get_verbs_status(void);

/* Returns whether the policy covers `proc`: it is on another host, and tcp was not requested. */
bool pc_mca_should_use_verbs(const opal_proc_t *proc);

/*
 * Counts, reports or aborts for a `proc` that verbs does not reach. `peer_status` is nullptr if it
 * has no modex entry. `pairing_error` says why the ports do not pair, if both sides have verbs.
 */
void pc_mca_handle_fallback(const opal_proc_t *proc, const struct pc_mca_verbs_status *peer_status,
                            const char *pairing_error);

/* Returns the number of calls of pc_mca_handle_fallback(). */
size_t pc_mca_get_fallback_count(void);

#endif
