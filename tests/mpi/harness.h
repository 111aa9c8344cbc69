/*
 * The main() and the helpers of the MPI test programs. Each program defines `test_cases`. Usage:
 *
 *     PROGRAM [--small] [CASE...]
 *
 * Without a CASE, it runs every case except those with `runs_only_if_named`. --small reduces sizes
 * and iteration counts, for an emulated device.
 */
#ifndef TESTS_MPI_HARNESS_H
#define TESTS_MPI_HARNESS_H

#include <mpi.h>
#include <stdcountof.h>
#include <stddef.h>
#include <stdint.h>

struct test_case {
    const char *name;
    void (*run)(void);
    bool runs_only_if_named;
};

/* Initializers for the case `id`, whose function is test_<id>(). */
#define TEST_CASE(id) {.name = #id, .run = test_##id}
#define EXPLICIT_TEST_CASE(id) {.name = #id, .run = test_##id, .runs_only_if_named = true}

extern const struct test_case test_cases[];  /* terminated by an entry whose name is nullptr */
[[gnu::weak]] extern const int thread_level; /* MPI_THREAD_SINGLE unless the program defines it */

extern int rank, rank_count;
extern int previous_rank, next_rank; /* in a ring of all ranks */
extern bool use_small_sizes;
extern char *program_path;

static constexpr int KIB = 1 << 10;
static constexpr int MIB = 1 << 20;

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0 : abort_test("%s:%d: %s", __FILE__, __LINE__, #condition))

/* Prints the message and aborts the job. */
[[noreturn, gnu::format(printf, 1, 2)]] void abort_test(const char *format, ...);

/* Returns zeroed memory for free(), even if `size` is 0. Aborts the job on failure. */
void *allocate_buffer(size_t size);

/* The pattern depends on `seed` and on the offset, so stale or misplaced data does not match. */
void fill_pattern(void *buffer, size_t size, uint64_t seed);
void verify_pattern(const void *buffer, size_t size, uint64_t seed);

#endif
