#include "openmpi/btl/fallback.h"

#include "openmpi/btl/errors.h"
#include "openmpi/btl/module.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Only initialization writes these. */
static int policy; /* a PINCACHE_FALLBACK_ value */
static bool is_tcp_requested;
static struct pc_mca_verbs_status own_status;

static atomic_size_t fallback_count;
static atomic_flag has_tried_to_warn = ATOMIC_FLAG_INIT;

void pc_mca_init_fallback(const struct pincache_btl_config *config)
{
    is_tcp_requested = config->transport == PINCACHE_TRANSPORT_TCP;
    policy = config->enable && !is_tcp_requested ? config->fallback : PINCACHE_FALLBACK_ALLOW;
    own_status = (struct pc_mca_verbs_status){};
    atomic_store_explicit(&fallback_count, 0, memory_order_relaxed);
}

void pc_mca_record_verbs_failure(void *, int error, const char *text)
{
    if (*own_status.cause)
        return;
    if (policy == PINCACHE_FALLBACK_AUTO && error == -ENODEV)
        policy = PINCACHE_FALLBACK_ALLOW;
    own_status.is_reported = (char)(policy != PINCACHE_FALLBACK_ALLOW);
    snprintf(own_status.cause, sizeof(own_status.cause), "%s", text);
    opal_output_verbose(MCA_BASE_VERBOSE_COMPONENT, opal_btl_base_framework.framework_output,
                        "btl:pincache: not using verbs: %s", text);
}

const struct pc_mca_verbs_status *pc_mca_get_verbs_status(void)
{
    return &own_status;
}

bool pc_mca_should_use_verbs(const opal_proc_t *proc)
{
    return !is_tcp_requested && !pc_mca_is_on_this_host(proc);
}

/*
 * Returns whether this is the first of the job's processes on this host to call it. Any rank may be
 * the only one that contacts a faulty host, so the rank cannot be chosen in advance. The winner is
 * the one that binds an abstract socket name, which the kernel frees when the process ends.
 */
static bool win_host_election(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "pincache-warning-%u-%u-%.64s",
             getuid(), OPAL_PROC_MY_NAME.jobid, opal_process_info.nodename);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return true;

    bool is_taken = errno == EADDRINUSE;

    close(fd);
    return !is_taken;
}

static void format_cause(const char *peer_host, const struct pc_mca_verbs_status *peer_status,
                         const char *pairing_error, char *text, size_t size)
{
    if (*own_status.cause)
        snprintf(text, size, "on %s, %s", opal_process_info.nodename, own_status.cause);
    else if (!peer_status)
        snprintf(text, size,
                 "%s has not loaded mca_btl_pincache; install it there, and check that host's "
                 "mca_base_component_path and btl parameters",
                 peer_host);
    else if (*peer_status->cause)
        snprintf(text, size, "on %s, %s", peer_host, peer_status->cause);
    else
        snprintf(text, size, "%s", pairing_error);
}

void pc_mca_handle_fallback(const opal_proc_t *proc, const struct pc_mca_verbs_status *peer_status,
                            const char *pairing_error)
{
    bool should_abort = policy == PINCACHE_FALLBACK_ABORT;
    bool does_peer_warn = !*own_status.cause && peer_status && peer_status->is_reported;
    char cause[sizeof(own_status.cause) + 128];

    atomic_fetch_add_explicit(&fallback_count, 1, memory_order_relaxed);
    if (policy == PINCACHE_FALLBACK_ALLOW || (does_peer_warn && !should_abort))
        return;
    if (!atomic_flag_test_and_set_explicit(&has_tried_to_warn, memory_order_relaxed) &&
        win_host_election()) {
        char *hostname = pc_mca_copy_hostname(proc);
        const char *peer_host = hostname ? hostname : "an unknown host";

        format_cause(peer_host, peer_status, pairing_error, cause, sizeof(cause));
        pincache_warn("verbs does not connect %s to %s: %s. %s", opal_process_info.nodename,
                      peer_host, cause,
                      should_abort ? "Ending the job, because PINCACHE_FALLBACK is abort"
                                   : "Falling back to tcp or another BTL; PINCACHE_FALLBACK=allow "
                                     "turns this warning off");
        free(hostname);
    }
    if (should_abort)
        pc_mca_abort_job("verbs does not reach a peer on another host, and PINCACHE_FALLBACK is "
                         "abort; see the pincache warning");
}

size_t pc_mca_get_fallback_count(void)
{
    return atomic_load_explicit(&fallback_count, memory_order_relaxed);
}
