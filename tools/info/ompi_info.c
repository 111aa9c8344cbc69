#include "tools/info/ompi_info.h"

#include "tools/info/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* Has lines such as "mca:btl:pincache:param:btl_pincache_transport:value:auto". */
static char *output;
static int exit_status = -1;

void run_ompi_info(void)
{
    /* NOLINTNEXTLINE(bugprone-command-processor): the command is a constant */
    FILE *stream = popen("exec 2>/dev/null; ompi_info --version && exec timeout 60 ompi_info "
                         "--parsable --all",
                         "re");
    size_t size = 0;

    if (!stream)
        return;
    if (getdelim(&output, &size, '\0', stream) < 0 && output)
        *output = '\0';

    int status = pclose(stream);

    exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int get_ompi_info_status(void)
{
    return exit_status;
}

/* Returns the rest of the line after the first occurrence of `prefix`, or nullptr. */
static const char *find_text_after(const char *prefix)
{
    const char *rest = output ? strstr(output, prefix) : nullptr;

    if (!rest)
        return nullptr;
    rest += strlen(prefix);
    return format_text("%.*s", (int)strcspn(rest, "\n"), rest);
}

const char *get_openmpi_version(void)
{
    return find_text_after("Open MPI v");
}

const char *get_mca_value(const char *parameter)
{
    return find_text_after(format_text(":param:%s:value:", parameter));
}

const char *get_explicit_mca_value(const char *parameter, const char **origin)
{
    const char *source = find_text_after(format_text(":param:%s:source:", parameter));

    *origin = format_text("OMPI_MCA_%s", parameter);
    if (getenv(*origin))
        return getenv(*origin);
    if (!source || strcmp(source, "default") == 0)
        return nullptr;
    *origin = format_text("%s in %s", parameter, source);
    return get_mca_value(parameter);
}

bool has_mca_component(const char *framework, const char *name)
{
    return find_text_after(format_text("mca:%s:%s:", framework, name));
}
