#include "base/half.h"
#include "kernels/declarations.h"

void KERNEL(widen_halves)(int64_t count, void *out, const void *const *in) {
    const uint16_t *x = in[0];
    float *y = out;
    int64_t i = 0;
#if defined(FOR_AVX2) || defined(FOR_AVX512)
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(y + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(x + i))));
#endif
    for (; i < count; i++)
        y[i] = from_half(x[i]);
}

void KERNEL(round_to_halves)(int64_t count, void *out, const void *const *in) {
    const float *x = in[0];
    uint16_t *y = out;
    int64_t i = 0;
#if defined(FOR_AVX2) || defined(FOR_AVX512)
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(y + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < count; i++)
        y[i] = to_half(x[i]);
}
