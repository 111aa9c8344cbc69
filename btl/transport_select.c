#include "btl/transport_select.h"

#include "btl/btl.h"

#include <errno.h>
#include <stdio.h>

static int open_required_transport(struct pincache_btl *btl, const struct pc_transport *transport)
{
    int ret = transport->module.open_modules(btl, &btl->config);

    if (ret < 0)
        return pincache_fail(ret, "PINCACHE_TRANSPORT is %s, which cannot start: %s",
                             transport->name, pincache_last_error());
    return 0;
}

static bool should_warn_about_verbs(int fallback, int error)
{
    return fallback == PINCACHE_FALLBACK_AUTO ? error != -ENODEV
                                              : fallback != PINCACHE_FALLBACK_ALLOW;
}

int pc_open_transports(struct pincache_btl *btl)
{
    if (btl->config.transport == PINCACHE_TRANSPORT_VERBS)
        return open_required_transport(btl, &pc_verbs_transport);
    if (btl->config.transport == PINCACHE_TRANSPORT_TCP)
        return open_required_transport(btl, &pc_tcp_transport);

    int ret = pc_verbs_transport.module.open_modules(btl, &btl->config);

    if (ret < 0 && btl->application.verbs_failure)
        btl->application.verbs_failure(btl->application.context, ret, pincache_last_error());
    else if (ret < 0 && should_warn_about_verbs(btl->config.fallback, ret))
        pincache_warn("%s verbs: %s", btl->application.rdma_only ? "not using" : "using tcp, not",
                      pincache_last_error());
    if (ret < 0 && btl->application.rdma_only)
        return -ENODEV;

    /* If verbs has started, tcp is optional, but an invalid setting is still an error. */
    ret = pc_tcp_transport.module.open_modules(btl, &btl->config);
    return btl->module_count && ret != -EINVAL ? 0 : ret;
}

/* Returns whether the transport would start. */
static bool describe_transport(const struct pincache_btl_config *config,
                               const struct pc_transport *transport, bool is_fallback,
                               pc_report_fn *report, void *context)
{
    struct pincache_btl_finding finding = {
        .transport = transport->name, .kind = "transport", .name = transport->name};
    char cause[PC_ERROR_TEXT_SIZE];
    int ret = transport->module.describe_ports(config, report, context);

    if (config->transport != PINCACHE_TRANSPORT_AUTO && config->transport != transport->id) {
        finding.detail = "PINCACHE_TRANSPORT selects the other transport";
    } else if (ret < 0) {
        snprintf(cause, sizeof(cause), "%s", pincache_last_error());
        finding.detail = cause;
    } else {
        finding.used = true;
        finding.detail =
            is_fallback ? "for peers that verbs does not reach" : "for every peer that it reaches";
    }
    report(context, &finding);
    return finding.used;
}

void pc_describe_transports(const struct pincache_btl_config *config, pc_report_fn *report,
                            void *context)
{
    bool has_verbs = describe_transport(config, &pc_verbs_transport, false, report, context);

    describe_transport(config, &pc_tcp_transport, has_verbs, report, context);
}
