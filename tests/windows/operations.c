/* Puts, gets and accumulates: targets, datatypes, operations and atomicity. */
#include "tests/windows/elements.h"
#include "tests/windows/fixture.h"

#include <stdlib.h>
#include <string.h>

/* Every rank accesses every rank. On hosts with unequal rank counts, each word has its own target.
 */
static void test_uneven_hosts(void)
{
    long *sent = allocate_buffer(rank_count * sizeof(long));
    long *received = allocate_buffer(rank_count * sizeof(long));

    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture(flavor, (rank_count + 1) * sizeof(long));
        long *words = (long *)fixture.base;

        words[rank_count] = 100 * (flavor + 1) + rank;
        MPI_Win_fence(0, fixture.win);
        for (int peer = 0; peer < rank_count; peer++) {
            MPI_Aint start = fixture.starts[peer];

            sent[peer] = 1000 * (rank + 1) + peer;
            MPI_Get(&received[peer], 1, MPI_LONG, peer, start + rank_count * (MPI_Aint)sizeof(long),
                    1, MPI_LONG, fixture.win);
            MPI_Put(&sent[peer], 1, MPI_LONG, peer, start + rank * (MPI_Aint)sizeof(long), 1,
                    MPI_LONG, fixture.win);
        }
        MPI_Win_fence(0, fixture.win);
        for (int peer = 0; peer < rank_count; peer++) {
            EXPECT(received[peer] == 100 * (flavor + 1) + peer);
            EXPECT(words[peer] == 1000 * (peer + 1) + rank);
        }
        free_fixture(&fixture);
    }
    free(sent);
    free(received);
}

/* Applies `operation` with MPI_Accumulate, MPI_Get_accumulate and MPI_Fetch_and_op. */
static void verify_operation(const struct fixture *fixture, const struct element_type *type,
                             enum operation operation, int peer, uint64_t *random)
{
    constexpr int COUNT = 67; /* more than one vector register of bytes, with a remainder */
    size_t extent = type->representation->extent;
    char *expected = generate_elements(type, COUNT, random);
    char *initial = memcpy(allocate_buffer(COUNT * extent), expected, COUNT * extent);
    char *operands = generate_elements(type, 2 * COUNT + 1, random);
    char *results = allocate_buffer((2 * COUNT + 1) * extent);
    char *expected_results = allocate_buffer((2 * COUNT + 1) * extent);
    MPI_Aint displacement = fixture->starts[peer] + rank * 4 * KIB;
    MPI_Op op = operations[operation].handle;
    MPI_Datatype datatype = type->datatype;
    MPI_Win win = fixture->win;

    MPI_Accumulate(initial, COUNT, datatype, peer, displacement, COUNT, datatype, MPI_REPLACE, win);
    if (operation != OP_NO_OP)
        MPI_Accumulate(operands, COUNT, datatype, peer, displacement, COUNT, datatype, op, win);
    MPI_Get_accumulate(operands + COUNT * extent, COUNT, datatype, results, COUNT, datatype, peer,
                       displacement, COUNT, datatype, op, win);
    MPI_Fetch_and_op(operands + 2 * COUNT * extent, results + COUNT * extent, datatype, peer,
                     displacement, op, win);
    MPI_Get_accumulate(nullptr, 0, MPI_DATATYPE_NULL, results + (COUNT + 1) * extent, COUNT,
                       datatype, peer, displacement, COUNT, datatype, MPI_NO_OP, win);
    MPI_Win_flush(peer, win);

    for (int i = 0; i < COUNT; i++) {
        char *element = expected + i * extent;

        apply_operation(type, operation, operands + i * extent, element);
        apply_operation(type, OP_REPLACE, element, expected_results + i * extent);
        apply_operation(type, operation, operands + (COUNT + i) * extent, element);
        if (i == 0) {
            apply_operation(type, OP_REPLACE, element, expected_results + COUNT * extent);
            apply_operation(type, operation, operands + 2 * COUNT * extent, element);
        }
        apply_operation(type, OP_REPLACE, element, expected_results + (COUNT + 1 + i) * extent);
    }
    int index = find_different_element(type, results, expected_results, 2 * COUNT + 1);
    if (index >= 0)
        abort_test("%s of %s at rank %d: result %d of %d is wrong", operations[operation].name,
                   type->name, peer, index, 2 * COUNT + 1);
    free(expected);
    free(initial);
    free(operands);
    free(results);
    free(expected_results);
}

static void test_every_operation_and_type(void)
{
    struct fixture fixture = create_fixture(FLAVOR_CREATE, rank_count * 4 * KIB);
    uint64_t random = rank;

    MPI_Win_lock_all(0, fixture.win);
    for (int i = 0; i < element_type_count; i++) {
        for (enum operation operation = 0; operation < OPERATION_COUNT; operation++) {
            if (!supports_operation(&element_types[i], operation))
                continue;
            verify_operation(&fixture, &element_types[i], operation, rank, &random);
            verify_operation(&fixture, &element_types[i], operation, next_rank, &random);
        }
    }
    MPI_Win_unlock_all(fixture.win);
    free_fixture(&fixture);
}

/* Compares a put and a get of `count` x `datatype` with MPI_Unpack and MPI_Pack. Frees the type. */
static void verify_against_pack(MPI_Datatype datatype, int count)
{
    constexpr int SIZE = 256 * KIB;
    struct fixture fixture = create_fixture(FLAVOR_CREATE, SIZE);
    char *source = allocate_buffer(SIZE), *packed = allocate_buffer(SIZE);
    char *expected = allocate_buffer(SIZE), *result = allocate_buffer(SIZE);
    int packed_size = 0;

    MPI_Type_commit(&datatype);
    fill_pattern(source, SIZE, 1);
    MPI_Pack(source, count, datatype, packed, SIZE, &packed_size, MPI_COMM_WORLD);
    MPI_Unpack(packed, packed_size, &(int){0}, expected, count, datatype, MPI_COMM_WORLD);
    MPI_Win_fence(0, fixture.win);
    MPI_Put(source, count, datatype, next_rank, 0, count, datatype, fixture.win);
    MPI_Win_fence(0, fixture.win);
    MPI_Get(result, count, datatype, next_rank, 0, count, datatype, fixture.win);
    MPI_Win_fence(0, fixture.win);
    EXPECT(memcmp(fixture.base, expected, SIZE) == 0);
    EXPECT(memcmp(result, expected, SIZE) == 0);
    free_fixture(&fixture);
    MPI_Type_free(&datatype);
    free(source);
    free(packed);
    free(expected);
    free(result);
}

/* The datatypes that the model does not generate. */
static void test_special_datatypes(void)
{
    MPI_Datatype datatype, element;

    MPI_Type_create_struct(4, (int[]){3, 2, 1, 2}, (MPI_Aint[]){1, 40, 6, 8},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT, MPI_DOUBLE_INT},
                           &datatype);
    verify_against_pack(datatype, 3000);
    MPI_Type_create_darray(6, 4, 2, (int[]){101, 97},
                           (int[]){MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK},
                           (int[]){3, MPI_DISTRIBUTE_DFLT_DARG}, (int[]){2, 3}, MPI_ORDER_FORTRAN,
                           MPI_DOUBLE, &datatype);
    verify_against_pack(datatype, 2);
    MPI_Type_create_subarray(5, (int[]){6, 6, 6, 6, 6}, (int[]){2, 3, 4, 5, 3},
                             (int[]){1, 0, 2, 1, 3}, MPI_ORDER_C, MPI_INT, &datatype);
    verify_against_pack(datatype, 3);
    MPI_Type_contiguous(0, MPI_INT, &datatype);
    verify_against_pack(datatype, 5);

    /* Consecutive copies interleave, as in the transposition of a matrix. */
    MPI_Type_vector(100, 1, 100, MPI_DOUBLE, &element);
    MPI_Type_create_resized(element, 0, sizeof(double), &datatype);
    MPI_Type_free(&element);
    verify_against_pack(datatype, 100);

    MPI_Type_dup(MPI_CHAR, &datatype);
    for (int depth = 0; depth < 10; depth++) {
        element = datatype;
        MPI_Type_vector(2, 1, 2, element, &datatype);
        MPI_Type_free(&element);
    }
    verify_against_pack(datatype, 2);
}

/* MPI counts the results of MPI_Type_create_f90_* as predefined datatypes. */
static void test_fortran_90_types(void)
{
    struct fixture fixture = create_fixture(FLAVOR_CREATE, 16);
    MPI_Datatype real_type, integer_type;
    const double real = 1.5;
    const int32_t integer = 7;

    MPI_Type_create_f90_real(15, MPI_UNDEFINED, &real_type);
    MPI_Type_create_f90_integer(9, &integer_type);
    MPI_Win_fence(0, fixture.win);
    MPI_Accumulate(&real, 1, real_type, 0, 0, 1, real_type, MPI_SUM, fixture.win);
    MPI_Accumulate(&integer, 1, integer_type, 0, 8, 1, integer_type, MPI_SUM, fixture.win);
    MPI_Win_fence(0, fixture.win);
    EXPECT(rank != 0 || *(double *)fixture.base == real * rank_count);
    EXPECT(rank != 0 || *(int32_t *)(fixture.base + 8) == integer * rank_count);
    free_fixture(&fixture);
}

/* One datatype of absolute addresses describes the origin, and another two attached blocks. */
static void test_absolute_addresses(void)
{
    static int static_block[2];
    int stack_block[2] = {}, first[2] = {rank, 1}, second[2] = {2, 3};
    MPI_Aint own_addresses[2], peer_addresses[2], origin_addresses[2];
    MPI_Datatype origin_type, target_type;
    MPI_Win win;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, static_block, sizeof(static_block));
    MPI_Win_attach(win, stack_block, sizeof(stack_block));
    MPI_Get_address(static_block, &own_addresses[0]);
    MPI_Get_address(stack_block, &own_addresses[1]);
    MPI_Get_address(first, &origin_addresses[0]);
    MPI_Get_address(second, &origin_addresses[1]);
    MPI_Sendrecv(own_addresses, 2, MPI_AINT, previous_rank, 0, peer_addresses, 2, MPI_AINT,
                 next_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_create_hindexed_block(2, 2, origin_addresses, MPI_INT, &origin_type);
    MPI_Type_create_hindexed_block(2, 2, peer_addresses, MPI_INT, &target_type);
    MPI_Type_commit(&origin_type);
    MPI_Type_commit(&target_type);
    MPI_Win_fence(0, win);
    MPI_Put(MPI_BOTTOM, 1, origin_type, next_rank, 0, 1, target_type, win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(MPI_BOTTOM, 1, origin_type, next_rank, 0, 1, target_type, MPI_SUM, win);
    MPI_Win_fence(0, win);
    EXPECT(static_block[0] == 2 * previous_rank && static_block[1] == 2);
    EXPECT(stack_block[0] == 4 && stack_block[1] == 6);
    MPI_Type_free(&origin_type);
    MPI_Type_free(&target_type);
    MPI_Win_free(&win);
}

/* As in a receive, the destination may be longer than the source, and its remainder is unchanged.
 */
static void test_longer_destination(void)
{
    struct fixture fixture = create_fixture(FLAVOR_CREATE, 4 * sizeof(int));
    int result[4] = {-1, -1, -1, -1};

    MPI_Win_fence(0, fixture.win);
    MPI_Put((int[]){5, 6, 7, 8}, 2, MPI_INT, next_rank, 0, 4, MPI_INT, fixture.win);
    MPI_Win_fence(0, fixture.win);
    MPI_Get(result, 4, MPI_INT, next_rank, 0, 3, MPI_INT, fixture.win);
    MPI_Win_fence(0, fixture.win);
    EXPECT(memcmp(result, (int[]){5, 6, 0, -1}, sizeof(result)) == 0);
    free_fixture(&fixture);
}

static void test_null_rank(void)
{
    struct fixture fixture = create_fixture(FLAVOR_ALLOCATE, sizeof(int));
    int value = 1, result = 2;
    MPI_Request requests[4];
    MPI_Win win = fixture.win;

    MPI_Win_lock_all(0, win);
    MPI_Fetch_and_op(&value, &result, MPI_INT, MPI_PROC_NULL, 0, MPI_SUM, win);
    MPI_Compare_and_swap(&value, &value, &result, MPI_INT, MPI_PROC_NULL, 0, win);
    MPI_Get_accumulate(&value, 1, MPI_INT, &result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT,
                       MPI_SUM, win);
    MPI_Rput(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win, &requests[0]);
    MPI_Rget(&result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win, &requests[1]);
    MPI_Raccumulate(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, MPI_SUM, win, &requests[2]);
    MPI_Rget_accumulate(&value, 1, MPI_INT, &result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT,
                        MPI_SUM, win, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    synchronize_in_epoch(&fixture);
    MPI_Win_unlock_all(win);
    EXPECT(result == 2 && *(int *)fixture.base == 0);
    free_fixture(&fixture);
}

/*
 * All ranks, including the owner, change the same words with different calls and operations. Sums
 * count in the low half of a word, exclusive-or toggles one bit per rank in the high half, and a
 * swap removes a count that a sum then restores. Any lost update changes the final value.
 */
static void test_atomic_across_operations(void)
{
    constexpr int WORD_COUNT = 3000;
    int round_count = 2 * scale_iterations(40);
    uint64_t *ones = allocate_buffer(WORD_COUNT * sizeof(uint64_t));
    uint64_t *bits = allocate_buffer(WORD_COUNT * sizeof(uint64_t));

    for (int i = 0; i < WORD_COUNT; i++)
        ones[i] = 1, bits[i] = UINT64_C(1) << (32 + rank % 32);
    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture(flavor, WORD_COUNT * sizeof(uint64_t));
        MPI_Aint start = fixture.starts[0], counter = start + (MPI_Aint)sizeof(uint64_t);
        const uint64_t *words = (const uint64_t *)fixture.base;
        MPI_Win win = fixture.win;

        MPI_Win_lock_all(0, win);
        for (int round = 0; round < round_count; round++) {
            uint64_t old, desired, observed;

            MPI_Accumulate(ones, WORD_COUNT, MPI_UINT64_T, 0, start, WORD_COUNT, MPI_UINT64_T,
                           MPI_SUM, win);
            MPI_Accumulate(bits, WORD_COUNT, MPI_UINT64_T, 0, start, WORD_COUNT, MPI_UINT64_T,
                           MPI_BXOR, win);
            MPI_Fetch_and_op(&(uint64_t){~UINT64_C(0) << 32}, &old, MPI_UINT64_T, 0, counter,
                             MPI_BAND, win);
            MPI_Win_flush(0, win);
            old = (uint32_t)old;
            MPI_Accumulate(&old, 1, MPI_UINT64_T, 0, counter, 1, MPI_UINT64_T, MPI_SUM, win);
            MPI_Fetch_and_op(ones, &observed, MPI_UINT64_T, 0, start, MPI_SUM, win);
            MPI_Win_flush(0, win);
            do {
                old = observed, desired = old - 1;
                MPI_Compare_and_swap(&desired, &old, &observed, MPI_UINT64_T, 0, start, win);
                MPI_Win_flush(0, win);
            } while (observed != old);
        }
        synchronize_in_epoch(&fixture);
        for (int i = 0; rank == 0 && i < WORD_COUNT; i++)
            if (words[i] != (uint64_t)round_count * rank_count)
                abort_test("word %d of flavor %d is %#lx, expected %#x", i, flavor, words[i],
                           round_count * rank_count);
        MPI_Win_unlock_all(win);
        free_fixture(&fixture);
    }
    free(ones);
    free(bits);
}

/* An element of 32 bytes is replaced and read whole, also if the call needs several messages. */
static void test_wide_elements_are_not_torn(void)
{
    constexpr int COUNT = 2500;
    struct pair {
        long double value;
        int index;
    } *written = allocate_buffer(COUNT * sizeof(*written)),
      *read = allocate_buffer(COUNT * sizeof(*read));

    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture(flavor, COUNT * sizeof(struct pair));

        MPI_Win_lock_all(0, fixture.win);
        for (int round = 0; round < scale_iterations(20); round++) {
            for (int i = 0; i < COUNT; i++)
                written[i].value = written[i].index = round * rank_count + rank;
            MPI_Get_accumulate(written, COUNT, MPI_LONG_DOUBLE_INT, read, COUNT,
                               MPI_LONG_DOUBLE_INT, 0, fixture.starts[0], COUNT,
                               MPI_LONG_DOUBLE_INT, round % 2 ? MPI_MAXLOC : MPI_REPLACE,
                               fixture.win);
            MPI_Win_flush(0, fixture.win);
            for (int i = 0; i < COUNT; i++)
                EXPECT(read[i].value == read[i].index);
        }
        MPI_Win_unlock_all(fixture.win);
        free_fixture(&fixture);
    }
    free(written);
    free(read);
}

const struct test_case test_cases[] = {
    TEST_CASE(uneven_hosts),
    TEST_CASE(every_operation_and_type),
    TEST_CASE(special_datatypes),
    TEST_CASE(fortran_90_types),
    TEST_CASE(absolute_addresses),
    TEST_CASE(longer_destination),
    TEST_CASE(null_rank),
    TEST_CASE(atomic_across_operations),
    TEST_CASE(wide_elements_are_not_torn),
    {},
};
