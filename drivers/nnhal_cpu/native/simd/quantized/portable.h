#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "simd/quantized/copying.h"

INLINE Ints i_max(Ints a, Ints b) { return (Ints)v_select(a > b, (Vec)a, (Vec)b); }
INLINE Bytes b_max(Bytes a, Bytes b) { return (Bytes)v_select((Mask)(a > b), (Vec)a, (Vec)b); }

/* For magnitudes below 2^22. */
INLINE Ints to_nearest(Vec x) { return (Ints)((Bits)(x + WHOLE) - (Bits)v_set(WHOLE)); }

INLINE Ints dot_words(Ints sums, Ints a, Ints b) {
#ifdef __SSE2__
    const Bits pairs = (Bits)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    const Ints low = ((Ints)((Bits)a << 16) >> 16) * ((Ints)((Bits)b << 16) >> 16);
    const Bits pairs = (Bits)low + (Bits)((a >> 16) * (b >> 16));
#endif
    return (Ints)((Bits)sums + pairs);
}

INLINE Ints i_load_bytes(const void *p, int count) {
    const Bytes x = load_front(p, count, LANES);
    return (Ints){x[0], x[1], x[2], x[3]};
}

INLINE Ints i_load_words(const void *p, int count) {
    const Words x = (Words)load_front(p, 2 * count, 2 * LANES);
    return (Ints){x[0], x[1], x[2], x[3]} & 0xffff;
}

INLINE void i_store_bytes(void *p, Ints x, int count) {
    b_store(p, (Bytes){x[0], x[1], x[2], x[3]}, 0, 1, count);
}

INLINE void i_store_words(void *p, Ints x, int count) {
    b_store(p, (Bytes)(Words){x[0], x[1], x[2], x[3]}, 0, 2, 2 * count);
}

static __attribute__((noinline, unused)) Bytes narrow(const Vec x[4], int zero, int low) {
    typedef int32_t Sixteen __attribute__((vector_size(4 * sizeof(Vec))));
    union {
        Ints quarters[4];
        Sixteen all;
    } levels;
    UNROLL for (int i = 0; i < 4; i++) levels.quarters[i] =
        to_nearest(v_max(x[i], v_set(low - zero))) + zero;
    return __builtin_convertvector(levels.all, Bytes);
}
