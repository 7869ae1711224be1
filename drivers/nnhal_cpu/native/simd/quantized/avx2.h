/* AVX2 multiplies bytes only into sums that saturate, so its products are of words, unless the
 * weights rule that out. */
#pragma once

#include "simd/quantized/copying.h"

INLINE Ints i_max(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE Bytes b_max(Bytes a, Bytes b) { return (Bytes)_mm256_max_epu8((__m256i)a, (__m256i)b); }
INLINE Ints to_nearest(Vec x) { return (Ints)_mm256_cvtps_epi32(x); }

/* As one statement, so that the compiler cannot gather products until the registers run out. */
INLINE Ints dot_words(Ints sums, Ints a, Ints b) {
    Ints products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(a), "x"(b));
    return sums;
}

/* Two steps of dot_bytes in three multiplications, where words take four. It is exact if the four
 * products that meet in an int16 fit it. */
#define HAS_DOT_BOUNDED
INLINE Ints dot_bounded(Ints sums, const Ints inputs[2], Ints weights, Ints next_weights) {
    static const Words ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    Ints first, second;
    __asm__("vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\tvpaddw %2, %1, %1\n\t"
            "vpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sums), "=&x"(first), "=&x"(second)
            : "x"(inputs[0]), "x"(inputs[1]), "x"(weights), "x"(next_weights), "m"(ones));
    return sums;
}

INLINE Ints i_load_bytes(const void *p, int count) {
    return (Ints)_mm256_cvtepu8_epi32(
        count == LANES ? _mm_loadl_epi64(p) : _mm256_castsi256_si128((__m256i)b_load(p, count)));
}

INLINE Ints i_load_words(const void *p, int count) {
    return (Ints)_mm256_cvtepu16_epi32(count == LANES
                                           ? _mm_loadu_si128(p)
                                           : _mm256_castsi256_si128((__m256i)b_load(p, 2 * count)));
}

INLINE __m128i to_words(Ints x) {
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                            _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE void i_store_bytes(void *p, Ints x, int count) {
    const __m128i words = to_words(x & 0xff);
    b_store(p, (Bytes)_mm256_castsi128_si256(_mm_packus_epi16(words, words)), 0, 1, count);
}

INLINE void i_store_words(void *p, Ints x, int count) {
    b_store(p, (Bytes)_mm256_castsi128_si256(to_words(x & 0xffff)), 0, 2, 2 * count);
}

INLINE Bytes narrow(const Vec x[4], int zero, int low) {
    __m256i words[2];
    UNROLL for (int i = 0; i < 2; i++) words[i] = _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(x[2 * i]), _mm256_cvtps_epi32(x[2 * i + 1])),
        _mm256_set1_epi16((short)zero));
    /* Some processors take several cycles to permute across the halves of a vector. */
    const __m256i bytes =
        _mm256_max_epu8(_mm256_packus_epi16(words[0], words[1]), _mm256_set1_epi8((char)low));
    const __m128i front = _mm256_castsi256_si128(bytes), back = _mm256_extracti128_si256(bytes, 1);
    return (Bytes)_mm256_setr_m128i(_mm_unpacklo_epi32(front, back),
                                    _mm_unpackhi_epi32(front, back));
}

/* The bytes of a table of 16 that `x` picks, or 0 where its top bit is set. */
#define HAS_B_PICK
INLINE Bytes b_pick(const uint8_t *table, Bytes x) {
    return (Bytes)_mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)), (__m256i)x);
}

INLINE Bytes b_by_top_bit(Bytes x, Bytes clear, Bytes set) {
    return (Bytes)_mm256_blendv_epi8((__m256i)clear, (__m256i)set, (__m256i)x);
}
