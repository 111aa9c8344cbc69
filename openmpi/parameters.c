#include "openmpi/parameters.h"

#include "openmpi/abi/probe.h"
#include "openmpi/parameter_source.h"
#include "util/spelling.h"

#include <pincache/error.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static constexpr size_t MAX_PARAMETERS = 128;

/*
 * Every parameter has type string, so that it accepts the same syntax as the PINCACHE_ environment
 * variable. The array is static because Open MPI keeps a pointer to each `text` until it unloads
 * the component.
 */
static struct parameter {
    const struct pincache_setting *setting;
    char *text;
    int mca_index;
    bool has_warned;
} parameters[MAX_PARAMETERS];
static size_t parameter_count;

int pc_mca_register_parameters(const mca_base_component_t *component, enum pincache_scope scope)
{
    if (!pc_mca_check_openmpi(component, nullptr))
        return OPAL_ERR_NOT_AVAILABLE;

    const struct pincache_setting *setting;

    parameter_count = 0;
    for (size_t i = 0; (setting = pincache_setting_at(i)); i++) {
        if (setting->scope != scope)
            continue;
        if (parameter_count == MAX_PARAMETERS)
            return OPAL_ERR_OUT_OF_RESOURCE;

        struct parameter *parameter = &parameters[parameter_count++];

        *parameter = (struct parameter){.setting = setting, .text = (char *)setting->default_text};
        parameter->mca_index = mca_base_component_var_register(
            component, setting->name, setting->help, MCA_BASE_VAR_TYPE_STRING, nullptr, 0, 0,
            OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_READONLY, &parameter->text);
        if (parameter->mca_index < 0)
            return parameter->mca_index;
    }
    return OPAL_SUCCESS;
}

void pc_mca_warn_unknown_parameters(const mca_base_component_t *component)
{
    char prefix[64];
    struct pc_variable_iterator variable = {.prefix = prefix};
    const char *name = variable.name + strlen("OMPI_MCA_");
    int prefix_length =
        snprintf(prefix, sizeof(prefix), "OMPI_MCA_%s_pincache_", component->mca_type_name);

    while (pc_mca_is_first_local_rank() && pc_find_next_variable(&variable)) {
        if (mca_base_var_find_by_name(name, &(int){}) == OPAL_SUCCESS)
            continue;

        /* The setting may belong to the other component. If not, the error text suggests one. */
        const struct pincache_setting *setting =
            pincache_setting_find(variable.name + prefix_length);

        if (setting)
            pincache_warn("ignoring the MCA parameter %s: its name is %s_pincache_%s", name,
                          setting->scope == PINCACHE_SCOPE_BTL ? "btl" : "rcache", setting->name);
        else
            pincache_warn("ignoring the MCA parameter %s: %s", name, pincache_last_error());
    }
}

/* Returns 0, or -E2BIG if the value is too long. */
[[nodiscard]] static int apply_parameter(struct parameter *parameter, void *config)
{
    const char *environment_text = pincache_setting_getenv(parameter->setting);
    const mca_base_var_t *variable;
    char *const *text = &parameter->text;

    if (mca_base_var_get(parameter->mca_index, &variable) != OPAL_SUCCESS ||
        mca_base_var_get_value(parameter->mca_index, &text, nullptr, nullptr) != OPAL_SUCCESS ||
        variable->mbv_source == MCA_BASE_VAR_SOURCE_DEFAULT)
        return 0;
    if (environment_text && pc_mca_is_parameter_from_file(variable->mbv_full_name) &&
        pincache_setting_parse(parameter->setting, config, environment_text) == 0)
        return 0;

    int ret = pincache_setting_parse(parameter->setting, config, *text);

    if (ret == -E2BIG)
        return pincache_fail(ret, "%s: %s", variable->mbv_full_name, pincache_last_error());
    if (ret < 0 && !parameter->has_warned && pc_mca_is_first_local_rank()) {
        parameter->has_warned = true;
        pincache_warn("ignoring the MCA parameter %s: %s", variable->mbv_full_name,
                      pincache_last_error());
    }
    return 0;
}

int pc_mca_apply_parameters(void *config)
{
    int ret = 0;

    for (size_t i = 0; ret == 0 && i < parameter_count; i++)
        ret = apply_parameter(&parameters[i], config);
    return ret;
}

/*
 * Open MPI looks a parameter up only when it is registered. If the BTL is not loaded, this function
 * therefore registers its parameter for the duration of the call.
 */
bool pc_mca_is_enabled(void)
{
    static char *text;
    struct pincache_btl_config config = {.size = sizeof(config), .enable = true};
    /* pc_mca_apply_parameters() in the BTL warns about an invalid value. */
    struct parameter parameter = {.setting = pincache_setting_find("enable"),
                                  .mca_index =
                                      mca_base_var_find("opal", "btl", "pincache", "enable"),
                                  .has_warned = true};
    bool is_temporary = parameter.mca_index < 0;

    if (is_temporary) {
        text = nullptr;
        parameter.mca_index = mca_base_var_register(
            "opal", "btl", "pincache", "enable", parameter.setting->help, MCA_BASE_VAR_TYPE_STRING,
            nullptr, 0, 0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_READONLY, &text);
    }
    pincache_setting_parse(parameter.setting, &config, pincache_setting_getenv(parameter.setting));
    (void)apply_parameter(&parameter, &config);
    if (is_temporary && parameter.mca_index >= 0)
        (void)mca_base_var_deregister(parameter.mca_index);
    return config.enable;
}
