/* The compiler's own vectors, which it maps to SSE2, NEON or plain scalars. */
#pragma once

#include <math.h>

#define KERNEL(name) name##_scalar

enum { LANES = 4, TILE_ROWS = 5, TILE_VECTORS = 2 };

typedef float Vec __attribute__((vector_size(16)));
typedef double Wide __attribute__((vector_size(16)));
typedef int32_t Mask __attribute__((vector_size(16)));

INLINE Vec v_set(float x) { return (Vec){x, x, x, x}; }
INLINE Wide v_load_wide(const float *p) { return (Wide){p[0], p[1]}; }

#include "simd/unmasked.h"

INLINE Vec v_kept(Vec x) { return x; }

INLINE Vec v_fma(Vec a, Vec b, Vec c) { return a * b + c; }

INLINE Mask v_less(Vec a, Vec b) { return a < b; }
INLINE Mask v_equal(Vec a, Vec b) { return a == b; }

INLINE Vec v_select(Mask mask, Vec yes, Vec no) {
    return (Vec)((mask & (Mask)yes) | (~mask & (Mask)no));
}

INLINE Vec v_max(Vec a, Vec b) { return v_select(a > b, a, b); }
INLINE Vec v_min(Vec a, Vec b) { return v_select(a < b, a, b); }
INLINE Vec v_sqrt(Vec x) { return (Vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE Vec v_zip_low(Vec a, Vec b) { return (Vec){a[0], b[0], a[1], b[1]}; }
INLINE Vec v_zip_high(Vec a, Vec b) { return (Vec){a[2], b[2], a[3], b[3]}; }
