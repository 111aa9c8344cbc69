#include "openmpi/osc/protocol/reduce.h"

#include <string.h>

#ifdef __SIZEOF_FLOAT128__
typedef __float128 float128;
#else
typedef long double float128; /* which has that format on the other 64-bit targets */
#endif
typedef typeof(__builtin_complex((float128)0, (float128)0)) float128_complex;

/* Defines a loop that stores `expression` of the old element `a` and the operand's element `b`. */
#define DEFINE_LOOP(name, type, expression)                                                        \
    static void name(char *restrict target, const char *restrict operand, size_t length,           \
                     size_t count, ptrdiff_t stride)                                               \
    {                                                                                              \
        for (size_t block = 0; block < count; block++, operand += length) {                        \
            char *elements = target + (ptrdiff_t)block * stride;                                   \
                                                                                                   \
            for (size_t i = 0; i < length / sizeof(type); i++) {                                   \
                type a, b;                                                                         \
                                                                                                   \
                memcpy(&a, elements + i * sizeof(a), sizeof(a));                                   \
                memcpy(&b, operand + i * sizeof(b), sizeof(b));                                    \
                a = (expression);                                                                  \
                memcpy(elements + i * sizeof(a), &a, sizeof(a));                                   \
            }                                                                                      \
        }                                                                                          \
    }

/* The factor 1U keeps the product of narrow unsigned integers from overflowing an int. */
#define DEFINE_ARITHMETIC(name, type)                                                              \
    DEFINE_LOOP(add_##name, type, (type)(a + b))                                                   \
    DEFINE_LOOP(multiply_##name, type, (type)(1U * a * b))

#define DEFINE_COMPLEX(name, type)                                                                 \
    DEFINE_LOOP(add_##name, type, a + b)                                                           \
    DEFINE_LOOP(multiply_##name, type, (a) * (b))

#define DEFINE_EXTREMES(name, type)                                                                \
    DEFINE_LOOP(maximize_##name, type, a > b ? a : b)                                              \
    DEFINE_LOOP(minimize_##name, type, a < b ? a : b)

#define DEFINE_REAL(name, type) DEFINE_ARITHMETIC(name, type) DEFINE_EXTREMES(name, type)

/* Signed integers use the unsigned loops, which wrap around, for all but the extremes. */
#define DEFINE_INTEGER(bits)                                                                       \
    DEFINE_REAL(uint##bits, uint##bits##_t)                                                        \
    DEFINE_EXTREMES(int##bits, int##bits##_t)                                                      \
    DEFINE_LOOP(apply_land_##bits, uint##bits##_t, (a) && (b))                                     \
    DEFINE_LOOP(apply_lor_##bits, uint##bits##_t, a || b)                                          \
    DEFINE_LOOP(apply_lxor_##bits, uint##bits##_t, !a != !b)                                       \
    DEFINE_LOOP(apply_band_##bits, uint##bits##_t, (a) & (b))                                      \
    DEFINE_LOOP(apply_bor_##bits, uint##bits##_t, a | b)                                           \
    DEFINE_LOOP(apply_bxor_##bits, uint##bits##_t, a ^ b)

#define DEFINE_PAIR(name, value_type, index_type)                                                  \
    struct [[gnu::packed]] name##_pair {                                                           \
        value_type value;                                                                          \
        index_type index;                                                                          \
    };                                                                                             \
    DEFINE_LOOP(maximize_##name, struct name##_pair,                                               \
                b.value > a.value || (b.value == a.value && b.index < a.index) ? b : a)            \
    DEFINE_LOOP(minimize_##name, struct name##_pair,                                               \
                b.value < a.value || (b.value == a.value && b.index < a.index) ? b : a)

DEFINE_INTEGER(8)
DEFINE_INTEGER(16)
DEFINE_INTEGER(32)
DEFINE_INTEGER(64)
DEFINE_REAL(float, float)
DEFINE_REAL(double, double)
DEFINE_REAL(long_double, long double)
DEFINE_REAL(float128, float128)
DEFINE_COMPLEX(float_complex, float _Complex)
DEFINE_COMPLEX(double_complex, double _Complex)
DEFINE_COMPLEX(long_double_complex, long double _Complex)
DEFINE_COMPLEX(float128_complex, float128_complex)
DEFINE_PAIR(short_int, short, int)
DEFINE_PAIR(int_int, int, int)
DEFINE_PAIR(long_int, long, int)
DEFINE_PAIR(float_int, float, int)
DEFINE_PAIR(double_int, double, int)
DEFINE_PAIR(long_double_int, long double, int)
DEFINE_PAIR(float_float, float, float)
DEFINE_PAIR(double_double, double, double)

#define ARITHMETIC(name) [PC_OSC_SUM] = add_##name, [PC_OSC_PROD] = multiply_##name
#define EXTREMES(name) [PC_OSC_MAX] = maximize_##name, [PC_OSC_MIN] = minimize_##name
#define LOCATIONS(name) [PC_OSC_MAXLOC] = maximize_##name, [PC_OSC_MINLOC] = minimize_##name
#define INTEGER(name, bits)                                                                        \
    ARITHMETIC(uint##bits), EXTREMES(name##bits),                                                  \
        [PC_OSC_LAND] = apply_land_##bits, [PC_OSC_LOR] = apply_lor_##bits,                        \
        [PC_OSC_LXOR] = apply_lxor_##bits, [PC_OSC_BAND] = apply_band_##bits,                      \
        [PC_OSC_BOR] = apply_bor_##bits, [PC_OSC_BXOR] = apply_bxor_##bits

const struct pc_osc_type_info PC_OSC_TYPES[PC_OSC_TYPE_COUNT] = {
    [PC_OSC_INT8] = {1, {INTEGER(int, 8)}},
    [PC_OSC_INT16] = {2, {INTEGER(int, 16)}},
    [PC_OSC_INT32] = {4, {INTEGER(int, 32)}},
    [PC_OSC_INT64] = {8, {INTEGER(int, 64)}},
    [PC_OSC_UINT8] = {1, {INTEGER(uint, 8)}},
    [PC_OSC_UINT16] = {2, {INTEGER(uint, 16)}},
    [PC_OSC_UINT32] = {4, {INTEGER(uint, 32)}},
    [PC_OSC_UINT64] = {8, {INTEGER(uint, 64)}},
    [PC_OSC_FLOAT] = {sizeof(float), {ARITHMETIC(float), EXTREMES(float)}},
    [PC_OSC_DOUBLE] = {sizeof(double), {ARITHMETIC(double), EXTREMES(double)}},
    [PC_OSC_LONG_DOUBLE] = {sizeof(long double), {ARITHMETIC(long_double), EXTREMES(long_double)}},
    [PC_OSC_FLOAT128] = {sizeof(float128), {ARITHMETIC(float128), EXTREMES(float128)}},
    [PC_OSC_FLOAT_COMPLEX] = {2 * sizeof(float), {ARITHMETIC(float_complex)}},
    [PC_OSC_DOUBLE_COMPLEX] = {2 * sizeof(double), {ARITHMETIC(double_complex)}},
    [PC_OSC_LONG_DOUBLE_COMPLEX] = {2 * sizeof(long double), {ARITHMETIC(long_double_complex)}},
    [PC_OSC_FLOAT128_COMPLEX] = {2 * sizeof(float128), {ARITHMETIC(float128_complex)}},
    [PC_OSC_SHORT_INT] = {sizeof(struct short_int_pair), {LOCATIONS(short_int)}},
    [PC_OSC_INT_INT] = {sizeof(struct int_int_pair), {LOCATIONS(int_int)}},
    [PC_OSC_LONG_INT] = {sizeof(struct long_int_pair), {LOCATIONS(long_int)}},
    [PC_OSC_FLOAT_INT] = {sizeof(struct float_int_pair), {LOCATIONS(float_int)}},
    [PC_OSC_DOUBLE_INT] = {sizeof(struct double_int_pair), {LOCATIONS(double_int)}},
    [PC_OSC_LONG_DOUBLE_INT] = {sizeof(struct long_double_int_pair), {LOCATIONS(long_double_int)}},
    [PC_OSC_FLOAT_FLOAT] = {sizeof(struct float_float_pair), {LOCATIONS(float_float)}},
    [PC_OSC_DOUBLE_DOUBLE] = {sizeof(struct double_double_pair), {LOCATIONS(double_double)}},
};
