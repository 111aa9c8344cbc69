/* Reports each setting's value and origin. */
#include "tools/info/ompi_info.h"
#include "tools/info/sections.h"
#include "util/spelling.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

static void *get_config(const struct pincache_setting *setting, struct configs *configs)
{
    return setting->scope == PINCACHE_SCOPE_BTL ? (void *)&configs->btl : (void *)&configs->cache;
}

/* Parses `text` into `config`. Records `origin` in `entry`, or a fault if `text` is invalid. */
static void apply_value(const struct pincache_setting *setting, void *config, const char *text,
                        const char *origin, struct report_entry *entry)
{
    if (!text || !*text)
        return;
    if (pincache_setting_parse(setting, config, text) == 0) {
        entry->origin = origin;
        return;
    }
    entry->status = STATUS_FAULT;
    entry->remedy = format_text("%s: %s", origin, pincache_last_error());
}

/* The rcache component turns leave_pinned off if these two Open MPI parameters are both false. */
static bool openmpi_disables_leave_pinned(const char **origin)
{
    const char *leave_pinned = get_mca_value("opal_leave_pinned");
    const char *pipeline = get_mca_value("opal_leave_pinned_pipeline");

    if (!get_explicit_mca_value("mpi_leave_pinned", origin))
        *origin = "opal_leave_pinned";
    return leave_pinned && pipeline && strcmp(leave_pinned, "false") == 0 &&
           strcmp(pipeline, "false") == 0;
}

/* `origin` is from get_explicit_mca_value(). The override file is not such a file. */
static bool is_parameter_file(const char *origin)
{
    return strstr(origin, " in file ") && !strstr(origin, "-override.conf");
}

/* Applies the sources of a setting in order of increasing precedence. */
static struct report_entry resolve_setting(const struct pincache_setting *setting, void *config)
{
    char variable[PC_NAME_SIZE];
    struct report_entry entry = {
        .name = format_text("%s", pc_format_variable_name(setting->name, variable)),
        .origin = "default"};
    const char *origin, *environment_text = pincache_setting_getenv(setting);
    const char *framework = setting->scope == PINCACHE_SCOPE_BTL ? "btl" : "rcache";
    const char *parameter =
        get_explicit_mca_value(format_text("%s_pincache_%s", framework, setting->name), &origin);

    pincache_setting_parse(setting, config, setting->default_text);
    if (parameter && is_parameter_file(origin))
        apply_value(setting, config, parameter, origin, &entry);
    apply_value(setting, config, environment_text, "environment", &entry);
    if (parameter && !is_parameter_file(origin))
        apply_value(setting, config, parameter, origin, &entry);
    if (strcmp(setting->name, "leave_pinned") == 0 && openmpi_disables_leave_pinned(&origin) &&
        !(environment_text && is_parameter_file(origin)))
        apply_value(setting, config, "off", origin, &entry);
    return entry;
}

/* pincache_config_init() is not used, because it stops at the first variable that is too long. */
void load_settings(struct configs *configs)
{
    const struct pincache_setting *setting;

    configs->cache.size = sizeof(configs->cache);
    configs->btl.size = sizeof(configs->btl);
    for (size_t i = 0; (setting = pincache_setting_at(i)); i++)
        resolve_setting(setting, get_config(setting, configs));
}

/* A job opens the statistics file only when it ends, which is too late to correct the path. */
static void check_stats_directory(struct report_entry *entry)
{
    const char *directory = dirname(format_text("%s", entry->value));

    if (!*entry->value || strchr(directory, '%') || access(entry->value, W_OK) == 0 ||
        access(directory, W_OK | X_OK) == 0)
        return;
    entry->status = STATUS_FAULT;
    entry->remedy =
        format_text("Cannot create a file in the directory %s: %s", directory, strerror(errno));
}

static void show_unknown_variables(void)
{
    for (struct pc_variable_iterator variable = {.prefix = PC_VARIABLE_PREFIX};
         pc_find_next_variable(&variable);)
        if (!pincache_setting_find(variable.name))
            print_entry(add_remedy(make_entry(STATUS_FAULT, variable.name, "ignored"),
                                   pincache_last_error()));
}

void show_settings(struct configs *configs)
{
    const struct pincache_setting *setting;
    char value[PINCACHE_TEXT_MAX];

    begin_section("settings", "Settings (man pincache-settings)");
    for (size_t i = 0; (setting = pincache_setting_at(i)); i++) {
        struct report_entry entry = resolve_setting(setting, get_config(setting, configs));

        pincache_setting_format(setting, get_config(setting, configs), value, sizeof(value));
        entry.value = value;
        if (strcmp(setting->name, "stats_file") == 0)
            check_stats_directory(&entry);
        if (strcmp(setting->name, "enable") == 0 && !configs->btl.enable) {
            entry.status = STATUS_WARNING;
            entry.remedy = "Open MPI jobs do not use pincache. PINCACHE_ENABLE=on enables it.";
        }
        print_entry(entry);
    }
    show_unknown_variables();
}
