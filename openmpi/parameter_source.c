#include "openmpi/parameter_source.h"

#include "openmpi/ompi_compat.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Removes the white space around `text` in place, and returns its new start. */
static char *trim_text(char *text)
{
    char *end = text + strlen(text);

    while (end > text && isspace((unsigned char)end[-1]))
        *--end = '\0';
    return text + strspn(text, " \t");
}

/* Returns whether the file `path` has the line "`name` = `value`". */
static bool has_assignment(const char *path, const char *name, const char *value)
{
    FILE *file = path ? fopen(path, "re") : nullptr;
    char *line = nullptr, *expected_value = strdup(value);
    bool is_found = false;

    for (size_t size = 0; file && expected_value && !is_found && getline(&line, &size, file) > 0;) {
        char *line_value = line;
        char *line_name = strsep(&line_value, "=");

        is_found = line_value && strcmp(trim_text(line_name), name) == 0 &&
                   strcmp(trim_text(line_value), trim_text(expected_value)) == 0;
    }
    if (file)
        fclose(file);
    free(expected_value);
    free(line);
    return is_found;
}

/*
 * The mpirun of Open MPI 5 reads the user's and the system's files itself, and passes their values
 * to the ranks as environment variables. It sets an OPAL_*_PARAMS_GIVEN variable for each file.
 */
static bool is_forwarded_from_file(const char *name)
{
    const char *home = getenv("HOME");
    char text[PATH_MAX];

    snprintf(text, sizeof(text), "OMPI_MCA_%s", name);

    const char *value = getenv(text);

    snprintf(text, sizeof(text), "%s/.openmpi/mca-params.conf", home ? home : "");
    if (value && getenv("OPAL_USER_PARAMS_GIVEN") && has_assignment(text, name, value))
        return true;
    if (!value || !getenv("OPAL_SYS_PARAMS_GIVEN"))
        return false;

    char *path = opal_install_dirs_expand("${sysconfdir}/openmpi-mca-params.conf");
    bool is_found = has_assignment(path, name, value);

    free(path);
    return is_found;
}

bool pc_mca_is_parameter_from_file(const char *name)
{
    mca_base_var_source_t source;
    const void *value = nullptr;
    int index;

    if (mca_base_var_find_by_name(name, &index) != OPAL_SUCCESS ||
        mca_base_var_get_value(index, &value, &source, nullptr) != OPAL_SUCCESS)
        return false;
    return source == MCA_BASE_VAR_SOURCE_FILE ||
           (source == MCA_BASE_VAR_SOURCE_ENV && is_forwarded_from_file(name));
}
