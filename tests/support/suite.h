/* The entry points that all Check programs share. */
#ifndef TESTS_SUPPORT_SUITE_H
#define TESTS_SUPPORT_SUITE_H

#include "tests/support/libc_compat.h"

#include <check.h>

/* Runs a suite and returns the program's exit status. */
int run_suite(Suite *suite);

/* Prints `reason`, and returns 77, the exit status that `make check` counts as a skip. */
int skip_suite(const char *reason);

#endif
