/*
 * Queries Open MPI through the ompi_info program on the PATH. A returned string is valid until the
 * next print_entry().
 */
#ifndef TOOLS_INFO_OMPI_INFO_H
#define TOOLS_INFO_OMPI_INFO_H

static constexpr int OMPI_INFO_MISSING = 127; /* the shell's exit status for an unknown command */

/* Runs ompi_info and stores its output, which the other functions search. */
void run_ompi_info(void);

/* Returns ompi_info's exit status, or -1 if no process could be started. */
int get_ompi_info_status(void);

/* These return nullptr if the output does not contain the value. */
const char *get_openmpi_version(void);
const char *get_mca_value(const char *parameter);

/*
 * Returns the value that the environment or a parameter file gives `parameter`, and stores in
 * *origin where it is set. Returns nullptr if the parameter has its default.
 */
const char *get_explicit_mca_value(const char *parameter, const char **origin);

bool has_mca_component(const char *framework, const char *name);

#endif
