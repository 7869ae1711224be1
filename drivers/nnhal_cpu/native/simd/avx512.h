#pragma once

#include <immintrin.h>

#define KERNEL(name) name##_avx512

enum { LANES = 16, TILE_ROWS = 6, TILE_VECTORS = 4 };

typedef float Vec __attribute__((vector_size(64)));
typedef double Wide __attribute__((vector_size(64)));
typedef __mmask16 Mask;

INLINE Mask first_lanes(int count) { return (Mask)((1u << count) - 1); }

INLINE Vec v_set(float x) { return _mm512_set1_ps(x); }
INLINE Vec v_load(const float *p) { return _mm512_loadu_ps(p); }
INLINE void v_store(float *p, Vec x) { _mm512_storeu_ps(p, x); }
INLINE Wide v_load_wide(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }

INLINE Vec v_load_part(const float *p, int count) {
    if (__builtin_constant_p(count) && count == LANES)
        return v_load(p);
    return _mm512_maskz_loadu_ps(first_lanes(count), p);
}

INLINE void v_store_part(float *p, Vec x, int count) {
    if (__builtin_constant_p(count) && count == LANES)
        v_store(p, x);
    else
        _mm512_mask_storeu_ps(p, first_lanes(count), x);
}

/* ACCUMULATE is for the instructions whose intrinsics make GCC copy every accumulator in every
 * step. They need no compiler flag either, so the rest of a file cannot come to depend on them. */
#ifdef EMULATED_AVX512
#define IN_REGISTER(x) (void)(x)
#define ACCUMULATE(name, sums, a, b)                                                               \
    sums = (__typeof__(sums))emulated_##name((__m512i)(sums), (__m512i)(a), (__m512i)(b))
#else
#define IN_REGISTER(x) __asm__("" : "+v"(x))
#define ACCUMULATE(name, sums, a, b) __asm__(#name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#endif

INLINE Vec v_kept(Vec x) {
    IN_REGISTER(x);
    return x;
}

INLINE Vec v_fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec v_max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE Vec v_min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
INLINE Vec v_sqrt(Vec x) { return _mm512_sqrt_ps(x); }
INLINE Mask v_less(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE Mask v_equal(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
INLINE Vec v_select(Mask mask, Vec yes, Vec no) { return _mm512_mask_blend_ps(mask, no, yes); }

/* With AVX-512 BF16, which the driver asks the processor about before it runs any of this. */
#define HAS_BF16
INLINE Vec v_dot_bf16(Vec a, Vec b, Vec sums) {
    ACCUMULATE(vdpbf16ps, sums, a, b);
    return sums;
}

INLINE Vec v_pack_bf16(Vec first, Vec second) {
    Vec pairs = second;
    ACCUMULATE(vcvtne2ps2bf16, pairs, second, first);
    return pairs;
}

#define HAS_V_SCALE
INLINE Vec v_scale(Vec x, Vec exponent) { return _mm512_scalef_ps(x, exponent); }

#define v_permute(x, indices) (Vec) _mm512_permutexvar_ps((__m512i)(indices), x)

INLINE Vec zip_from(Vec a, Vec b, int first) {
    __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    return _mm512_permutex2var_ps(a, _mm512_add_epi32(order, _mm512_set1_epi32(first)), b);
}

INLINE Vec v_zip_low(Vec a, Vec b) { return zip_from(a, b, 0); }
INLINE Vec v_zip_high(Vec a, Vec b) { return zip_from(a, b, LANES / 2); }
