/* One staged row times the commonest weights in blocks: codes of 4 bits, a float16 scale for each
 * run and one zero point. AVX2 multiplies those more slowly than memory delivers them, so the four
 * streams' sums are joined in 16 bits, and share all the work in floats. */
#include "kernels/quantized/declarations.h"

#ifdef FOR_AVX2
#include "simd/quantized/codes.h"

enum { VECTOR_BYTES = sizeof(Bytes), SCALES_AHEAD = 256 };
_Static_assert(STREAMS == 4, "each half of a vector has a lane for each stream");

/* A word has four products here, and sixteen in the end: at most 16 * 15 * 127. */
INLINE __m256i tally_of(const uint8_t *codes, const char *levels) {
    const Bytes both = (Bytes)v_kept((Vec)b_load(codes, VECTOR_BYTES));
    return _mm256_add_epi16(
        (__m256i)tally_start(low_nibbles(both), i_load(levels)),
        (__m256i)tally_start(high_nibbles(both), i_load(levels + VECTOR_BYTES)));
}

INLINE __m256i pair_of(const uint8_t *codes, int64_t apart, const char *levels) {
    const __m256i a = tally_of(codes, levels), b = tally_of(codes + apart, levels);
    return _mm256_add_epi16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

/* Each stream's sum for one run, then each one's for the next. */
INLINE Vec run_sums(const uint8_t *codes, int64_t apart, const char *levels) {
    const __m256i a = pair_of(codes, apart, levels), b = pair_of(codes + 2 * apart, apart, levels);
    const __m256i all = _mm256_add_epi16(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
    return to_floats(tally_times((Tally)all, 1));
}

/* In the same order. */
INLINE Vec run_scales(const uint16_t *scales, int64_t apart) {
    __m128i two[STREAMS];
    UNROLL for (int s = 0; s < STREAMS; s++) {
        int32_t bits;
        memcpy(&bits, scales + s * apart, sizeof bits);
        two[s] = _mm_cvtsi32_si128(bits);
    }
    return _mm256_cvtph_ps(
        _mm_unpacklo_epi32(_mm_unpacklo_epi16(two[0], two[1]), _mm_unpacklo_epi16(two[2], two[3])));
}

void KERNEL(multiply_nibbles)(float *out, const NibbleRows *w, const char *row, float *scratch) {
    const int64_t runs = w->depth / RUN, bytes = w->depth / 2;
    const float *steps = (const float *)(row + steps_offset(LEVELS_BY_VECTOR, w->depth));
    const float *sums = steps + padded_runs(w->depth);
    const Ints picks = {0, 0, 0, 0, 1, 1, 1, 1};
    for (int64_t run = 0; run < runs; run += 2) {
        v_store(scratch + run * LANES, v_spread(steps + run, picks));
        v_store(scratch + (run + 1) * LANES, v_spread(sums + run, picks) * -w->zero);
    }
    const int64_t code_stride = w->apart * bytes, scale_stride = w->apart * runs;
    const uint8_t *codes = w->codes;
    const uint16_t *scales = w->scales;
    /* A step takes half a line of each stream, so the odd and the even streams fetch in turn. */
    int64_t turn = 0;
    const int64_t distance = STREAM_AHEAD + w->further;
    for (int64_t i = 0; i < w->rows; i++) {
        for (int64_t at = 0; at < runs * (int64_t)sizeof *scales; at += CACHE_LINE)
            UNROLL for (int s = 0; s < STREAMS; s++) __builtin_prefetch(
                (const void *)((uintptr_t)(scales + s * scale_stride) + at + SCALES_AHEAD));
        Vec totals = v_zero();
        const float *terms = scratch;
        for (const char *levels = row; levels < row + w->depth; levels += 2 * RUN) {
            const uintptr_t ahead = (uintptr_t)codes + distance + turn;
            __builtin_prefetch((const void *)ahead);
            __builtin_prefetch((const void *)(ahead + 2 * code_stride));
            turn ^= code_stride;
            const Vec products =
                v_fma(run_sums(codes, code_stride, levels), v_load(terms), v_load(terms + LANES));
            totals = v_fma(products, run_scales(scales, scale_stride), totals);
            codes += VECTOR_BYTES, scales += 2, terms += 2 * LANES;
        }
        UNROLL for (int s = 0; s < STREAMS; s++) out[s * w->rows + i] =
            totals[s] + totals[STREAMS + s];
    }
}
#endif
