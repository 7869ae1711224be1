#pragma once

#include <immintrin.h>

#define KERNEL(name) name##_avx2

enum { LANES = 8, TILE_ROWS = 6, TILE_VECTORS = 2 };

typedef float Vec __attribute__((vector_size(32)));
typedef double Wide __attribute__((vector_size(32)));
typedef __m256 Mask;

INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Vec v_set(float x) { return _mm256_set1_ps(x); }
INLINE Vec v_load(const float *p) { return _mm256_loadu_ps(p); }
INLINE void v_store(float *p, Vec x) { _mm256_storeu_ps(p, x); }
INLINE Wide v_load_wide(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }

INLINE Vec v_load_part(const float *p, int count) {
    return count == LANES ? v_load(p) : (Vec)_mm256_maskload_ps(p, first_lanes(count));
}

INLINE void v_store_part(float *p, Vec x, int count) {
    if (count == LANES)
        v_store(p, x);
    else
        _mm256_maskstore_ps(p, first_lanes(count), x);
}

INLINE Vec v_kept(Vec x) {
    __asm__("" : "+v"(x));
    return x;
}

INLINE Vec v_fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
/* With the intrinsic, GCC moves the sums of an unrolled loop from register to register. */
#define HAS_V_ACCUMULATE
INLINE Vec v_accumulate(Vec a, Vec b, Vec sums) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

INLINE Vec v_max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE Vec v_min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
INLINE Vec v_sqrt(Vec x) { return _mm256_sqrt_ps(x); }
INLINE Mask v_less(Vec a, Vec b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
INLINE Mask v_equal(Vec a, Vec b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
INLINE Vec v_select(Mask mask, Vec yes, Vec no) { return _mm256_blendv_ps(no, yes, mask); }

INLINE Vec v_zip_low(Vec a, Vec b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

INLINE Vec v_zip_high(Vec a, Vec b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}
