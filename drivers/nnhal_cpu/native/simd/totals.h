#pragma once

#include "simd/simd.h"

/* Stores the totals of four vectors, in far fewer steps than four of v_total take. */
INLINE void v_store_totals(float *out, const Vec x[4]) {
#if defined(FOR_AVX512) || defined(FOR_AVX2)
    __m256 y[4], pairs[2];
    UNROLL for (int i = 0; i < 4; i++) {
        const union {
            Vec all;
            __m256 halves[LANES / 8];
        } parts = {x[i]};
        y[i] = parts.halves[0];
        if (LANES > 8)
            y[i] += parts.halves[LANES / 8 - 1];
    }
    UNROLL for (int i = 0; i < 2; i++) pairs[i] =
        _mm256_unpacklo_ps(y[2 * i], y[2 * i + 1]) + _mm256_unpackhi_ps(y[2 * i], y[2 * i + 1]);
    const __m256 all =
        _mm256_shuffle_ps(pairs[0], pairs[1], 0x44) + _mm256_shuffle_ps(pairs[0], pairs[1], 0xee);
    _mm_storeu_ps(out, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
#elif defined(FOR_NEON)
    v_store(out, vpaddq_f32(vpaddq_f32(x[0], x[1]), vpaddq_f32(x[2], x[3])));
#else
    const Vec a = v_zip_low(x[0], x[2]) + v_zip_high(x[0], x[2]);
    const Vec b = v_zip_low(x[1], x[3]) + v_zip_high(x[1], x[3]);
    v_store(out, v_zip_low(a, b) + v_zip_high(a, b));
#endif
}
