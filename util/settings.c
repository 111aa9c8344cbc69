#include "util/settings.h"

#include "util/sized_struct.h"
#include "util/spelling.h"
#include "util/system_info.h"

#include <pincache/error.h>

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdcountof.h>
#include <string.h>

/* Indexed by scope. Written only while the library is being loaded, so readers need no lock. */
static struct {
    const struct pc_setting *settings;
    size_t count;
} tables[PINCACHE_SCOPE_BTL + 1];

void pc_register_settings(const struct pc_setting *settings, size_t count)
{
    assert(settings->info.scope < countof(tables) && !tables[settings->info.scope].count);
    tables[settings->info.scope] = (typeof(*tables)){settings, count};
}

const struct pincache_setting *pincache_setting_at(size_t index)
{
    for (size_t scope = 0; scope < countof(tables); index -= tables[scope++].count)
        if (index < tables[scope].count)
            return &tables[scope].settings[index].info;
    return nullptr;
}

static const char *get_setting_name(size_t index)
{
    const struct pincache_setting *setting = pincache_setting_at(index);

    return setting ? setting->name : nullptr;
}

const struct pincache_setting *pincache_setting_find(const char *name)
{
    if (!name)
        name = "";

    const char *bare_name =
        pc_has_prefix(name, PC_VARIABLE_PREFIX) ? name + strlen(PC_VARIABLE_PREFIX) : name;
    const struct pincache_setting *setting;

    for (size_t i = 0; (setting = pincache_setting_at(i)); i++)
        if (pc_has_prefix(bare_name, setting->name) && !bare_name[strlen(setting->name)])
            return setting;

    const char *suggestion = pc_suggest_name(bare_name, get_setting_name);
    char variable[PC_NAME_SIZE];

    if (suggestion)
        pincache_fail(-ENOENT, "%.200s is not a setting; did you mean %s?", name,
                      pc_format_variable_name(suggestion, variable));
    else
        pincache_fail(-ENOENT, "%.200s is not a setting; pincache-info lists the settings", name);
    return nullptr;
}

const char *pincache_setting_getenv(const struct pincache_setting *setting)
{
    char name[PC_NAME_SIZE];
    const char *value = nullptr;

    if (!setting)
        return nullptr;
    for (struct pc_variable_iterator variable = {.prefix =
                                                     pc_format_variable_name(setting->name, name)};
         pc_find_next_variable(&variable);) {
        if (variable.name[strlen(name)] || !variable.value[strspn(variable.value, " \t\r\n")])
            continue;
        /* The name in upper case takes precedence over other spellings. */
        if (strcmp(variable.name, name) == 0)
            return variable.value;
        value = variable.value;
    }
    return value;
}

/*
 * Warns about each unknown name and invalid value in the environment, for all scopes. It does so
 * once per process, and in a parallel job only in the first rank of each host.
 */
static void warn_about_environment(void)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    alignas(size_t) char discarded_value[PINCACHE_TEXT_MAX];

    if (atomic_flag_test_and_set_explicit(&has_warned, memory_order_relaxed) ||
        pc_get_local_rank() > 0)
        return;
    for (struct pc_variable_iterator variable = {.prefix = PC_VARIABLE_PREFIX};
         pc_find_next_variable(&variable);) {
        const struct pincache_setting *setting = pincache_setting_find(variable.name);

        if (!setting)
            pincache_warn("%s", pincache_last_error());
        else if (pc_parse_setting_value((const struct pc_setting *)setting, variable.value,
                                        discarded_value) == -EINVAL)
            pincache_warn("%s: %s. Using the default (%s)", variable.name, pincache_last_error(),
                          *setting->default_text ? setting->default_text : "not set");
    }
}

int pc_load_settings(enum pincache_scope scope, void *config, size_t initialized_size)
{
    warn_about_environment();
    for (size_t i = 0; i < tables[scope].count; i++) {
        const struct pc_setting *setting = &tables[scope].settings[i];
        size_t end = setting->offset + setting->size;
        char variable[PC_NAME_SIZE];

        if (end <= initialized_size || end > pc_get_struct_size(config))
            continue;
        pincache_setting_parse(&setting->info, config, setting->info.default_text);

        /*
         * An invalid value keeps the default. An overlong one is an error: it is probably a real
         * list of interfaces, and the default would select interfaces that the user left out.
         */
        if (pincache_setting_parse(&setting->info, config,
                                   pincache_setting_getenv(&setting->info)) == -E2BIG)
            return pincache_fail(-E2BIG, "%s: %s",
                                 pc_format_variable_name(setting->info.name, variable),
                                 pincache_last_error());
    }
    return 0;
}

bool pc_has_default_value(const struct pincache_setting *setting, const void *config)
{
    const struct pc_setting *definition = (const struct pc_setting *)setting;
    const char *member = (const char *)config + definition->offset;
    alignas(size_t) char default_value[PINCACHE_TEXT_MAX] = {};

    if (definition->offset + definition->size > pc_get_struct_size(config) ||
        pc_parse_setting_value(definition, setting->default_text, default_value) < 0)
        return true;
    if (definition->type == PC_SETTING_TEXT || definition->type == PC_SETTING_PATH)
        return strncmp(member, default_value, definition->size) == 0;
    return memcmp(member, default_value, definition->size) == 0;
}

int pc_init_config(enum pincache_scope scope, void *config, size_t size)
{
    if (!config)
        return pincache_fail(-EINVAL, "config is NULL");
    if (pc_check_struct_size("config", size) < 0)
        return -EINVAL;
    memset(config, 0, size);
    *(size_t *)config = size;
    return pc_load_settings(scope, config, 0);
}
