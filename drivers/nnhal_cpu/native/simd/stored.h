/* Loads of floats that are stored as float32, float16 or bfloat16. */
#pragma once

#include "base/dtypes.h"
#include "base/half.h"
#include "simd/simd.h"

/* Runs the statement with `type` as a constant that equals `dtype`. Any but the two types of 16
 * bits counts as float32. */
#define WITH_STORED_TYPE(dtype, ...)                                                               \
    do {                                                                                           \
        if ((dtype) == NNHAL_FLOAT16) {                                                            \
            const nnhal_dtype type = NNHAL_FLOAT16;                                                \
            __VA_ARGS__;                                                                           \
        } else if ((dtype) == NNHAL_BFLOAT16) {                                                    \
            const nnhal_dtype type = NNHAL_BFLOAT16;                                               \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            const nnhal_dtype type = NNHAL_FLOAT32;                                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE Vec v_load_halves(const uint16_t *p, bool brain) {
#if defined(FOR_AVX512)
    const __m256i x = _mm256_loadu_si256((const void *)p);
    return brain ? (Vec)((Bits)_mm512_cvtepu16_epi32(x) << 16) : (Vec)_mm512_cvtph_ps(x);
#elif defined(FOR_AVX2)
    const __m128i x = _mm_loadu_si128((const void *)p);
    return brain ? (Vec)((Bits)_mm256_cvtepu16_epi32(x) << 16) : (Vec)_mm256_cvtph_ps(x);
#elif defined(FOR_NEON)
    const uint16x4_t x = vld1_u16(p);
    return brain ? (Vec)vshll_n_u16(x, 16) : (Vec)vcvt_f32_f16(vreinterpret_f16_u16(x));
#else
    const Bits x = {p[0], p[1], p[2], p[3]};
    if (brain)
        return (Vec)(x << 16);
    /* The product moves the exponent's bias, and normalises a denormal. */
    const Bits size = (x & 0x7fff) << 13, finite = (Bits)((Vec)size * 0x1p112f);
    return (Vec)(finite | ((Bits)((Ints)size >= 0x0f800000) & 0x7f800000) | (x & 0x8000) << 16);
#endif
}

static __attribute__((noinline, unused)) Vec load_few_halves(const uint16_t *p, int count,
                                                             bool brain) {
    uint16_t few[LANES] = {0};
    memcpy(few, p, count * sizeof *p);
    return v_load_halves(few, brain);
}

/* As v_load_part, from element `at` on. */
INLINE Vec v_load_stored(nnhal_dtype type, const void *p, int64_t at, int count) {
    if (stored_size(type) == FLOAT_BYTES)
        return v_load_part((const float *)p + at, count);
    const uint16_t *halves = (const uint16_t *)p + at;
    return count == LANES ? v_load_halves(halves, type == NNHAL_BFLOAT16)
                          : load_few_halves(halves, count, type == NNHAL_BFLOAT16);
}
