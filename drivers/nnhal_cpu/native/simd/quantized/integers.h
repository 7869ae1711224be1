/* Integer vectors, beside those of simd/simd.h.
 *
 * Ints holds LANES elements and Bytes four times as many. Narrow elements are loaded with zeros
 * above them and stored by their low bits. dot_words adds to each lane the two products of the
 * int16 in it, which cannot saturate; dot_bytes the four of uint8 and int8. Sums wrap around. */
#pragma once

#include "simd/simd.h"

typedef uint8_t Bytes __attribute__((vector_size(sizeof(Vec))));
typedef int16_t Words __attribute__((vector_size(sizeof(Vec))));

/* Adding this pushes a small number's fraction out of the float, rounding half to even. */
#define WHOLE 0x1.8p23f

INLINE Ints i_set(int32_t x) { return (Ints){0} + x; }
INLINE Ints i_load(const void *p) { return (Ints)v_load(p); }
INLINE void i_store(void *p, Ints x) { v_store(p, (Vec)x); }
INLINE Vec to_floats(Ints x) { return __builtin_convertvector(x, Vec); }

/* The four bytes at `p`, however it is aligned, in every lane. */
INLINE Ints i_repeat(const void *p) {
#ifdef FOR_NEON
    /* GCC would load one lane and then spread it, in a slot that a product could have had. */
    Ints x;
    __asm__("ld1r {%0.4s}, %1" : "=w"(x) : "Q"(*(const char (*)[4])p));
    return x;
#else
    int32_t x;
    memcpy(&x, p, sizeof x);
    return i_set(x);
#endif
}

#if defined(FOR_AVX512)
#include "simd/quantized/avx512.h"
#elif defined(FOR_AVX2)
#include "simd/quantized/avx2.h"
#elif defined(FOR_NEON)
#include "simd/quantized/neon.h"
#else
#include "simd/quantized/portable.h"
#endif

/* The height of a tile for weights in blocks, each of whose cells takes two registers. */
#if defined(FOR_AVX512)
enum { CODE_ROWS = 6 };
#elif defined(FOR_NEONDOT)
enum { CODE_ROWS = 5 };
#else
enum { CODE_ROWS = 4 };
#endif

/* What dot_bytes wants taken off the levels of its input: 0x80 if it multiplies int8 by int8. */
#ifndef BYTE_SIGN
#define BYTE_SIGN 0
#endif

#ifdef HAS_DOT_BYTES
enum { MULTIPLIES_BYTES = true };
#else
enum { MULTIPLIES_BYTES = false };

/* Slower than words, unless the weights come from memory: they are half as large. */
INLINE Ints dot_bytes(Ints sums, Ints inputs, Ints weights) {
    typedef uint16_t Halves __attribute__((vector_size(sizeof(Vec))));
    const Words even = (Words)((Halves)weights << 8) >> 8;
    sums = dot_words(sums, (Ints)((Halves)inputs & 0xff), (Ints)even);
    return dot_words(sums, (Ints)((Halves)inputs >> 8), (Ints)((Words)weights >> 8));
}
#endif

#ifdef HAS_DOT_BOUNDED
enum { MULTIPLIES_BOUNDED = true };
#else
enum { MULTIPLIES_BOUNDED = false };

INLINE Ints dot_bounded(Ints sums, const Ints inputs[2], Ints weights, Ints next_weights) {
    return dot_bytes(dot_bytes(sums, inputs[0], weights), inputs[1], next_weights);
}
#endif
