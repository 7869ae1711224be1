/* Products of the unsigned codes of weights with the signed levels of inputs, a byte each.
 *
 * A Tally gathers, for each lane, the products of the four bytes in it. Unless the processor
 * multiplies bytes into 32 bits, it has two sums of 16 bits for a lane. Those hold eight steps of
 * codes below 16 with no saturation, so codes of 8 bits go through it as two nibbles. */
#pragma once

#include "simd/quantized/integers.h"

typedef Ints Tally;

INLINE Bytes low_nibbles(Bytes x) { return x & 15; }

INLINE Bytes high_nibbles(Bytes x) {
#ifdef FOR_NEON
    return x >> 4;
#else
    return (Bytes)((Bits)x >> 4) & 15;
#endif
}

#ifdef HAS_DOT_BYTES
INLINE Tally tally_add(Tally tally, Bytes codes, Ints levels) {
    return dot_bytes(tally, (Ints)codes, levels);
}
INLINE Tally tally_start(Bytes codes, Ints levels) { return tally_add(i_set(0), codes, levels); }
INLINE Ints tally_times(Tally tally, int factor) { return tally * factor; }

#elif defined(FOR_AVX2)
INLINE Tally tally_start(Bytes codes, Ints levels) {
    return (Tally)_mm256_maddubs_epi16((__m256i)codes, (__m256i)levels);
}
/* As one statement, so that the compiler cannot gather products until the registers run out. */
INLINE Tally tally_add(Tally tally, Bytes codes, Ints levels) {
    Ints products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+x"(tally), "=&x"(products)
            : "x"(codes), "x"(levels));
    return tally;
}
INLINE Ints tally_times(Tally tally, int factor) {
    return (Ints)_mm256_madd_epi16((__m256i)tally, _mm256_set1_epi16((short)factor));
}

#else
INLINE Tally tally_start(Bytes codes, Ints levels) {
#ifdef FOR_NEON
    const int8x16_t a = (int8x16_t)codes, b = (int8x16_t)levels;
    return (Tally)vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
#else
    typedef uint16_t Halves __attribute__((vector_size(sizeof(Vec))));
    const Words even = (Words)((Halves)levels << 8) >> 8, odd = (Words)levels >> 8;
    return (Tally)(((Words)codes & 0xff) * even + ((Words)codes >> 8) * odd);
#endif
}
INLINE Tally tally_add(Tally tally, Bytes codes, Ints levels) {
    return (Tally)((Words)tally + (Words)tally_start(codes, levels));
}
INLINE Ints tally_times(Tally tally, int factor) {
#ifdef FOR_NEON
    return vpaddlq_s16((int16x8_t)tally) * factor;
#else
    return dot_words(i_set(0), tally, i_set(factor * 0x10001));
#endif
}
#endif

#if defined(HAS_DOT_BYTES)
enum { MIDDLE_CODE = BYTE_SIGN };
#elif defined(FOR_AVX2) || defined(FOR_NEON)
enum { MIDDLE_CODE = 0x80 };
#else
enum { MIDDLE_CODE = 0 };
#endif

/* The products with codes of 8 bits, counted from MIDDLE_CODE. Two of those fit 16 bits. */
INLINE Ints byte_products(Bytes codes, Ints levels) {
    codes ^= MIDDLE_CODE;
#ifdef FOR_AVX2
    /* One factor must be unsigned, so the other takes its sign. */
    levels = (Ints)_mm256_sign_epi8((__m256i)levels, (__m256i)codes);
    codes = (Bytes)_mm256_abs_epi8((__m256i)codes);
#endif
    if (MULTIPLIES_BYTES || MIDDLE_CODE != 0)
        return tally_times(tally_start(codes, levels), 1);
    return tally_times(tally_start(low_nibbles(codes), levels), 1) +
           tally_times(tally_start(high_nibbles(codes), levels), 16);
}

/* One step of a tile, with the four levels at `run + 4 * step` in every lane. */
INLINE Tally tally_step(Tally tally, Bytes codes, const int8_t *run, int step) {
#ifdef FOR_NEONDOT
    const int8x16_t a = (int8x16_t)codes, b = vld1q_s8(run + step / 4 * 16);
    tally = step ? tally : i_set(0);
    return step % 4 == 0   ? vdotq_laneq_s32(tally, a, b, 0)
           : step % 4 == 1 ? vdotq_laneq_s32(tally, a, b, 1)
           : step % 4 == 2 ? vdotq_laneq_s32(tally, a, b, 2)
                           : vdotq_laneq_s32(tally, a, b, 3);
#else
    const Ints levels = i_repeat(run + 4 * step);
    return step ? tally_add(tally, codes, levels) : tally_start(codes, levels);
#endif
}

/* Each lane gets the float at `p` that it picks, among the first LANES / 4, all of which are read.
 */
INLINE Vec v_spread(const float *p, Ints picks) {
#if defined(FOR_AVX512)
    return _mm512_permutexvar_ps((__m512i)picks, _mm512_castps128_ps512(_mm_loadu_ps(p)));
#elif defined(FOR_AVX2)
    double pair;
    memcpy(&pair, p, sizeof pair);
    return _mm256_permutevar_ps((__m256)_mm256_set1_pd(pair), (__m256i)picks);
#else
    (void)picks;
    return v_set(*p);
#endif
}
