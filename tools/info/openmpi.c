/* Reports whether Open MPI finds the components, and whether it would select them. */
#include "tools/info/ompi_info.h"
#include "tools/info/sections.h"
#include "util/spelling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATH_PARAMETER "mca_base_component_path"
#define PATH_VARIABLE "OMPI_MCA_" PATH_PARAMETER
#define PMIX_VARIABLE "PMIX_MCA_" PATH_PARAMETER
#define PMIX_FILE PMIX_PREFIX "/share/pmix-mca-params.conf"

#define EXPORT_PATH "export " PATH_VARIABLE "=" MCADIR ":SYSTEM_DEFAULT"
#define EXPORT_PMIX_PATH "export " PMIX_VARIABLE "=" PMIX_LIBDIR "/pmix"

/* In version 5, Open MPI and PMIx each apply the other's mca_base_component_path to themselves. */
static bool is_openmpi_5(void)
{
    const char *version = get_openmpi_version();

    return version && strncmp(version, "5.", 2) == 0;
}

static bool is_component_found(const char *framework)
{
    return has_mca_component(framework, "pincache");
}

/* A missing component is a fault if the component of `other_framework` was found. */
static void show_component(const char *framework, const char *other_framework)
{
    const char *name = format_text("mca_%s_pincache", framework);
    const char *path = getenv(PATH_VARIABLE);
    struct report_entry entry =
        make_entry(is_component_found(other_framework) ? STATUS_FAULT : STATUS_WARNING, name,
                   "not found by Open MPI");

    if (is_component_found(framework)) {
        entry = make_entry(STATUS_OK, name, "found");
    } else if (access(format_text("%s/%s.so", MCADIR, name), R_OK) != 0) {
        entry.remedy = "It is not in " MCADIR ".\n"
                       "Install pincache-openmpi, or configure with Open MPI's headers installed.";
    } else if (path && strstr(path, MCADIR)) {
        entry.status = STATUS_FAULT;
        entry.remedy = "It is on the path but did not load. To see why, run:\n"
                       "ompi_info --mca mca_base_component_show_load_errors 1 >/dev/null";
    } else {
        entry.remedy = is_openmpi_5() ? EXPORT_PATH "\n" EXPORT_PMIX_PATH : EXPORT_PATH;
    }
    print_entry(entry);
}

/* Open MPI stops searching at the first directory that it cannot read. */
static void show_component_path(const char *path)
{
    struct report_entry entry = make_entry(STATUS_OK, PATH_VARIABLE, path);

    for (const char *rest = path; *rest && !entry.remedy; rest += strspn(rest, ":")) {
        const char *directory = format_text("%.*s", (int)strcspn(rest, ":"), rest);

        rest += strlen(directory);
        if (!strstr(directory, "_DEFAULT") && access(directory, R_OK | X_OK) != 0)
            entry.remedy = format_text(
                "%s cannot be read, so Open MPI ignores the directories after it.", directory);
    }
    if (!entry.remedy && !has_mca_component("pml", "ob1"))
        entry.remedy = "The path omits Open MPI's own components. Append :SYSTEM_DEFAULT to it.";
    if (entry.remedy)
        entry.status = STATUS_FAULT;
    print_entry(entry);
}

/* Calls `visit` with the name of each MCA parameter that the file `path` sets. */
static void visit_parameter_file(const char *path,
                                 void (*visit)(const char *name, const char *path))
{
    FILE *file = fopen(path, "re");
    char name[128];

    if (!file)
        return;
    while (fscanf(file, " %127[^= \t\r\n]%*[^\n]", name) == 1)
        visit(name, path);
    fclose(file);
}

static void check_pmix_parameter(const char *name, const char *path)
{
    if (strcmp(name, PATH_PARAMETER) == 0)
        print_entry(add_remedy(make_entry(STATUS_WARNING, name, format_text("is set in %s", path)),
                               "mpirun passes it to the ranks, which then do not find pincache.\n"
                               "Remove that line."));
}

static void show_pmix_conflict(void)
{
    if (!getenv(PATH_VARIABLE))
        visit_parameter_file(PMIX_FILE, check_pmix_parameter);
    else if (!getenv(PMIX_VARIABLE))
        print_entry(add_remedy(make_entry(STATUS_WARNING, PMIX_VARIABLE,
                                          "not set, so PMIx will not find its own components"),
                               EXPORT_PMIX_PATH));
}

/* Returns whether an MCA selection such as "self,tcp" or "^ucx" allows the component `name`. */
static bool allows_component(const char *list, const char *name)
{
    bool is_exclusion = *list == '^';

    return !*list || is_exclusion != (strstr(format_text(",%s,", list + is_exclusion),
                                             format_text(",%s,", name)) != nullptr);
}

/* The entry's value is "" if the parameter has its default. */
static struct report_entry make_parameter_entry(const char *name)
{
    struct report_entry entry = make_entry(STATUS_NONE, name, "");
    const char *origin;
    const char *text = get_explicit_mca_value(name, &origin);

    if (text) {
        entry.value = text;
        entry.origin = origin;
    }
    return entry;
}

static void show_parameter(struct report_entry entry, bool should_warn, const char *warning)
{
    if (should_warn) {
        entry.status = STATUS_WARNING;
        entry.remedy = warning;
    }
    print_entry(entry);
}

static void show_selection(void)
{
    struct report_entry entry = make_parameter_entry("pml");

    if (!allows_component(entry.value, "ob1"))
        show_parameter(entry, true, "Only ob1 sends messages through a BTL: --mca pml ob1");
    else
        show_parameter(
            entry, allows_component(entry.value, "ucx") && has_mca_component("pml", "ucx"),
            "With RDMA, Open MPI prefers pml ucx, which bypasses pincache: --mca pml ob1");

    entry = make_parameter_entry("btl");
    show_parameter(entry, !allows_component(entry.value, "pincache"),
                   "The list excludes pincache: --mca btl self,vader,pincache");

    entry = make_parameter_entry("osc");
    show_parameter(
        entry, !allows_component(entry.value, "pincache"),
        "The list excludes pincache, so windows use another component. Add pincache to it.");

    entry = make_parameter_entry("btl_pincache_rcache");
    if (*entry.value)
        show_parameter(entry, strcmp(entry.value, "pincache") != 0,
                       "The BTL uses another cache, which can return stale registrations.");
}

/* Open MPI silently ignores a parameter that does not exist. */
static void check_parameter_name(const char *name, const char *origin)
{
    const char *framework = format_text("%.*s", (int)strcspn(name, "_"), name);
    const char *prefix = format_text("%s_pincache_", framework);
    struct report_entry entry = make_entry(STATUS_FAULT, name, "ignored");

    if (!pc_has_prefix(name, prefix) || !is_component_found(framework) || get_mca_value(name))
        return;
    entry.origin = origin;
    entry.remedy = format_text(
        "%s\nTo list the parameters: ompi_info --param %s pincache --level 9",
        pincache_setting_find(name + strlen(prefix)) ? "The setting has another parameter name."
                                                     : pincache_last_error(),
        framework);
    print_entry(entry);
}

static void show_unknown_parameters(void)
{
    const char *file_list = get_mca_value("mca_base_param_files");
    char *files = strdup(file_list ? file_list : ""), *rest = files;

    for (struct pc_variable_iterator variable = {.prefix = "OMPI_MCA_"};
         pc_find_next_variable(&variable);)
        check_parameter_name(variable.name + strlen(variable.prefix), "environment");
    while (rest)
        visit_parameter_file(strsep(&rest, ",:\""), check_parameter_name);
    free(files);
}

void show_openmpi(void)
{
    const char *version = get_openmpi_version();
    const char *path = getenv(PATH_VARIABLE);
    int status = get_ompi_info_status();

    begin_section("openmpi", "Open MPI");
    if (status == OMPI_INFO_MISSING) {
        print_entry(make_entry(STATUS_UNUSED, "version", "ompi_info is not on the PATH"));
        return;
    }
    if (status != 0)
        print_entry(add_remedy(make_entry(STATUS_FAULT, "version",
                                          format_text("ompi_info failed with status %d", status)),
                               "Run ompi_info to see why."));
    else
        print_entry(make_entry(STATUS_NONE, "version", version ? version : "unknown"));
    if (path)
        show_component_path(path);
    if (is_openmpi_5())
        show_pmix_conflict();
    show_component("btl", "rcache");
    show_component("rcache", "btl");
    show_component("osc", "btl");
    show_selection();
    show_unknown_parameters();
}
