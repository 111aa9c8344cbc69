/* Includes uthash so that it does not exit when memory is exhausted. A failed add sets `hh.tbl` to
 * nullptr instead. */
#ifndef PROC_HASH_H
#define PROC_HASH_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#endif
