#include "tests/mpi/harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank, rank_count, previous_rank, next_rank;
bool use_small_sizes;
char *program_path;

static const char *current_case_name = "MPI_Init";

void abort_test(const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "FAILED %s on rank %d: %s\n", current_case_name, rank, text);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

void *allocate_buffer(size_t size)
{
    void *memory = calloc(1, size + 1);

    if (!memory)
        abort_test("cannot allocate %zu bytes", size);
    return memory;
}

static uint64_t get_pattern_word(size_t offset, uint64_t seed)
{
    uint64_t word = (offset + 1) * 0x9e3779b97f4a7c15 + seed * 0xd1342543de82ef95;

    return word ^ word >> 32;
}

void fill_pattern(void *buffer, size_t size, uint64_t seed)
{
    uint64_t word;
    size_t offset;

    for (offset = 0; offset + sizeof(word) <= size; offset += sizeof(word)) {
        word = get_pattern_word(offset, seed);
        memcpy((char *)buffer + offset, &word, sizeof(word));
    }
    word = get_pattern_word(offset, seed);
    memcpy((char *)buffer + offset, &word, size - offset);
}

void verify_pattern(const void *buffer, size_t size, uint64_t seed)
{
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        const char *bytes = (const char *)buffer + offset;
        uint64_t word = get_pattern_word(offset, seed);

        if (size - offset >= sizeof(word) ? memcmp(bytes, &word, sizeof(word)) != 0
                                          : memcmp(bytes, &word, size - offset) != 0)
            abort_test("wrong data at byte %zu of %zu; expected the pattern with seed %llu", offset,
                       size, (unsigned long long)seed);
    }
}

static void run_case(const struct test_case *test)
{
    double start = MPI_Wtime();

    current_case_name = test->name;
    test->run();
    if (rank == 0) {
        printf("passed %s (%.2f s)\n", test->name, MPI_Wtime() - start);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    int required_level = &thread_level ? thread_level : MPI_THREAD_SINGLE;
    const struct test_case *test;
    int first_case_index = 1, provided_level;

    program_path = argv[0];
    MPI_Init_thread(&argc, &argv, required_level, &provided_level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    EXPECT(provided_level >= required_level);
    previous_rank = (rank + rank_count - 1) % rank_count;
    next_rank = (rank + 1) % rank_count;

    use_small_sizes = argc > 1 && strcmp(argv[1], "--small") == 0;
    first_case_index += use_small_sizes;
    for (test = test_cases; first_case_index == argc && test->name; test++) {
        if (!test->runs_only_if_named) {
            run_case(test);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    for (int i = first_case_index; i < argc; i++) {
        for (test = test_cases; test->name && strcmp(test->name, argv[i]) != 0; test++)
            ;
        if (!test->name)
            abort_test("unknown test case \"%s\"", argv[i]);
        if (i > first_case_index)
            MPI_Barrier(MPI_COMM_WORLD);
        run_case(test);
    }
    MPI_Finalize();
    return 0;
}
