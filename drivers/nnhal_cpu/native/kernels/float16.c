#include "base/half.h"
#include "kernels/declarations.h"

void KERNEL(float16_to_float32)(int64_t count, void *out, const void *const *in) {
    const uint16_t *x = in[0];
    float *y = out;
    int64_t i = 0;
#if defined(FOR_AVX2) || defined(FOR_AVX512)
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(y + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(x + i))));
#elif defined(FOR_NEON)
    for (; i + 4 <= count; i += 4)
        vst1q_f32(y + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(x + i))));
#endif
    for (; i < count; i++)
        y[i] = from_half(x[i]);
}

void KERNEL(float32_to_float16)(int64_t count, void *out, const void *const *in) {
    const float *x = in[0];
    uint16_t *y = out;
    int64_t i = 0;
#if defined(FOR_AVX2) || defined(FOR_AVX512)
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(y + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT));
#elif defined(FOR_NEON)
    for (; i + 4 <= count; i += 4)
        vst1_u16(y + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(x + i))));
#endif
    for (; i < count; i++)
        y[i] = to_half(x[i]);
}
