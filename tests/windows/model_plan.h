/*
 * The random calls of one epoch on all ranks, with their expected results. Every rank generates the
 * same plan from the same state, and then makes the calls whose origin it is.
 */
#ifndef TESTS_WINDOWS_MODEL_PLAN_H
#define TESTS_WINDOWS_MODEL_PLAN_H

#include "tests/windows/layouts.h"

static constexpr int MAX_MODEL_RANKS = 64;
static constexpr int MAX_AREA_CALLS = 4;
static constexpr int MAX_AREAS = 150;

/* The modes from EPOCH_LOCK on have a passive target. */
enum epoch_mode : uint8_t { EPOCH_FENCE, EPOCH_POST_START, EPOCH_LOCK, EPOCH_LOCK_ALL };

/* The calls from CALL_ACCUMULATE on are atomic, and ordered if they have the same origin. */
enum call_kind : uint8_t {
    CALL_PUT,
    CALL_GET,
    CALL_ACCUMULATE,
    CALL_GET_ACCUMULATE,
    CALL_FETCH_AND_OP,
    CALL_COMPARE_AND_SWAP
};

/* What the origin calls directly after the operation. */
enum completion : uint8_t {
    COMPLETE_LATER,
    COMPLETE_WAIT,
    COMPLETE_FLUSH_LOCAL,
    COMPLETE_FLUSH_LOCAL_ALL,
    COMPLETE_FLUSH,
    COMPLETE_FLUSH_ALL
};

struct call {
    enum call_kind kind;
    enum operation operation;
    enum completion completion;
    bool has_request;
    int origin_rank, thread_index;
    struct layout origin_layout, result_layout, target_layout;
    /* Each buffer holds the elements [begin, end) of its layout, or is nullptr if unused. */
    char *origin_buffer, *result_buffer, *expected_result;
    char *compare_value;
    MPI_Request request;
};

/* A range of one rank's window that no other area overlaps, and the calls that access it. */
struct area {
    const struct element_type *type;
    int target_rank;
    size_t offset;  /* the byte of the window that the calls' displacement refers to */
    int begin, end; /* the range, in elements from `offset` */
    char *initial_elements, *expected_elements;
    int call_count;
    struct call calls[MAX_AREA_CALLS];
};

struct plan {
    /* Inputs of generate_plan(). */
    enum epoch_mode mode;
    int rank_count, thread_count;
    size_t window_size;
    bool allows_unaligned;

    size_t used_sizes[MAX_MODEL_RANKS]; /* the end of each rank's last area */
    int area_count;
    struct area areas[MAX_AREAS];
};

void generate_plan(struct plan *plan, uint64_t *random);
void free_plan(struct plan *plan);

#endif
