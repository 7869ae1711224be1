/* Arithmetic on sizes, which are int64_t throughout: strides and offsets may be negative. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 16, CACHE_LINE = 64 };

/* More elements than any machine holds, yet few enough that sizes in bytes cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 48)
#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define FLOAT_BYTES ((int64_t)sizeof(float))

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t clamped(int64_t x, int64_t low, int64_t high) {
    return greater(low, lesser(x, high));
}

/* Rounds up for a positive divisor, whatever the sign of `a`. */
static inline int64_t ceil_div(int64_t a, int64_t b) { return a > 0 ? (a + b - 1) / b : a / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

static inline int64_t product(const int64_t *sizes, int64_t count) {
    int64_t result = 1;
    for (int64_t i = 0; i < count; i++)
        result *= sizes[i];
    return result;
}

/* Saturates at a size that no allocation can have, so that an overflow is an ordinary failure. */
static inline int64_t times(int64_t a, int64_t b) {
    const int64_t limit = MAX_ELEMENTS * 16;
    int64_t result;
    return __builtin_mul_overflow(a, b, &result) ? limit : lesser(result, limit);
}

static inline void dense_strides(int rank, const int64_t *shape, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape[axis];
    }
}
