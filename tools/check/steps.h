/* The steps of the check. Each is collective over the ring, and adds to this rank's result. */
#ifndef TOOLS_CHECK_STEPS_H
#define TOOLS_CHECK_STEPS_H

#include "tools/check/result.h"
#include "tools/check/ring.h"

void check_messages(const struct ring *ring, struct result *result);
void identify_transport(const struct ring *ring, struct result *result);
void check_invalidation(const struct ring *ring, struct result *result);
void check_windows(const struct ring *ring, struct result *result);
void check_atomics(const struct ring *ring, struct result *result);
void measure_speed(const struct ring *ring, struct result *result);

#endif
