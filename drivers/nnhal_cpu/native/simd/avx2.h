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

/* A masked store takes AMD's processors a dozen cycles or more. */
static __attribute__((noinline, unused)) void store_few(float *p, Vec x, int count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(p, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (count & 2) {
        _mm_storel_pi((__m64 *)(p + (count & 4)), rest);
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(p + (count & 6), rest);
}

INLINE void v_store_part(float *p, Vec x, int count) {
    if (count == LANES)
        v_store(p, x);
    else if (count == LANES / 2)
        _mm_storeu_ps(p, _mm256_castps256_ps128(x));
    else
        store_few(p, x, count);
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

#define v_permute(x, indices) (Vec) _mm256_permutevar8x32_ps(x, (__m256i)(indices))

INLINE Vec v_zip_low(Vec a, Vec b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

INLINE Vec v_zip_high(Vec a, Vec b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

/* Only the last round crosses the halves of a vector, in half the instructions that zips take. */
#define HAS_V_TRANSPOSE
INLINE void v_transpose(Vec rows[LANES]) {
    Vec pairs[LANES], quads[LANES];
    UNROLL for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLL for (int i = 0; i < LANES; i += 2) {
        const int from = i / 4 * 4 + i % 4 / 2;
        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    UNROLL for (int i = 0; i < LANES / 2; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}
