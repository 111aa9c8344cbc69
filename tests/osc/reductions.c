/* The reductions on floating-point types. The model covers those on integers. */
#include "openmpi/osc/protocol/reduce.h"
#include "tests/osc/job.h"

#include <complex.h>

/* Applies a reduction to one element at an odd address. */
static void reduce_unaligned(enum pc_osc_type type, enum pc_osc_reduction reduction, void *value,
                             const void *operand)
{
    size_t size = pc_osc_get_type_size(type);
    alignas(16) char target[1 + 32], source[1 + 32];

    memcpy(target + 1, value, size);
    memcpy(source + 1, operand, size);
    pc_osc_find_reduction(type, reduction)(target + 1, source + 1, size, 1, 0);
    memcpy(value, target + 1, size);
}

#define ASSERT_REDUCES(c_type, type, reduction, first, second, expected)                           \
    do {                                                                                           \
        c_type value = (first), operand = (second);                                                \
                                                                                                   \
        ck_assert_uint_eq(pc_osc_get_type_size(type), sizeof(value));                              \
        reduce_unaligned(type, reduction, &value, &operand);                                       \
        ck_assert(value == (expected));                                                            \
    } while (false)

#define ASSERT_REAL_REDUCES(c_type, type)                                                          \
    ASSERT_REDUCES(c_type, type, PC_OSC_SUM, 1.5, -4, -2.5);                                       \
    ASSERT_REDUCES(c_type, type, PC_OSC_PROD, 1.5, -4, -6);                                        \
    ASSERT_REDUCES(c_type, type, PC_OSC_MAX, 1.5, -4, 1.5);                                        \
    ASSERT_REDUCES(c_type, type, PC_OSC_MIN, 1.5, -4, -4)

#define ASSERT_COMPLEX_REDUCES(c_type, type)                                                       \
    ASSERT_REDUCES(c_type, type, PC_OSC_SUM, 1 + 2 * I, 3 - I, 4 + I);                             \
    ASSERT_REDUCES(c_type, type, PC_OSC_PROD, 1 + 2 * I, 3 - I, 5 + 5 * I)

/* The value decides first, and then the lower index. */
#define ASSERT_PAIR_REDUCES(value_type, index_type, type)                                          \
    do {                                                                                           \
        struct {                                                                                   \
            value_type value;                                                                      \
            index_type index;                                                                      \
        } pair = {1.5, 7}, larger = {2.5, 9}, equal = {2.5, 8}, smaller = {-1, 20};                \
                                                                                                   \
        reduce_unaligned(type, PC_OSC_MAXLOC, &pair, &larger);                                     \
        ck_assert(pair.value == 2.5 && pair.index == 9);                                           \
        reduce_unaligned(type, PC_OSC_MAXLOC, &pair, &equal);                                      \
        reduce_unaligned(type, PC_OSC_MINLOC, &pair, &larger);                                     \
        ck_assert(pair.value == 2.5 && pair.index == 8);                                           \
        reduce_unaligned(type, PC_OSC_MINLOC, &pair, &smaller);                                    \
        ck_assert(pair.value == -1 && pair.index == 20);                                           \
    } while (false)

START_TEST(real_types_have_arithmetic_and_extremes)
{
    ASSERT_REAL_REDUCES(float, PC_OSC_FLOAT);
    ASSERT_REAL_REDUCES(double, PC_OSC_DOUBLE);
    ASSERT_REAL_REDUCES(long double, PC_OSC_LONG_DOUBLE);
#ifdef __SIZEOF_FLOAT128__
    ASSERT_REAL_REDUCES(__float128, PC_OSC_FLOAT128);
#endif
    ck_assert(!pc_osc_find_reduction(PC_OSC_DOUBLE, PC_OSC_BXOR));
}
END_TEST

START_TEST(complex_types_have_only_arithmetic)
{
    ASSERT_COMPLEX_REDUCES(float complex, PC_OSC_FLOAT_COMPLEX);
    ASSERT_COMPLEX_REDUCES(double complex, PC_OSC_DOUBLE_COMPLEX);
    ASSERT_COMPLEX_REDUCES(long double complex, PC_OSC_LONG_DOUBLE_COMPLEX);
    ck_assert(!pc_osc_find_reduction(PC_OSC_DOUBLE_COMPLEX, PC_OSC_MAX));
}
END_TEST

START_TEST(pairs_compare_the_value_and_then_the_index)
{
    ASSERT_PAIR_REDUCES(float, int, PC_OSC_FLOAT_INT);
    ASSERT_PAIR_REDUCES(double, int, PC_OSC_DOUBLE_INT);
    ASSERT_PAIR_REDUCES(long double, int, PC_OSC_LONG_DOUBLE_INT);
    ASSERT_PAIR_REDUCES(float, float, PC_OSC_FLOAT_FLOAT);
    ASSERT_PAIR_REDUCES(double, double, PC_OSC_DOUBLE_DOUBLE);
    ck_assert_uint_eq(pc_osc_get_type_size(PC_OSC_DOUBLE_INT), sizeof(double) + sizeof(int));
}
END_TEST

void add_reduction_case(Suite *suite)
{
    TCase *tcase = add_node_case(suite, "reductions");

    tcase_add_test(tcase, real_types_have_arithmetic_and_extremes);
    tcase_add_test(tcase, complex_types_have_only_arithmetic);
    tcase_add_test(tcase, pairs_compare_the_value_and_then_the_index);
}
