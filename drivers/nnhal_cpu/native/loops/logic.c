#include "loops/templates.h"

FAMILY(EACH_ORDERED, PREDICATE, equal, x == y)
FAMILY(EACH_ORDERED, PREDICATE, not_equal, x != y)
FAMILY(EACH_ORDERED, PREDICATE, less, x < y)
FAMILY(EACH_ORDERED, PREDICATE, less_equal, x <= y)
FAMILY(EACH_DISCRETE, BINARY, and, (x & y))
FAMILY(EACH_DISCRETE, BINARY, or, x | y)
FAMILY(EACH_DISCRETE, BINARY, xor, x ^ y)

EACH_BOOL(UNARY, not, !x)
EACH_INTEGER(UNARY, not, ~x)
TABLE(EACH_DISCRETE, not)

#define COUNT_FITS ((uint64_t)y < 8 * sizeof(T))
FAMILY(EACH_INTEGER, BINARY, shift_left, COUNT_FITS ? (uint64_t)x << y : 0)
FAMILY(EACH_INTEGER, BINARY, shift_right, COUNT_FITS ? (T)(x >> y) : (T)-IS_NEGATIVE(x))

#define SELECT(bits)                                                                               \
    static void select_##bits(int64_t count, void *out, const void *const *in) {                   \
        const uint8_t *condition = in[0];                                                          \
        const uint##bits##_t *xs = in[1], *ys = in[2];                                             \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const uint##bits##_t x = xs[i], y = ys[i];                                             \
            ((uint##bits##_t *)out)[i] = condition[i] ? x : y;                                     \
        }                                                                                          \
    }
SELECT(8)
SELECT(16)
SELECT(32)
SELECT(64)

Loop *const select_loops[9] = {[1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64};
