/* AVX-512 with VNNI. */
#pragma once

#define HAS_DOT_BYTES

INLINE Ints i_max(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE Bytes b_max(Bytes a, Bytes b) { return (Bytes)_mm512_max_epu8((__m512i)a, (__m512i)b); }
INLINE Ints to_nearest(Vec x) { return (Ints)_mm512_cvtps_epi32(x); }

INLINE Ints dot_bytes(Ints sums, Ints unsigned_bytes, Ints signed_bytes) {
    ACCUMULATE(vpdpbusd, sums, unsigned_bytes, signed_bytes);
    return sums;
}

INLINE Ints dot_words(Ints sums, Ints a, Ints b) {
    ACCUMULATE(vpdpwssd, sums, a, b);
    return sums;
}

#define IS_WHOLE(count, all) (__builtin_constant_p(count) && (count) == (all))

INLINE Ints i_load_bytes(const void *p, int count) {
    return (Ints)_mm512_cvtepu8_epi32(
        IS_WHOLE(count, LANES) ? _mm_loadu_si128(p) : _mm_maskz_loadu_epi8(first_lanes(count), p));
}

INLINE Ints i_load_words(const void *p, int count) {
    return (Ints)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), p));
}

INLINE void i_store_bytes(void *p, Ints x, int count) {
    _mm_mask_storeu_epi8(p, first_lanes(count), _mm512_cvtepi32_epi8((__m512i)x));
}

INLINE void i_store_words(void *p, Ints x, int count) {
    _mm256_mask_storeu_epi16(p, first_lanes(count), _mm512_cvtepi32_epi16((__m512i)x));
}

INLINE __mmask64 first_bytes(int count) { return ~(uint64_t)0 >> (64 - count); }

INLINE Bytes b_load(const void *p, int count) {
    return (Bytes)(IS_WHOLE(count, 64) ? _mm512_loadu_si512(p)
                                       : _mm512_maskz_loadu_epi8(first_bytes(count), p));
}

/* Stores the first `count` bytes of `quarters` quarters of `x`, from quarter `first` on. */
INLINE void b_store(void *p, Bytes x, int first, int quarters, int count) {
    const __m512i all = (__m512i)x;
    if (quarters == 1)
        _mm_mask_storeu_epi8(p, first_bytes(count),
                             first == 0   ? _mm512_castsi512_si128(all)
                             : first == 1 ? _mm512_extracti32x4_epi32(all, 1)
                             : first == 2 ? _mm512_extracti32x4_epi32(all, 2)
                                          : _mm512_extracti32x4_epi32(all, 3));
    else if (quarters == 2)
        _mm256_mask_storeu_epi8(p, first_bytes(count),
                                first ? _mm512_extracti64x4_epi64(all, 1)
                                      : _mm512_castsi512_si256(all));
    else
        _mm512_mask_storeu_epi8(p, first_bytes(count), all);
}

/* Packing and unpacking stay within quarters of a vector, which this makes up for. */
INLINE __m512i cross_quarters(__m512i x) {
    return _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), x);
}

/* max(round(x) + zero, low), for an `x` that does not make it more than 255. */
INLINE Bytes narrow(const Vec x[4], int zero, int low) {
    __m512i words[2];
    UNROLL for (int i = 0; i < 2; i++) words[i] = _mm512_adds_epi16(
        _mm512_packs_epi32(_mm512_cvtps_epi32(x[2 * i]), _mm512_cvtps_epi32(x[2 * i + 1])),
        _mm512_set1_epi16((short)zero));
    return (Bytes)_mm512_max_epu8(cross_quarters(_mm512_packus_epi16(words[0], words[1])),
                                  _mm512_set1_epi8((char)low));
}

/* Each lane of the result holds the bytes of the four `rows` at its index. */
INLINE void zip_bytes(Ints out[4], const Bytes rows[4]) {
    __m512i r[4];
    UNROLL for (int i = 0; i < 4; i++) r[i] = cross_quarters((__m512i)rows[i]);
    const __m512i a = _mm512_unpacklo_epi8(r[0], r[1]), b = _mm512_unpacklo_epi8(r[2], r[3]);
    const __m512i c = _mm512_unpackhi_epi8(r[0], r[1]), d = _mm512_unpackhi_epi8(r[2], r[3]);
    out[0] = (Ints)_mm512_unpacklo_epi16(a, b);
    out[1] = (Ints)_mm512_unpackhi_epi16(a, b);
    out[2] = (Ints)_mm512_unpacklo_epi16(c, d);
    out[3] = (Ints)_mm512_unpackhi_epi16(c, d);
}

/* The bytes of a table of 16 that `x` picks, or 0 where its top bit is set. */
#define HAS_B_PICK
INLINE Bytes b_pick(const uint8_t *table, Bytes x) {
    return (Bytes)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)),
                                      (__m512i)x);
}

INLINE Bytes b_by_top_bit(Bytes x, Bytes clear, Bytes set) {
    return (Bytes)_mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)x), (__m512i)clear,
                                         (__m512i)set);
}
