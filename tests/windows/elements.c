#include "tests/windows/elements.h"

#include "tests/mpi/harness.h"
#include "tests/windows/random.h"

#include <complex.h>
#include <float.h>
#include <stdckdint.h>
#include <string.h>

#define OPERATION(id) [OP_##id] = {MPI_##id, "MPI_" #id}

const struct operation_info operations[OPERATION_COUNT] = {
    OPERATION(SUM),    OPERATION(PROD),   OPERATION(MAX),     OPERATION(MIN),   OPERATION(LAND),
    OPERATION(LOR),    OPERATION(LXOR),   OPERATION(BAND),    OPERATION(BOR),   OPERATION(BXOR),
    OPERATION(MAXLOC), OPERATION(MINLOC), OPERATION(REPLACE), OPERATION(NO_OP),
};

static constexpr int MAX_EXTENT = 32;

/* The x87 format has 10 significant bytes. */
#define SIGNIFICANT_SIZE(type)                                                                     \
    _Generic((type)0, long double: LDBL_MANT_DIG == 64 ? 10 : sizeof(type), default: sizeof(type))

/* Defines reduce_<id>(). Its statements compute `a`, the new element, from `a` and the operand `b`.
 */
#define DEFINE_REDUCE(id, type, ...)                                                               \
    static void reduce_##id(enum operation operation, const void *operand, void *element)          \
    {                                                                                              \
        type a, b;                                                                                 \
                                                                                                   \
        memcpy(&a, element, sizeof(a));                                                            \
        memcpy(&b, operand, sizeof(b));                                                            \
        __VA_ARGS__;                                                                               \
        memcpy(element, &a, sizeof(a));                                                            \
    }

/* A zero in one of four elements makes the logical operations give both results. */
#define DEFINE_INTEGER(id, type)                                                                   \
    static void generate_##id(void *element, uint64_t *random)                                     \
    {                                                                                              \
        type value = is_random_one_in(random, 4) ? 0 : (type)get_random_word(random);              \
                                                                                                   \
        memcpy(element, &value, sizeof(value));                                                    \
    }                                                                                              \
    DEFINE_REDUCE(id, type, {                                                                      \
        type results[] = {[OP_MAX] = a > b ? a : b, [OP_MIN] = a < b ? a : b, [OP_LAND] = a && b,  \
                          [OP_LOR] = a || b,        [OP_LXOR] = !a != !b,     [OP_BAND] = a & b,   \
                          [OP_BOR] = a | b,         [OP_BXOR] = a ^ b};                            \
                                                                                                   \
        ckd_add(&results[OP_SUM], a, b);                                                           \
        ckd_mul(&results[OP_PROD], a, b);                                                          \
        a = results[operation];                                                                    \
    })                                                                                             \
    static const struct representation id##_representation = {.extent = sizeof(type),              \
                                                              .value_size = sizeof(type),          \
                                                              .generate = generate_##id,           \
                                                              .reduce = reduce_##id}

/* Defines a real type and its complex type. */
#define DEFINE_FLOATING_POINT(id, type)                                                            \
    static void generate_##id(void *element, uint64_t *random)                                     \
    {                                                                                              \
        type value = (type)get_random_between(random, -7, 7) / 2;                                  \
                                                                                                   \
        memcpy(element, &value, SIGNIFICANT_SIZE(type));                                           \
    }                                                                                              \
    static void normalize_##id(void *element)                                                      \
    {                                                                                              \
        type value;                                                                                \
                                                                                                   \
        memcpy(&value, element, sizeof(value));                                                    \
        memset(element, 0, sizeof(value));                                                         \
        if (value != 0)                                                                            \
            memcpy(element, &value, SIGNIFICANT_SIZE(type));                                       \
    }                                                                                              \
    static void generate_##id##_complex(void *element, uint64_t *random)                           \
    {                                                                                              \
        generate_##id(element, random);                                                            \
        generate_##id((char *)element + sizeof(type), random);                                     \
    }                                                                                              \
    static void normalize_##id##_complex(void *element)                                            \
    {                                                                                              \
        normalize_##id(element);                                                                   \
        normalize_##id((char *)element + sizeof(type));                                            \
    }                                                                                              \
    DEFINE_REDUCE(id, type,                                                                        \
                  a = operation == OP_SUM                ? a + b                                   \
                      : operation == OP_PROD             ? a * b                                   \
                      : (operation == OP_MAX) == (a > b) ? a                                       \
                                                         : b)                                      \
    DEFINE_REDUCE(id##_complex, type complex, a = operation == OP_SUM ? a + b : a * b)             \
    static const struct representation id##_representation = {.extent = sizeof(type),              \
                                                              .value_size = sizeof(type),          \
                                                              .generate = generate_##id,           \
                                                              .reduce = reduce_##id,               \
                                                              .normalize = normalize_##id};        \
    static const struct representation id##_complex_representation = {                             \
        .extent = 2 * sizeof(type),                                                                \
        .value_size = 2 * sizeof(type),                                                            \
        .generate = generate_##id##_complex,                                                       \
        .reduce = reduce_##id##_complex,                                                           \
        .normalize = normalize_##id##_complex}

/* The values have a small range, so that ties are frequent. A tie selects the lower index. */
#define DEFINE_PAIR(id, value_type, index_type, normalize_value)                                   \
    struct id {                                                                                    \
        value_type value;                                                                          \
        index_type index;                                                                          \
    };                                                                                             \
    static void generate_##id(void *element, uint64_t *random)                                     \
    {                                                                                              \
        value_type value = (value_type)get_random_between(random, -2, 2);                          \
        index_type index = (index_type)get_random_between(random, 0, 100000);                      \
                                                                                                   \
        memcpy(element, &value, SIGNIFICANT_SIZE(value_type));                                     \
        memcpy((char *)element + offsetof(struct id, index), &index, sizeof(index));               \
    }                                                                                              \
    DEFINE_REDUCE(id, struct id, {                                                                 \
        if (a.value == b.value ? b.index < a.index                                                 \
                               : (operation == OP_MAXLOC) == (b.value > a.value))                  \
            a = b;                                                                                 \
    })                                                                                             \
    static const struct representation id##_representation = {.extent = sizeof(struct id),         \
                                                              .value_size = sizeof(value_type),    \
                                                              .index_offset =                      \
                                                                  offsetof(struct id, index),      \
                                                              .index_size = sizeof(index_type),    \
                                                              .generate = generate_##id,           \
                                                              .reduce = reduce_##id,               \
                                                              .normalize = (normalize_value)}

/* NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse): the arguments are types */
DEFINE_INTEGER(int8, int8_t);
DEFINE_INTEGER(int16, int16_t);
DEFINE_INTEGER(int32, int32_t);
DEFINE_INTEGER(int64, int64_t);
DEFINE_INTEGER(uint8, uint8_t);
DEFINE_INTEGER(uint16, uint16_t);
DEFINE_INTEGER(uint32, uint32_t);
DEFINE_INTEGER(uint64, uint64_t);
DEFINE_FLOATING_POINT(float, float);
DEFINE_FLOATING_POINT(double, double);
DEFINE_FLOATING_POINT(long_double, long double);
DEFINE_PAIR(short_int, short, int, nullptr);
DEFINE_PAIR(int_int, int, int, nullptr);
DEFINE_PAIR(long_int, long, int, nullptr);
DEFINE_PAIR(float_int, float, int, nullptr);
DEFINE_PAIR(double_int, double, int, nullptr);
DEFINE_PAIR(long_double_int, long double, int, normalize_long_double);
DEFINE_PAIR(float_float, float, float, nullptr);
DEFINE_PAIR(double_double, double, double, nullptr);
/* NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse) */

static void generate_bool(void *element, uint64_t *random)
{
    *(uint8_t *)element = is_random_one_in(random, 2);
}

static void generate_logical(void *element, uint64_t *random)
{
    memcpy(element, &(int32_t){is_random_one_in(random, 2)}, sizeof(int32_t));
}

static const struct representation bool_representation = {
    .extent = 1, .value_size = 1, .generate = generate_bool, .reduce = reduce_uint8};
static const struct representation logical_representation = {
    .extent = 4, .value_size = 4, .generate = generate_logical, .reduce = reduce_int32};

/* The groups of datatypes in section 5.9.2 of MPI 3.1. */
static constexpr unsigned COMPLEX_OPS = 1 << OP_SUM | 1 << OP_PROD;
static constexpr unsigned REAL_OPS = COMPLEX_OPS | 1 << OP_MAX | 1 << OP_MIN;
static constexpr unsigned LOGICAL_OPS = 1 << OP_LAND | 1 << OP_LOR | 1 << OP_LXOR;
static constexpr unsigned BYTE_OPS = 1 << OP_BAND | 1 << OP_BOR | 1 << OP_BXOR;
static constexpr unsigned FORTRAN_INTEGER_OPS = REAL_OPS | BYTE_OPS;
static constexpr unsigned C_INTEGER_OPS = FORTRAN_INTEGER_OPS | LOGICAL_OPS;
static constexpr unsigned PAIR_OPS = 1 << OP_MAXLOC | 1 << OP_MINLOC;

#define ELEMENT(id, representation_id, mask)                                                       \
    {MPI_##id, "MPI_" #id, &representation_id##_representation, mask}

static_assert(sizeof(long) == 8, "the table assumes the LP64 data model");

const struct element_type element_types[] = {
    ELEMENT(BYTE, uint8, BYTE_OPS),
    ELEMENT(CHAR, int8, 0),
    ELEMENT(WCHAR, int32, 0),
    ELEMENT(SIGNED_CHAR, int8, C_INTEGER_OPS),
    ELEMENT(SHORT, int16, C_INTEGER_OPS),
    ELEMENT(INT, int32, C_INTEGER_OPS),
    ELEMENT(LONG, int64, C_INTEGER_OPS),
    ELEMENT(LONG_LONG, int64, C_INTEGER_OPS),
    ELEMENT(UNSIGNED_CHAR, uint8, C_INTEGER_OPS),
    ELEMENT(UNSIGNED_SHORT, uint16, C_INTEGER_OPS),
    ELEMENT(UNSIGNED, uint32, C_INTEGER_OPS),
    ELEMENT(UNSIGNED_LONG, uint64, C_INTEGER_OPS),
    ELEMENT(UNSIGNED_LONG_LONG, uint64, C_INTEGER_OPS),
    ELEMENT(INT8_T, int8, C_INTEGER_OPS),
    ELEMENT(INT16_T, int16, C_INTEGER_OPS),
    ELEMENT(INT32_T, int32, C_INTEGER_OPS),
    ELEMENT(INT64_T, int64, C_INTEGER_OPS),
    ELEMENT(UINT8_T, uint8, C_INTEGER_OPS),
    ELEMENT(UINT16_T, uint16, C_INTEGER_OPS),
    ELEMENT(UINT32_T, uint32, C_INTEGER_OPS),
    ELEMENT(UINT64_T, uint64, C_INTEGER_OPS),
    ELEMENT(AINT, int64, FORTRAN_INTEGER_OPS),
    ELEMENT(OFFSET, int64, FORTRAN_INTEGER_OPS),
    ELEMENT(COUNT, int64, FORTRAN_INTEGER_OPS),
    ELEMENT(INTEGER, int32, FORTRAN_INTEGER_OPS),
    ELEMENT(INTEGER1, int8, FORTRAN_INTEGER_OPS),
    ELEMENT(INTEGER2, int16, FORTRAN_INTEGER_OPS),
    ELEMENT(INTEGER4, int32, FORTRAN_INTEGER_OPS),
    ELEMENT(INTEGER8, int64, FORTRAN_INTEGER_OPS),
    ELEMENT(C_BOOL, bool, LOGICAL_OPS),
    ELEMENT(CXX_BOOL, bool, LOGICAL_OPS),
    ELEMENT(LOGICAL, logical, LOGICAL_OPS),
    ELEMENT(FLOAT, float, REAL_OPS),
    ELEMENT(DOUBLE, double, REAL_OPS),
    ELEMENT(LONG_DOUBLE, long_double, REAL_OPS),
    ELEMENT(REAL, float, REAL_OPS),
    ELEMENT(REAL4, float, REAL_OPS),
    ELEMENT(REAL8, double, REAL_OPS),
    ELEMENT(DOUBLE_PRECISION, double, REAL_OPS),
    ELEMENT(C_FLOAT_COMPLEX, float_complex, COMPLEX_OPS),
    ELEMENT(C_DOUBLE_COMPLEX, double_complex, COMPLEX_OPS),
    ELEMENT(C_LONG_DOUBLE_COMPLEX, long_double_complex, COMPLEX_OPS),
    ELEMENT(CXX_FLOAT_COMPLEX, float_complex, COMPLEX_OPS),
    ELEMENT(CXX_DOUBLE_COMPLEX, double_complex, COMPLEX_OPS),
    ELEMENT(CXX_LONG_DOUBLE_COMPLEX, long_double_complex, COMPLEX_OPS),
    ELEMENT(COMPLEX, float_complex, COMPLEX_OPS),
    ELEMENT(COMPLEX8, float_complex, COMPLEX_OPS),
    ELEMENT(COMPLEX16, double_complex, COMPLEX_OPS),
    ELEMENT(DOUBLE_COMPLEX, double_complex, COMPLEX_OPS),
    ELEMENT(SHORT_INT, short_int, PAIR_OPS),
    ELEMENT(2INT, int_int, PAIR_OPS),
    ELEMENT(LONG_INT, long_int, PAIR_OPS),
    ELEMENT(FLOAT_INT, float_int, PAIR_OPS),
    ELEMENT(DOUBLE_INT, double_int, PAIR_OPS),
    ELEMENT(LONG_DOUBLE_INT, long_double_int, PAIR_OPS),
    ELEMENT(2INTEGER, int_int, PAIR_OPS),
    ELEMENT(2REAL, float_float, PAIR_OPS),
    ELEMENT(2DOUBLE_PRECISION, double_double, PAIR_OPS),
};
const int element_type_count = countof(element_types);

bool supports_operation(const struct element_type *type, enum operation operation)
{
    return operation >= OP_REPLACE || type->operation_mask >> operation & 1;
}

bool supports_compare_and_swap(const struct element_type *type)
{
    return type->operation_mask & (LOGICAL_OPS | BYTE_OPS);
}

void apply_operation(const struct element_type *type, enum operation operation, const void *operand,
                     void *element)
{
    const struct representation *representation = type->representation;
    char result[MAX_EXTENT];

    if (operation == OP_NO_OP)
        return;
    if (operation != OP_REPLACE) {
        memcpy(result, element, representation->extent);
        representation->reduce(operation, operand, result);
        operand = result;
    }
    memcpy(element, operand, representation->value_size);
    memcpy((char *)element + representation->index_offset,
           (const char *)operand + representation->index_offset, representation->index_size);
}

char *generate_elements(const struct element_type *type, int count, uint64_t *random)
{
    size_t extent = type->representation->extent;
    char *elements = allocate_buffer(count * extent);

    fill_pattern(elements, count * extent, get_random_word(random));
    for (int i = 0; i < count; i++)
        type->representation->generate(elements + i * extent, random);
    return elements;
}

int find_different_element(const struct element_type *type, const char *actual,
                           const char *expected, int count)
{
    size_t extent = type->representation->extent;

    if (memcmp(actual, expected, count * extent) == 0)
        return -1;
    for (int i = 0; i < count; i++) {
        char actual_element[MAX_EXTENT], expected_element[MAX_EXTENT];

        memcpy(actual_element, actual + i * extent, extent);
        memcpy(expected_element, expected + i * extent, extent);
        if (type->representation->normalize) {
            type->representation->normalize(actual_element);
            type->representation->normalize(expected_element);
        }
        if (memcmp(actual_element, expected_element, extent) != 0)
            return i;
    }
    return -1;
}
