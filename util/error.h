/* The internal part of <pincache/error.h>. */
#ifndef UTIL_ERROR_H
#define UTIL_ERROR_H

#include "util/compiler.h"

/*
 * Counts this thread's calls of pincache_fail(). Comparing it before and after a callback shows
 * whether the callback set an error text.
 */
PC_THREAD_LOCAL extern unsigned pc_failure_count;

#endif
