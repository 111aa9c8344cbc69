/* Reports the transports, and the ports and interfaces that they would use. */
#include "tools/info/sections.h"

#include <string.h>

struct section {
    const char *kind;    /* only findings of this kind are printed */
    char first_used[16]; /* the name of the first finding that is used, or "" */
};

static void show_finding(void *context, const struct pincache_btl_finding *finding)
{
    struct section *section = context;

    if (strcmp(finding->kind, section->kind) != 0)
        return;
    if (finding->used && !*section->first_used)
        strncat(section->first_used, finding->name, sizeof(section->first_used) - 1);
    print_entry(
        make_entry(finding->used ? STATUS_OK : STATUS_UNUSED, finding->name, finding->detail));
}

/* Prints one section with the findings of pincache_btl_describe() that are of `kind`. */
static struct section show_findings(const struct pincache_btl_config *config, const char *kind,
                                    const char *key, const char *title)
{
    struct section section = {.kind = kind};

    begin_section(key, title);
    if (pincache_btl_describe(config, show_finding, &section) < 0)
        print_entry(make_entry(STATUS_FAULT, kind, pincache_last_error()));
    return section;
}

void show_transports(const struct pincache_btl_config *config)
{
    struct section transports = show_findings(config, "transport", "transports", "Transports");
    struct report_entry chosen = make_entry(STATUS_OK, "chosen", transports.first_used);

    if (!*transports.first_used) {
        chosen = make_entry(STATUS_FAULT, "chosen", "none");
        chosen.remedy = "No transport that PINCACHE_TRANSPORT allows can start.";
    } else if (config->transport == PINCACHE_TRANSPORT_AUTO && strcmp(chosen.value, "tcp") == 0) {
        chosen.remedy =
            "Open MPI uses the tcp transport only if the BTL is requested: --mca btl self,pincache";
    }
    print_entry(chosen);

    show_findings(config, "port", "ports", "RDMA devices and ports");
    show_findings(config, "interface", "interfaces", "Network interfaces, for tcp");
    show_findings(config, "pinning", "pinning", "Pinning, for tcp");
}
