/* Describes code addresses and data addresses of this process, for reports. */
#ifndef UTIL_CODE_LOCATION_H
#define UTIL_CODE_LOCATION_H

#include <stddef.h>

/* Long names are truncated. */
struct pc_code_location {
    char function[96]; /* empty if the object is stripped and does not export the function */
    char address[80];  /* "object+0xOFFSET", as addr2line takes it */
};

/* Reads the symbol table from the object's file, so it is slow. */
void pc_describe_code(const void *address, struct pc_code_location *out);

/* Writes the path of the mapping that has `address`, or a name such as "[heap]" or "[anonymous]".
 */
void pc_describe_mapping(const void *address, char *text, size_t size);

#endif
