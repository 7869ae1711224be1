/* NEON, with or without the dot product extension. */
#pragma once

#include "simd/quantized/copying.h"

INLINE Ints i_max(Ints a, Ints b) { return vmaxq_s32(a, b); }
INLINE Bytes b_max(Bytes a, Bytes b) { return vmaxq_u8(a, b); }
INLINE Ints to_nearest(Vec x) { return vcvtnq_s32_f32(x); }

/* A tile takes each operand apart once, and shares the halves among its sums. */
INLINE Ints dot_words(Ints sums, Ints a, Ints b) {
    sums = vmlal_s16(sums, vmovn_s32(a), vmovn_s32(b));
    return vmlal_s16(sums, vshrn_n_s32(a, 16), vshrn_n_s32(b, 16));
}

#ifdef FOR_NEONDOT
#define HAS_DOT_BYTES
/* The instruction cannot mix unsigned bytes with signed ones. */
#define BYTE_SIGN 0x80

INLINE Ints dot_bytes(Ints sums, Ints inputs, Ints weights) {
    return vdotq_s32(sums, (int8x16_t)inputs, (int8x16_t)weights);
}

/* Each lane of the result holds the bytes of the four `rows` at its index. */
INLINE void zip_bytes(Ints out[4], const Bytes rows[4]) {
    const uint8x16x2_t first = vzipq_u8(rows[0], rows[1]), last = vzipq_u8(rows[2], rows[3]);
    UNROLL for (int half = 0; half < 2; half++) {
        const uint16x8_t a = (uint16x8_t)first.val[half], b = (uint16x8_t)last.val[half];
        out[2 * half] = (Ints)vzip1q_u16(a, b);
        out[2 * half + 1] = (Ints)vzip2q_u16(a, b);
    }
}
#endif

INLINE Ints i_load_bytes(const void *p, int count) {
    const uint16x8_t words = vmovl_u8(vget_low_u8(load_front(p, count, LANES)));
    return (Ints)vmovl_u16(vget_low_u16(words));
}

INLINE Ints i_load_words(const void *p, int count) {
    return (Ints)vmovl_u16(vget_low_u16((uint16x8_t)load_front(p, 2 * count, 2 * LANES)));
}

INLINE Bytes low_words(Ints x) { return (Bytes)vuzp1q_u16((uint16x8_t)x, (uint16x8_t)x); }

INLINE void i_store_bytes(void *p, Ints x, int count) {
    b_store(p, vuzp1q_u8(low_words(x), low_words(x)), 0, 1, count);
}

INLINE void i_store_words(void *p, Ints x, int count) { b_store(p, low_words(x), 0, 2, 2 * count); }

INLINE Bytes narrow(const Vec x[4], int zero, int low) {
    int16x8_t words[2];
    UNROLL for (int i = 0; i < 2; i++) words[i] =
        vqaddq_s16(vqmovn_high_s32(vqmovn_s32(to_nearest(x[2 * i])), to_nearest(x[2 * i + 1])),
                   vdupq_n_s16((int16_t)zero));
    return vmaxq_u8(vqmovun_high_s16(vqmovun_s16(words[0]), words[1]), vdupq_n_u8((uint8_t)low));
}

/* The bytes of a table of 256 that `x` picks. A lookup leaves the lanes past its 64 as they are. */
#define HAS_B_LOOK_UP
INLINE Bytes b_look_up(const uint8_t *table, Bytes x) {
    Bytes result = {0};
    UNROLL for (int first = 0; first < 256; first += 64, x -= 64) result =
        vqtbx4q_u8(result, vld1q_u8_x4(table + first), x);
    return result;
}
