/* Shows the progress, and ends the job with a message after a timeout or an MPI error. */
#ifndef TOOLS_CHECK_SUPERVISOR_H
#define TOOLS_CHECK_SUPERVISOR_H

#include <mpi.h>
#include <stddef.h>

static constexpr int EXIT_FAULT = 1;
static constexpr int EXIT_ERROR = 2;

/* Call it before MPI_Init(), which it also supervises. */
void start_supervisor(unsigned timeout_seconds, int step_count);

/* Call it after MPI_Init(). New communicators inherit the error handler that it installs. */
void supervise_world(void);

void supervise_window(MPI_Win window);

/* Rank 0 prints `description`, which must stay valid. Arms the collective timeout. */
void begin_step(const char *description);

void arm_pair_timeout(int peer_rank, const char *peer_host);

/* This timeout is twice as long, so that a pair that is stuck reports first, with both hosts. */
void arm_collective_timeout(void);

void disarm_timeout(void);

/* Returns `memory`, or ends the job if it is nullptr or MAP_FAILED. */
[[gnu::returns_nonnull]] void *require_memory(void *memory, size_t size);

#endif
