/* One vocabulary over the instruction sets. Each file in kernels/ is compiled once for each.
 *
 * Vec holds LANES floats and Wide half as many doubles; C's arithmetic operators work on both.
 * v_max and v_min give their second
 * operand if either is NaN. A partial load or store touches only its first `count` elements, from 1
 * to LANES, and the load gives zeros for the others. A matrix tile is TILE_ROWS by TILE_VECTORS
 * accumulators, as many as the registers allow. v_kept holds a value in a register, where the
 * compiler would load it again for each use. v_accumulate is v_fma for the sums of a tile.
 *
 * With HAS_BF16, a lane may also hold two bfloat16. v_pack_bf16 rounds the elements of two
 * vectors into one, in order, and v_dot_bf16 adds to each lane the two products of its pairs. */
#pragma once

#include <string.h>

#include "base/sizes.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
/* Keeps one running pointer in an unrolled loop, where the compiler would spill an offset for each
 * turn. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

#if defined(FOR_AVX512)
#include "simd/avx512.h"
#elif defined(FOR_AVX2)
#include "simd/avx2.h"
#elif defined(FOR_NEON)
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

enum { PANEL = TILE_VECTORS * LANES };

typedef uint32_t Bits __attribute__((vector_size(sizeof(Vec))));
typedef int32_t Ints __attribute__((vector_size(sizeof(Vec))));

/* Follows the loop that adds to a tile's sums. Without it, GCC may keep a second copy of each sum
 * for the code after the loop, and spill those in every step. */
#ifdef IN_REGISTER
#define KEEP_IN_REGISTER IN_REGISTER
#else
#define KEEP_IN_REGISTER(sum) (void)(sum)
#endif

#ifndef HAS_V_ACCUMULATE
#define v_accumulate v_fma
#endif

/* Each lane takes the one that its index names. */
#ifndef v_permute
INLINE Vec v_permute(Vec x, Ints indices) {
    return (Vec){x[indices[0]], x[indices[1]], x[indices[2]], x[indices[3]]};
}
#endif

INLINE Vec v_zero(void) { return v_set(0); }
INLINE Vec v_abs(Vec x) { return (Vec)((Bits)x & 0x7fffffffu); }
/* For a `magnitude` that is not negative. */
INLINE Vec v_with_sign(Vec magnitude, Vec x) {
    return (Vec)((Bits)magnitude | ((Bits)x & 0x80000000u));
}
INLINE Vec v_clamp(Vec x, Vec low, Vec high) { return v_min(high, v_max(low, x)); }
/* These two give NaN if either operand is. */
INLINE Vec v_maximum(Vec a, Vec b) { return v_select(v_equal(a, a), v_max(a, b), a); }
INLINE Vec v_minimum(Vec a, Vec b) { return v_select(v_equal(a, a), v_min(a, b), a); }

/* A partial load that gives `filler` for the missing elements. */
INLINE Vec v_load_filled(const float *p, int count, float filler) {
    static const float indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (__builtin_constant_p(count) && count == LANES)
        return v_load(p);
    return v_select(v_less(v_load(indices), v_set(count)), v_load_part(p, count), v_set(filler));
}

/* The two halves of a vector meet in each round, until every lane holds the whole. */
#define V_ACROSS(name, combine)                                                                    \
    INLINE float name(Vec x) {                                                                     \
        UNROLL for (int round = 1; round < LANES; round *= 2) {                                    \
            Vec a = v_zip_low(x, x), b = v_zip_high(x, x);                                         \
            x = combine;                                                                           \
        }                                                                                          \
        return x[0];                                                                               \
    }
V_ACROSS(v_total, a + b)
V_ACROSS(v_greatest, v_maximum(a, b))
V_ACROSS(v_least, v_minimum(a, b))

INLINE double wide_total(Wide x) {
    double total = 0;
    UNROLL for (int i = 0; i < LANES / 2; i++) total += x[i];
    return total;
}

#ifndef HAS_V_TRANSPOSE
INLINE void v_transpose(Vec rows[LANES]) {
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        Vec zipped[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = v_zip_low(rows[i], rows[i + LANES / 2]);
            zipped[2 * i + 1] = v_zip_high(rows[i], rows[i + LANES / 2]);
        }
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}
#endif

/* Runs the statement for each vector of `length` elements, with `i` at its first element and `n`
 * the number that it holds. Whole vectors get a copy of their own, in which `n` is a constant. */
#define EACH_VECTOR(length, ...)                                                                   \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= (length); i += LANES) {                                                \
            const int n = LANES;                                                                   \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if (i < (length)) {                                                                        \
            const int n = (int)((length) - i);                                                     \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)
