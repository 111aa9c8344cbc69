#include "openmpi/btl/site_parameters.h"

#include "openmpi/ompi_compat.h"
#include "openmpi/parameters.h"

#include <pincache/error.h>

#include <ctype.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

struct mapping {
    const char *component, *parameter; /* the parameter is btl_COMPONENT_PARAMETER */
    mca_base_var_type_t type;          /* with which that component registers it */
    const char *setting;
    const char *related_setting; /* if this one is given, the parameter is ignored too */
};

static const struct mapping mappings[] = {
    {"tcp", "if_include", MCA_BASE_VAR_TYPE_STRING, "tcp_include", "tcp_exclude"},
    {"tcp", "if_exclude", MCA_BASE_VAR_TYPE_STRING, "tcp_exclude", "tcp_include"},
    {"openib", "if_include", MCA_BASE_VAR_TYPE_STRING, "verbs_include", "verbs_exclude"},
    {"openib", "if_exclude", MCA_BASE_VAR_TYPE_STRING, "verbs_exclude", "verbs_include"},
    {"openib", "pkey", MCA_BASE_VAR_TYPE_STRING, "verbs_partition_key", nullptr},
    {"openib", "ib_service_level", MCA_BASE_VAR_TYPE_UNSIGNED_INT, "verbs_service_level", nullptr},
};

static const struct mapping disabled_family_mapping = {
    "tcp", "disable_family", MCA_BASE_VAR_TYPE_INT, "tcp_exclude", "tcp_include"};

struct port_range {
    struct mapping minimum, count;
};

static const struct port_range ipv4_ports = {
    {"tcp", "port_min_v4", MCA_BASE_VAR_TYPE_INT, "tcp_port_min", nullptr},
    {"tcp", "port_range_v4", MCA_BASE_VAR_TYPE_INT, "tcp_port_range", "tcp_port_min"}};
static const struct port_range ipv6_ports = {
    {"tcp", "port_min_v6", MCA_BASE_VAR_TYPE_INT, "tcp_port_min", nullptr},
    {"tcp", "port_range_v6", MCA_BASE_VAR_TYPE_INT, "tcp_port_range", "tcp_port_min"}};

/* The default of btl_tcp_port_min_v4 and btl_tcp_port_min_v6. */
static constexpr size_t DEFAULT_PORT_MIN = 1024;

/* Returns the value of the variable `index`, or nullptr if it is Open MPI's default. */
static const mca_base_var_storage_t *get_given_value(int index)
{
    const mca_base_var_storage_t *value = nullptr;
    mca_base_var_source_t source;

    return mca_base_var_get_value(index, &value, &source, nullptr) == OPAL_SUCCESS &&
                   source != MCA_BASE_VAR_SOURCE_DEFAULT
               ? value
               : nullptr;
}

/* Returns whether the setting `name` has an environment variable or an MCA parameter. */
static bool is_setting_given(const char *name)
{
    char variable[64];

    snprintf(variable, sizeof(variable), "PINCACHE_%s", name);
    for (char *character = variable; *character; character++)
        *character = (char)toupper(*character);
    return getenv(variable) || get_given_value(mca_base_var_find("opal", "btl", "pincache", name));
}

/*
 * Returns the parameter of `mapping` as text for free(), or nullptr if it is not given, or if one
 * of pincache's settings overrides it.
 *
 * Open MPI looks a parameter up in the environment and in its files only when it is registered. If
 * its component is not loaded, this function therefore registers it for the duration of the call.
 */
static char *read_parameter(const struct mapping *mapping)
{
    if (is_setting_given(mapping->setting) ||
        (mapping->related_setting && is_setting_given(mapping->related_setting)))
        return nullptr;

    int index = mca_base_var_find("opal", "btl", mapping->component, mapping->parameter);
    static mca_base_var_storage_t storage;
    bool is_temporary = index < 0;

    if (is_temporary) {
        storage = (mca_base_var_storage_t){};
        index = mca_base_var_register("opal", "btl", mapping->component, mapping->parameter,
                                      nullptr, mapping->type, nullptr, 0, 0, OPAL_INFO_LVL_9,
                                      MCA_BASE_VAR_SCOPE_READONLY, &storage);
    }

    const mca_base_var_storage_t *value = get_given_value(index);
    char *text = nullptr;

    if (value && mapping->type == MCA_BASE_VAR_TYPE_STRING)
        text = value->stringval && *value->stringval ? strdup(value->stringval) : nullptr;
    else if (value && asprintf(&text, "%d", value->intval) < 0)
        text = nullptr;
    if (is_temporary && index >= 0)
        (void)mca_base_var_deregister(index);
    return text;
}

/* Stores `text` in the setting of `mapping`. Returns false, after a warning, if it is invalid. */
static bool set_setting(const struct mapping *mapping, const char *text,
                        struct pincache_btl_config *config)
{
    if (pincache_setting_parse(pincache_setting_find(mapping->setting), config, text) == 0)
        return true;
    if (pc_mca_is_first_local_rank())
        pincache_warn("ignoring the MCA parameter btl_%s_%s: %s", mapping->component,
                      mapping->parameter, pincache_last_error());
    return false;
}

/* Returns whether the parameter was copied into `config`. */
static bool apply_mapping(const struct mapping *mapping, struct pincache_btl_config *config)
{
    char *text = read_parameter(mapping);
    bool is_applied = text && set_setting(mapping, text, config);

    free(text);
    return is_applied;
}

/* Excludes the IP version that btl_tcp_disable_family names, and returns it, or 0. */
static long exclude_disabled_family(struct pincache_btl_config *config)
{
    char *text = read_parameter(&disabled_family_mapping);
    long version = text ? strtol(text, nullptr, 10) : 0;
    char list[sizeof(config->tcp_exclude) + sizeof(",0.0.0.0/0")];

    free(text);
    if (version != 4 && version != 6)
        return 0;
    snprintf(list, sizeof(list), "%s%s%s", config->tcp_exclude, *config->tcp_exclude ? "," : "",
             version == 4 ? "0.0.0.0/0" : "::/0");
    return set_setting(&disabled_family_mapping, list, config) ? version : 0;
}

/* Returns whether either parameter of `range` was copied into `config`. */
static bool apply_port_range(const struct port_range *range, struct pincache_btl_config *config)
{
    bool has_minimum = apply_mapping(&range->minimum, config);
    bool has_count = apply_mapping(&range->count, config);

    if (has_count && !has_minimum)
        config->tcp_port_min = DEFAULT_PORT_MIN;
    return has_minimum || has_count;
}

/* pincache has one port range for both IP versions. That of IPv4 has priority. */
void pc_mca_apply_site_parameters(struct pincache_btl_config *config)
{
    for (size_t i = 0; i < countof(mappings); i++)
        apply_mapping(&mappings[i], config);
    if (exclude_disabled_family(config) == 4 || !apply_port_range(&ipv4_ports, config))
        apply_port_range(&ipv6_ports, config);
}

/* Other jobs may share the host, so this allows for one process on each processor. */
bool pc_mca_is_port_range_reserved(const struct pincache_btl_config *config)
{
    size_t process_count =
        MAX((long)opal_process_info.num_local_peers + 1, sysconf(_SC_NPROCESSORS_CONF));

    return config->transport == PINCACHE_TRANSPORT_AUTO && config->tcp_port_min &&
           config->tcp_port_range && config->tcp_port_range < 2 * process_count &&
           !is_setting_given("tcp_port_min") && !is_setting_given("tcp_port_range") &&
           mca_base_var_find("opal", "btl", "tcp", "port_range_v4") >= 0;
}
