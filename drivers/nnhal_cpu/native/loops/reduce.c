#include <math.h>
#include <string.h>

#include "loops/templates.h"

/* `step` combines the total `t`, of type `Total`, with the element `x`. */
#define REDUCE(dtype, type, name, Total, start, step)                                              \
    static void reduce_##name##_##dtype(void *out, const void *xs, int64_t count,                  \
                                        int64_t stride) {                                          \
        typedef type T;                                                                            \
        Total t = start;                                                                           \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const T x = ((const T *)xs)[i * stride];                                               \
            t = step;                                                                              \
        }                                                                                          \
        *(T *)out = (T)t;                                                                          \
    }

#define SCAN(dtype, type, name, Total, step)                                                       \
    static void scan_##name##_##dtype(void *out, const void *xs, int64_t count, int64_t stride) {  \
        typedef type T;                                                                            \
        Total t = 0;                                                                               \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const T x = ((const T *)xs)[i * stride];                                               \
            t = i ? (Total)(step) : (Total)x;                                                      \
            ((T *)out)[i * stride] = (T)t;                                                         \
        }                                                                                          \
    }

#define BOTH(dtype, type, name, Total, start, step)                                                \
    REDUCE(dtype, type, name, Total, start, step) SCAN(dtype, type, name, Total, step)

#define LEAST ((T)((uint64_t)IS_SIGNED(T) << (8 * sizeof(T) - 1)))

EACH_INTEGER(BOTH, add, uint64_t, 0, t + x)
EACH_INTEGER(BOTH, mul, uint64_t, 1, (t * x))
EACH_INTEGER(BOTH, max, T, LEAST, x > t ? x : t)
EACH_INTEGER(BOTH, min, T, (T)~LEAST, x < t ? x : t)
EACH_BOOL(REDUCE, max, T, 0, t | x)
EACH_BOOL(REDUCE, min, T, 1, (t & x))
EACH_SINGLE(BOTH, add, double, 0, t + x)
EACH_DOUBLE(SCAN, add, double, t + x)
EACH_FLOAT(BOTH, mul, double, 1, (t * x))
EACH_FLOAT(BOTH, max, T, -INFINITY, x > t || isnan(x) ? x : t)
EACH_FLOAT(BOTH, min, T, INFINITY, x < t || isnan(x) ? x : t)

/* Pairwise, as there is no wider type to add in. */
static void reduce_add_NNHAL_FLOAT64(void *out, const void *xs, int64_t count, int64_t stride) {
    const double *x = xs;
    double first = 0, second = 0;
    if (count > 32) {
        reduce_add_NNHAL_FLOAT64(&first, x, count / 2, stride);
        reduce_add_NNHAL_FLOAT64(&second, x + count / 2 * stride, count - count / 2, stride);
    } else {
        for (int64_t i = 0; i < count; i++)
            first += x[i * stride];
    }
    *(double *)out = first + second;
}

AxisLoop *const reduce_loops[COMBINE_END][DTYPE_END] = {
    [COMBINE_ADD] = {EACH_NUMBER(TABLE_ENTRY, reduce_add)},
    [COMBINE_MUL] = {EACH_NUMBER(TABLE_ENTRY, reduce_mul)},
    [COMBINE_MAX] = {EACH_ORDERED(TABLE_ENTRY, reduce_max)},
    [COMBINE_MIN] = {EACH_ORDERED(TABLE_ENTRY, reduce_min)}};

AxisLoop *const scan_loops[COMBINE_END][DTYPE_END] = {
    [COMBINE_ADD] = {EACH_NUMBER(TABLE_ENTRY, scan_add)},
    [COMBINE_MUL] = {EACH_NUMBER(TABLE_ENTRY, scan_mul)},
    [COMBINE_MAX] = {EACH_NUMBER(TABLE_ENTRY, scan_max)},
    [COMBINE_MIN] = {EACH_NUMBER(TABLE_ENTRY, scan_min)}};

/* A NaN fails the comparison, so it becomes the best, and ends the search. */
#define ARG(dtype, T, name, no_better)                                                             \
    static void name##_##dtype(void *out, const void *xs, int64_t count, int64_t stride) {         \
        T best = *(const T *)xs;                                                                   \
        int64_t index = 0;                                                                         \
        for (int64_t i = 1; i < count && !isnan((double)best); i++) {                              \
            const T x = ((const T *)xs)[i * stride];                                               \
            if (!(x no_better best)) {                                                             \
                best = x;                                                                          \
                index = i;                                                                         \
            }                                                                                      \
        }                                                                                          \
        *(int64_t *)out = index;                                                                   \
    }
EACH_NUMBER(ARG, arg_max, <=)
EACH_NUMBER(ARG, arg_min, >=)

AxisLoop *const arg_max_loops[DTYPE_END] = {EACH_NUMBER(TABLE_ENTRY, arg_max)};
AxisLoop *const arg_min_loops[DTYPE_END] = {EACH_NUMBER(TABLE_ENTRY, arg_min)};

#define TOP_BIT ((uint64_t)1 << 63)

static uint64_t float_key(double x) {
    uint64_t bits;
    x += 0.0; /* -0 ties with 0 */
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? UINT64_MAX : bits & TOP_BIT ? ~bits : bits | TOP_BIT;
}

#define KEYS(dtype, type, expression)                                                              \
    static void keys_##dtype(void *out, const void *xs, int64_t count, int64_t stride) {           \
        typedef type T;                                                                            \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const T x = ((const T *)xs)[i * stride];                                               \
            ((uint64_t *)out)[i] = expression;                                                     \
        }                                                                                          \
    }
EACH_INTEGER(KEYS, (uint64_t)x ^ (IS_SIGNED(T) ? TOP_BIT : 0))
EACH_FLOAT(KEYS, float_key(x))

AxisLoop *const sort_key_loops[DTYPE_END] = {EACH_NUMBER(TABLE_ENTRY, keys)};
