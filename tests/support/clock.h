/* The one clock of the tests and benchmarks. */
#ifndef TESTS_SUPPORT_CLOCK_H
#define TESTS_SUPPORT_CLOCK_H

/* CLOCK_MONOTONIC, in seconds. */
double get_time_seconds(void);

#endif
