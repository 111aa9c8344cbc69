/*
 * Times one-sided calls from rank 0 to rank 1, which waits in an MPI call. Each argument is a row,
 * KIND:BYTES. Rank 0 prints "ROW MICROSECONDS" for each, after it has verified the transfer.
 */
#include "tests/support/clock.h"

#include <mpi.h>
#include <stdcountof.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static constexpr double MIN_BATCH_SECONDS = 0.03;
static constexpr int BURST_COUNT = 256;
static constexpr int BLOCK_WORDS = 64;

enum call : uint8_t { PUT, GET, ACCUMULATE, FETCH_AND_ADD };
enum epoch : uint8_t { FLUSH, LOCK, FENCE, POST_START };

struct kind {
    const char *name;
    enum call call;
    enum epoch epoch;
    int call_count;  /* for each synchronization */
    int block_words; /* the target has blocks of this length with equal gaps; 0 if contiguous */
};

static const struct kind kinds[] = {
    {"fetchadd", FETCH_AND_ADD, FLUSH, 1, 0},
    {"put", PUT, FLUSH, 1, 0},
    {"get", GET, FLUSH, 1, 0},
    {"accumulate", ACCUMULATE, FLUSH, 1, 0},
    {"puts", PUT, FLUSH, BURST_COUNT, 0},
    {"gets", GET, FLUSH, BURST_COUNT, 0},
    {"accumulates", ACCUMULATE, FLUSH, BURST_COUNT, 0},
    {"column-put", PUT, FLUSH, 1, 1},
    {"column-get", GET, FLUSH, 1, 1},
    {"column-accumulate", ACCUMULATE, FLUSH, 1, 1},
    {"blocks-put", PUT, FLUSH, 1, BLOCK_WORDS},
    {"blocks-get", GET, FLUSH, 1, BLOCK_WORDS},
    {"blocks-accumulate", ACCUMULATE, FLUSH, 1, BLOCK_WORDS},
    {"lock-put", PUT, LOCK, 1, 0},
    {"fence-put", PUT, FENCE, 1, 0},
    {"start-put", PUT, POST_START, 1, 0},
};

/* A word is a double, or an int64_t for FETCH_AND_ADD. */
struct row {
    const struct kind *kind;
    int word_count; /* for each call */
    MPI_Datatype target_type;
    int target_count;
    MPI_Group peer_group;
    double *origin;
    MPI_Win win;
};

static int rank;

[[noreturn]] static void abort_row(const char *row_name, const char *reason)
{
    fprintf(stderr, "windows-bench: row \"%s\": %s\n", row_name, reason);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

/* Consecutive calls leave a gap at the target, so that they cannot be merged into one. */
static void make_calls(const struct row *row)
{
    static const int64_t one = 1;
    int count = row->word_count;

    for (int i = 0; i < row->kind->call_count; i++) {
        double *origin = row->origin + i * count;
        MPI_Aint displacement = 2 * i * count;

        switch (row->kind->call) {
        case PUT:
            MPI_Put(origin, count, MPI_DOUBLE, 1, displacement, row->target_count, row->target_type,
                    row->win);
            break;
        case GET:
            MPI_Get(origin, count, MPI_DOUBLE, 1, displacement, row->target_count, row->target_type,
                    row->win);
            break;
        case ACCUMULATE:
            MPI_Accumulate(origin, count, MPI_DOUBLE, 1, displacement, row->target_count,
                           row->target_type, MPI_SUM, row->win);
            break;
        case FETCH_AND_ADD:
            MPI_Fetch_and_op(&one, origin, MPI_INT64_T, 1, displacement, MPI_SUM, row->win);
            break;
        }
    }
}

static void run_iteration(const struct row *row)
{
    enum epoch epoch = row->kind->epoch;

    if (rank == 0) {
        if (epoch == LOCK)
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, row->win);
        else if (epoch == POST_START)
            MPI_Win_start(row->peer_group, 0, row->win);
        make_calls(row);
        if (epoch == FLUSH)
            MPI_Win_flush(1, row->win);
        else if (epoch == LOCK)
            MPI_Win_unlock(1, row->win);
        else if (epoch == POST_START)
            MPI_Win_complete(row->win);
    } else if (epoch == POST_START) {
        MPI_Win_post(row->peer_group, 0, row->win);
        MPI_Win_wait(row->win);
    }
    if (epoch == FENCE)
        MPI_Win_fence(0, row->win);
}

/* Returns rank 0's time on both ranks. */
static double time_batch(const struct row *row, long iteration_count)
{
    double seconds = -get_time_seconds();

    for (long i = 0; i < iteration_count; i++)
        run_iteration(row);
    seconds += get_time_seconds();
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

/* Returns the seconds for each iteration, and sets `total_count` to the number of iterations. */
static double time_row(const struct row *row, long *total_count)
{
    long count = 1;
    double seconds;

    if (row->kind->epoch == FLUSH)
        MPI_Win_lock_all(0, row->win);
    else if (row->kind->epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, row->win);
    time_batch(row, 1);
    for (*total_count = 2; (seconds = time_batch(row, count)) < MIN_BATCH_SECONDS;
         *total_count += count)
        count *= seconds < MIN_BATCH_SECONDS / 8 ? 8 : 2;
    if (row->kind->epoch == FLUSH)
        MPI_Win_unlock_all(row->win);
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds / (double)count;
}

/* Every origin word starts as 1, and every window word as 2. */
static bool is_result_valid(const struct row *row, const double *window, long total_count)
{
    int word_count = row->word_count * row->kind->call_count;
    int block_words = row->kind->block_words ?: row->word_count;
    double last_word = window[2 * word_count - block_words - 1];
    int64_t initial, final;

    switch (row->kind->call) {
    case PUT:
        return rank == 0 || last_word == 1;
    case GET:
        return rank == 1 || row->origin[word_count - 1] == 2;
    case ACCUMULATE:
        return rank == 0 || last_word == (double)(2 + total_count);
    default:
        memcpy(&initial, &(double){2}, sizeof(initial));
        memcpy(&final, window, sizeof(final));
        return rank == 0 || final == initial + total_count;
    }
}

static double *allocate_words(const char *row_name, size_t count, double value)
{
    double *words = aligned_alloc(4096, (count * sizeof(double) + 4095) / 4096 * 4096);

    if (!words)
        abort_row(row_name, "out of memory");
    for (size_t i = 0; i < count; i++)
        words[i] = value;
    return words;
}

static void run_row(const char *name, MPI_Group peer_group)
{
    struct row row = {.target_type = MPI_DOUBLE, .peer_group = peer_group};
    size_t name_length = strcspn(name, ":");
    long total_count;

    for (size_t i = 0; i < countof(kinds); i++)
        if (strlen(kinds[i].name) == name_length && strncmp(kinds[i].name, name, name_length) == 0)
            row.kind = &kinds[i];
    if (!row.kind || !name[name_length])
        abort_row(name, "expected KIND:BYTES with a known KIND");
    int block_words = row.kind->block_words;
    row.target_count = row.word_count = (int)(strtol(name + name_length + 1, nullptr, 10) / 8);
    if (row.word_count <= 0 || row.word_count % (block_words ?: 1) != 0)
        abort_row(name, "BYTES must be a positive multiple of the block size");
    if (block_words) {
        MPI_Type_vector(row.word_count / block_words, block_words, 2 * block_words, MPI_DOUBLE,
                        &row.target_type);
        MPI_Type_commit(&row.target_type);
        row.target_count = 1;
    }

    size_t word_count = (size_t)row.word_count * row.kind->call_count;
    size_t window_words = 2 * word_count - (block_words ?: row.word_count);
    double *window = allocate_words(name, window_words, 2);
    row.origin = allocate_words(name, word_count, 1);
    MPI_Win_create(window, (MPI_Aint)(window_words * sizeof(double)), sizeof(double), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &row.win);
    double seconds = time_row(&row, &total_count);
    MPI_Win_free(&row.win);
    if (!is_result_valid(&row, window, total_count))
        abort_row(name, "the transferred data is wrong");
    if (rank == 0) {
        printf("%s %.3f\n", name, seconds * 1e6);
        fflush(stdout);
    }
    if (block_words)
        MPI_Type_free(&row.target_type);
    free(window);
    free(row.origin);
}

int main(int argc, char **argv)
{
    MPI_Group world_group, peer_group;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_group(MPI_COMM_WORLD, &world_group);
    MPI_Group_incl(world_group, 1, &(int){1 - rank}, &peer_group);
    for (int i = 1; i < argc; i++)
        run_row(argv[i], peer_group);
    MPI_Group_free(&peer_group);
    MPI_Group_free(&world_group);
    MPI_Finalize();
    return 0;
}
