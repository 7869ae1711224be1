#pragma once

#include "simd/simd.h"

/* Stores the totals of four vectors, or their greatest elements, in far fewer steps than four of
 * v_total take. The greatest may or may not be a NaN among them. */
INLINE void v_store_across(float *out, const Vec x[4], bool greatest) {
#if defined(FOR_AVX512) || defined(FOR_AVX2)
#define JOIN(a, b) (greatest ? _mm256_max_ps(a, b) : _mm256_add_ps(a, b))
    __m256 y[4], pairs[2];
    UNROLL for (int i = 0; i < 4; i++) {
        const union {
            Vec all;
            __m256 halves[LANES / 8];
        } parts = {x[i]};
        y[i] = parts.halves[0];
        if (LANES > 8)
            y[i] = JOIN(y[i], parts.halves[LANES / 8 - 1]);
    }
    UNROLL for (int i = 0; i < 2; i++) pairs[i] = JOIN(_mm256_unpacklo_ps(y[2 * i], y[2 * i + 1]),
                                                       _mm256_unpackhi_ps(y[2 * i], y[2 * i + 1]));
    const __m256 all = JOIN(_mm256_shuffle_ps(pairs[0], pairs[1], 0x44),
                            _mm256_shuffle_ps(pairs[0], pairs[1], 0xee));
    const __m128 low = _mm256_castps256_ps128(all), high = _mm256_extractf128_ps(all, 1);
    _mm_storeu_ps(out, greatest ? _mm_max_ps(low, high) : _mm_add_ps(low, high));
#else
#ifdef FOR_NEON
#define JOIN(a, b) (greatest ? vpmaxq_f32(a, b) : vpaddq_f32(a, b))
    v_store(out, JOIN(JOIN(x[0], x[1]), JOIN(x[2], x[3])));
#else
#define JOIN(a, b)                                                                                 \
    (greatest ? v_max(v_zip_low(a, b), v_zip_high(a, b)) : v_zip_low(a, b) + v_zip_high(a, b))
    const Vec even = JOIN(x[0], x[2]), odd = JOIN(x[1], x[3]);
    v_store(out, JOIN(even, odd));
#endif
#endif
#undef JOIN
}

INLINE void v_store_totals(float *out, const Vec x[4]) { v_store_across(out, x, false); }

INLINE void v_scatter_totals(float *out, int64_t stride, const Vec x[4]) {
    float totals[4];
    v_store_totals(totals, x);
    UNROLL for (int i = 0; i < 4; i++) out[i * stride] = totals[i];
}
