/* The compiler's own vectors, which it maps to SSE2, NEON or plain scalars. */
#pragma once

#include <math.h>

#define KERNEL(name) name##_scalar

/* Arm has 32 vector registers, and x86 has 16. */
#ifdef __aarch64__
#include <arm_neon.h>
enum { LANES = 4, TILE_ROWS = 5, TILE_VECTORS = 4 };
#else
enum { LANES = 4, TILE_ROWS = 5, TILE_VECTORS = 2 };
#endif

typedef float Vec __attribute__((vector_size(16)));
typedef double Wide __attribute__((vector_size(16)));
typedef int32_t Mask __attribute__((vector_size(16)));

INLINE Vec v_set(float x) { return (Vec){x, x, x, x}; }
INLINE Wide v_load_wide(const float *p) { return (Wide){p[0], p[1]}; }
INLINE void v_store(float *p, Vec x) { memcpy(p, &x, sizeof x); }

INLINE Vec v_load(const float *p) {
    Vec x;
    memcpy(&x, p, sizeof x);
    return x;
}

/* Out of line, because unrolled kernels would hold hundreds of copies. */
static __attribute__((noinline, unused)) Vec load_few(const float *p, int count) {
    return (Vec){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}

static __attribute__((noinline, unused)) void store_few(float *p, Vec x, int count) {
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            p[i] = x[i];
}

INLINE Vec v_load_part(const float *p, int count) {
    return count == LANES ? v_load(p) : load_few(p, count);
}

INLINE void v_store_part(float *p, Vec x, int count) {
    if (count == LANES)
        v_store(p, x);
    else
        store_few(p, x, count);
}

INLINE Vec v_kept(Vec x) { return x; }

INLINE Vec v_fma(Vec a, Vec b, Vec c) {
#ifdef __aarch64__
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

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
