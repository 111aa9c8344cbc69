/* Replaces the verbs transport in a build that was configured with --without-verbs. */
#include "btl/transport.h"

#include <errno.h>

static int open_modules(struct pincache_btl *, const struct pincache_btl_config *)
{
    return pincache_fail(-ENODEV, "this pincache was built without verbs (--without-verbs)");
}

static int describe_ports(const struct pincache_btl_config *config, pc_report_fn *, void *)
{
    return open_modules(nullptr, config);
}

const struct pc_transport pc_verbs_transport = {
    .name = "verbs",
    .id = PINCACHE_TRANSPORT_VERBS,
    .module = {.open_modules = open_modules, .describe_ports = describe_ports}};
