/* Any function of one byte, from a table of 256. */
#include "kernels/quantized/declarations.h"

/* Runs the statement for each vector of bytes in `rows` by `columns`. */
#define EACH_BYTES(...)                                                                            \
    for (int64_t row = 0; row < rows; row++) {                                                     \
        for (int64_t i = row * stride, end = i + columns; i < end; i += sizeof(Bytes)) {           \
            const int n = (int)lesser(sizeof(Bytes), end - i);                                     \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }

#ifdef FOR_AVX512
__attribute__((target("avx512vbmi"))) static void permute(const uint8_t *table, uint8_t *out,
                                                          const uint8_t *x, int64_t rows,
                                                          int64_t columns, int64_t stride) {
    __m512i parts[4];
    UNROLL for (int i = 0; i < 4; i++) parts[i] = _mm512_loadu_si512(table + 64 * i);
    EACH_BYTES(const __m512i at = (__m512i)b_load(x + i, n);
               const __m512i low = _mm512_permutex2var_epi8(parts[0], at, parts[1]);
               const __m512i high = _mm512_permutex2var_epi8(parts[2], at, parts[3]);
               b_store(out + i, (Bytes)_mm512_mask_blend_epi8(_mm512_movepi8_mask(at), low, high),
                       0, 4, n))
}
#endif

#ifdef HAS_B_PICK
/* In each half of the table, an index picks from all rows up to its own, and is negative after. */
INLINE Bytes pick_by_sixteen(const uint8_t *changes, Bytes x) {
    Bytes at = x & 0x7f, low = {0}, high = {0};
    UNROLL for (int first = 0; first < 128; first += 16) {
        low ^= b_pick(changes + first, at);
        high ^= b_pick(changes + 128 + first, at);
        at = (Bytes)v_kept((Vec)(at - 16));
    }
    return b_by_top_bit(x, low, high);
}
#endif

void KERNEL(look_up)(const Lookup *table, uint8_t *out, const uint8_t *x, int64_t rows,
                     int64_t columns, int64_t stride) {
    if (stride == columns) {
        columns *= rows;
        rows = 1;
    }
#ifdef FOR_AVX512
    if (__builtin_cpu_supports("avx512vbmi")) {
        permute(table->bytes, out, x, rows, columns, stride);
        return;
    }
#endif
#if defined(HAS_B_LOOK_UP)
    EACH_BYTES(b_store(out + i, b_look_up(table->bytes, b_load(x + i, n)), 0, 4, n))
#elif defined(HAS_B_PICK)
    EACH_BYTES(b_store(out + i, pick_by_sixteen(table->changes, b_load(x + i, n)), 0, 4, n))
#else
    EACH_BYTES(for (int j = 0; j < n; j++) out[i + j] = table->bytes[x[i + j]])
#endif
}
