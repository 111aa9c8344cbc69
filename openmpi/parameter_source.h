/* Finds out whether an MCA parameter got its value from a parameter file. */
#ifndef OPENMPI_PARAMETER_SOURCE_H
#define OPENMPI_PARAMETER_SOURCE_H

/*
 * Returns whether the value of the MCA parameter with the full name `name` is from a parameter
 * file. It is false for the override file, whose purpose is that users cannot change its values.
 */
bool pc_mca_is_parameter_from_file(const char *name);

#endif
