/* Stands in for the compiler's header in a build with NNHAL_EMULATE_AVX512, so that the AVX-512
 * kernels run unchanged, and slowly, on any processor with AVX2. SIMDe has most instructions. */
#pragma once
#pragma GCC system_header

#include_next <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __m512 simde__m512
#define __m512d simde__m512d
#define __m512i simde__m512i
/* A function that asks for more of AVX-512 must not get the real instructions. */
#define target(features) unused
#define __builtin_cpu_supports(feature) 1

#define EMULATED static __attribute__((noinline, unused))

/* As in the processor, memory that the mask leaves out is not touched. */
EMULATED void copy_masked(void *to, const void *from, uint64_t mask, int size, int count) {
    for (int i = 0; i < count; i++)
        if (mask >> i & 1)
            memcpy((char *)to + i * size, (const char *)from + i * size, size);
}

#define MASKED_LOAD(Vector, size, mask, p)                                                         \
    ({                                                                                             \
        Vector loaded_ = {0};                                                                      \
        copy_masked(&loaded_, p, mask, size, sizeof loaded_ / size);                               \
        loaded_;                                                                                   \
    })
#define MASKED_STORE(size, p, mask, x)                                                             \
    ({                                                                                             \
        const __auto_type stored_ = x;                                                             \
        copy_masked(p, &stored_, mask, size, sizeof stored_ / size);                               \
    })

#define _mm_maskz_loadu_epi8(...) MASKED_LOAD(__m128i, 1, __VA_ARGS__)
#define _mm256_maskz_loadu_epi16(...) MASKED_LOAD(__m256i, 2, __VA_ARGS__)
#define _mm512_maskz_loadu_epi8(...) MASKED_LOAD(__m512i, 1, __VA_ARGS__)
#define _mm512_maskz_loadu_ps(...) MASKED_LOAD(__m512, 4, __VA_ARGS__)
#define _mm_mask_storeu_epi8(...) MASKED_STORE(1, __VA_ARGS__)
#define _mm256_mask_storeu_epi8(...) MASKED_STORE(1, __VA_ARGS__)
#define _mm256_mask_storeu_epi16(...) MASKED_STORE(2, __VA_ARGS__)
#define _mm512_mask_storeu_epi8(...) MASKED_STORE(1, __VA_ARGS__)
#define _mm512_mask_storeu_epi16(...) MASKED_STORE(2, __VA_ARGS__)
#define _mm512_mask_storeu_ps(...) MASKED_STORE(4, __VA_ARGS__)

#define VECTOR(type, count) type __attribute__((vector_size(count * sizeof(type))))
#define CONVERTED(x, from, to, count)                                                              \
    __builtin_convertvector((VECTOR(from, count))(x), VECTOR(to, count))

#define _mm512_cvtepi32_epi8(x) ((__m128i)CONVERTED(x, int32_t, int8_t, 16))
#define _mm512_cvtepi32_epi16(x) ((__m256i)CONVERTED(x, int32_t, int16_t, 16))
#define _mm512_cvtepu8_epi32(x) ((__m512i)CONVERTED(x, uint8_t, int32_t, 16))
#define _mm512_cvtepu16_epi32(x) ((__m512i)CONVERTED(x, uint16_t, int32_t, 16))
#define _mm512_cvtps_pd(x) ((__m512d)CONVERTED(x, float, double, 8))

typedef union Halves {
    __m512 all;
    __m256 half[2];
} Halves;

EMULATED __m512i emulated_cvtps_epi32(__m512 x) {
    Halves y = {x};
    for (int i = 0; i < 2; i++)
        y.half[i] = (__m256)_mm256_cvtps_epi32(y.half[i]);
    return (__m512i)y.all;
}
#define _mm512_cvtps_epi32 emulated_cvtps_epi32

EMULATED __m512 emulated_cvtph_ps(__m256i x) {
    return (Halves){.half = {_mm256_cvtph_ps(_mm256_castsi256_si128(x)),
                             _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))}}
        .all;
}
#define _mm512_cvtph_ps emulated_cvtph_ps

/* SIMDe's overflows in the power, where the processor scales exactly. */
EMULATED __m512 emulated_scalef_ps(__m512 x, __m512 exponent) {
    for (int i = 0; i < 16; i++)
        x[i] = isnan(exponent[i]) ? NAN : (float)(x[i] * exp2(floor(exponent[i])));
    return x;
}
#undef _mm512_scalef_ps
#define _mm512_scalef_ps emulated_scalef_ps

/* Out of line, as unrolled kernels full of these would take minutes to compile. */
EMULATED __m512 emulated_permutex2var_ps(__m512 a, __m512i order, __m512 b) {
    return simde_mm512_permutex2var_ps(a, order, b);
}
#undef _mm512_permutex2var_ps
#define _mm512_permutex2var_ps emulated_permutex2var_ps

EMULATED __m512 emulated_blend_ps(__mmask16 mask, __m512 no, __m512 yes) {
    return simde_mm512_mask_blend_ps(mask, no, yes);
}
#undef _mm512_mask_blend_ps
#define _mm512_mask_blend_ps emulated_blend_ps

/* The instructions that the kernels spell in assembly, each as `result = name(result, a, b)`. */

EMULATED __m512i emulated_vpdpbusd(__m512i sums, __m512i a, __m512i b) {
    return simde_mm512_dpbusd_epi32(sums, a, b);
}

EMULATED __m512i emulated_vpdpwssd(__m512i sums, __m512i a, __m512i b) {
    return simde_mm512_add_epi32(sums, simde_mm512_madd_epi16(a, b));
}

typedef VECTOR(uint32_t, 8) EightWords;

/* The bfloat16 instructions take denormals for zeros, and give none. */
static inline __m256 flushed(EightWords x) {
    return (__m256)(x & ((EightWords)((x & 0x7f800000) != 0) | 0x80000000));
}

EMULATED __m512i emulated_vdpbf16ps(__m512i sums, __m512i a, __m512i b) {
    Halves y = {(__m512)sums}, left = {(__m512)a}, right = {(__m512)b};
    for (int i = 0; i < 2; i++) {
        const EightWords p = (EightWords)left.half[i], q = (EightWords)right.half[i];
        __m256 sum = flushed((EightWords)y.half[i]);
        sum = _mm256_fmadd_ps(flushed(p & 0xffff0000), flushed(q & 0xffff0000), sum);
        sum = _mm256_fmadd_ps(flushed(p << 16), flushed(q << 16), sum);
        y.half[i] = flushed((EightWords)sum);
    }
    return (__m512i)y.all;
}

/* The second operand becomes the lower half of the result. */
EMULATED __m512i emulated_vcvtne2ps2bf16(__m512i unused, __m512i high, __m512i low) {
    VECTOR(uint16_t, 32) y;
    for (int i = 0; i < 32; i++) {
        const uint32_t x = ((VECTOR(uint32_t, 16))(i < 16 ? low : high))[i % 16];
        y[i] = (x & 0x7fffffff) > 0x7f800000 ? x >> 16 | 0x40
               : x & 0x7f800000              ? (x + 0x7fff + (x >> 16 & 1)) >> 16
                                             : x >> 16 & 0x8000;
    }
    return (__m512i)y;
}
