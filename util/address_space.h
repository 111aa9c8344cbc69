#ifndef UTIL_ADDRESS_SPACE_H
#define UTIL_ADDRESS_SPACE_H

#include <stddef.h>

/*
 * Tests whether the process can map `length` more bytes. Returns nullptr if it can, and otherwise a
 * sentence that names the limit to raise.
 */
const char *pc_get_mapping_failure_advice(size_t length);

#endif
