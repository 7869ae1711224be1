#include "kernels/declarations.h"
#include "simd/stored.h"

void KERNEL(widen)(float *out, const void *x, int64_t count, nnhal_dtype dtype) {
    WITH_STORED_TYPE(dtype,
                     EACH_VECTOR(count, v_store_part(out + i, v_load_stored(type, x, i, n), n)));
}

void KERNEL(float16_to_float32)(int64_t count, void *out, const void *const *in) {
    KERNEL(widen)(out, in[0], count, NNHAL_FLOAT16);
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
