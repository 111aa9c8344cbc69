/* Reports which monitors can detect changes to cached memory on this machine. */
#include "tools/info/sections.h"

struct monitor {
    const char *name;
    unsigned mask;
    const char *variable;
    const char *consequence; /* of running without this monitor */
};

static const struct monitor hooks = {
    "hooks", PINCACHE_MONITOR_HOOKS, "PINCACHE_USE_HOOKS",
    "Without them each hit costs a system call, and the program's static data is not cached."};

static const struct monitor userfaultfd = {
    "userfaultfd", PINCACHE_MONITOR_USERFAULTFD, "PINCACHE_USE_KERNEL_CACHE",
    "Without it, nothing is cached in a program that can bypass libc. In a container, allow\n"
    "userfaultfd in the seccomp profile."};

/* Returns whether the monitor is in use. */
static bool show_monitor(const struct monitor *monitor, bool is_enabled)
{
    struct report_entry entry = make_entry(STATUS_OK, monitor->name, "works");

    if (!is_enabled)
        entry =
            make_entry(STATUS_UNUSED, monitor->name, format_text("%s is off", monitor->variable));
    else if (pincache_monitor_probe(monitor->mask) < 0)
        entry = add_remedy(make_entry(STATUS_WARNING, monitor->name, pincache_last_error()),
                           monitor->consequence);
    print_entry(entry);
    return entry.status == STATUS_OK;
}

void show_monitors(const struct pincache_config *config)
{
    begin_section("monitors", "Monitors");

    bool has_monitor = show_monitor(&hooks, config->use_hooks);
    has_monitor |= show_monitor(&userfaultfd, config->use_kernel_cache);
    if (!has_monitor)
        print_entry(make_entry(config->use_hooks || config->use_kernel_cache ? STATUS_FAULT
                                                                             : STATUS_WARNING,
                               "caching", "off, because no monitor can detect changes to memory"));
}
