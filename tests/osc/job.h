/* The fixture of the one-sided tests: a job of forked ranks on simulated hosts, with no MPI. */
#ifndef TESTS_OSC_JOB_H
#define TESTS_OSC_JOB_H

#include "openmpi/osc/protocol/osc.h"
#include "tests/support/node.h"

constexpr int MAX_RANKS = 64;

struct job {
    const char *hosts; /* one character for each rank, which names its host */
    void (*run_rank)(void);
    bool denies_process_memory; /* process_vm_readv() fails, as under a seccomp filter */
    int killed_rank_count;      /* how many ranks end by SIGKILL on purpose */
};

/* These are valid inside `run_rank`. */
extern int own_rank, rank_count;
extern struct pc_osc_engine *engine;
extern atomic_size_t sent_message_count, registration_count; /* by the protocol, in this rank */
extern atomic_bool fails_registration;

/* Runs a job, and fails the test if a rank fails. */
void run_job(struct job job);

/* Check's assertions do not work in a forked rank, so these print the cause and end the rank. */
#define EXPECT(condition) ((condition) ? (void)0 : fail_rank(__FILE__, __LINE__, #condition))
#define EXPECT_SUCCESS(call) EXPECT((call) >= 0)
[[noreturn]] void fail_rank(const char *file, int line, const char *condition);

/* These block in the kernel, so a rank that waits in them is a passive target. */
void wait_for_all_ranks(void);
void gather_from_all_ranks(const void *local, void *all, size_t size_per_rank);

/*
 * A barrier that also orders this thread's accesses to `window` against the progress thread's.
 * ThreadSanitizer cannot see an order that passes through another process.
 */
void synchronize_ranks(struct pc_osc_window *window);

/* Maps zeroed memory that the ranks of a later job share. */
void *map_shared_pages(size_t length);

void make_progress(void);

/* Returns a config for a window over all ranks, with a displacement unit of 1. */
struct pc_osc_window_config make_window_config(enum pc_osc_flavor flavor, void *base, size_t size);

/* A window of any flavor with `size` zeroed bytes in each rank. */
struct test_window {
    struct pc_osc_window *window;
    char *memory;
    size_t size;
    enum pc_osc_flavor flavor;
    int64_t displacements[MAX_RANKS]; /* of each rank's first byte */
};

struct test_window create_test_window(enum pc_osc_flavor flavor, size_t size);
void free_test_window(const struct test_window *window);

extern const struct pc_osc_layout BYTE_LAYOUT;

/* Contiguous operations at `offset` in a test window. */
int put_bytes(const struct test_window *window, const void *data, size_t length, int rank,
              int64_t offset);
int get_bytes(const struct test_window *window, void *data, size_t length, int rank,
              int64_t offset);
int accumulate_int64(const struct test_window *window, int64_t operand, int64_t *result,
                     enum pc_osc_reduction reduction, int rank, int64_t offset);

void add_model_case(Suite *suite);
void add_reduction_case(Suite *suite);
void add_epoch_case(Suite *suite);
void add_window_case(Suite *suite);

#endif
