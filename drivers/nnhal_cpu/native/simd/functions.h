/* Elementary functions of vectors, good to a few units in the last place. The polynomials are
 * minimax fits, with the highest power first. NaN passes through all of them. */
#pragma once

#include <float.h>
#include <math.h>

#include "simd/simd.h"

/* A function is one long chain of dependent instructions, so kernels send this many vectors through
 * it side by side. */
enum { INTERLEAVED = 4 };

INLINE Vec horner(Vec x, const float *coefficients, int count) {
    Vec result = v_set(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) result = v_fma(result, x, v_set(coefficients[i]));
    return result;
}

#define POLYNOMIAL(x, ...)                                                                         \
    horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

/* Adding this pushes a small number's fraction out of the float, and leaves it in the low bits. */
#define ROUNDER 0x1.8p23f
#define LOG2_E 1.44269504f
/* The logarithm of 2 in two parts. The first is short, so its multiples are exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f

#ifndef HAS_V_SCALE
/* `x` times 2 to a whole `exponent` of at most 250 either way, in two steps that cannot overflow.
 */
INLINE Vec v_scale(Vec x, Vec exponent) {
    Ints whole = (Ints)((Bits)(exponent + ROUNDER) - (Bits)v_set(ROUNDER)), half = whole >> 1;
    return x * (Vec)((Bits)(half + 127) << 23) * (Vec)((Bits)(whole - half + 127) << 23);
}
#endif

/* Splits exp(x) as 2^exponent * (1 + result). */
INLINE Vec split_exp(Vec x, Vec *exponent) {
    *exponent = v_fma(x, v_set(LOG2_E), v_set(ROUNDER)) - ROUNDER;
    Vec r = v_fma(*exponent, v_set(-LN2_LOW), v_fma(*exponent, v_set(-LN2_HIGH), x));
    Vec p = POLYNOMIAL(r, 0.00138825178f, 0.00836653821f, 0.0416672006f, 0.166665435f, 0.49999997f);
    return v_fma(p, r * r, r);
}

INLINE Vec v_exp(Vec x) {
    Vec exponent, rest = split_exp(v_clamp(x, v_set(-105), v_set(89)), &exponent);
    return v_scale(rest + 1, exponent);
}

INLINE Vec v_expm1(Vec x) {
    Vec exponent, rest = split_exp(v_clamp(x, v_set(-20), v_set(89)), &exponent);
    Vec half_power = v_scale(v_set(0.5f), exponent);
    return v_with_sign(v_abs(v_fma(half_power, rest, half_power - 0.5f) * 2), x);
}

/* The next two take half as long as v_exp, as they give 0 below 2^-125.5 and never a denormal: the
 * fit is that of twice the fraction's power, and the whole part, less one, goes straight into a
 * float's exponent. The result must lie from 2^-126.4 to 2^128.4. */
#define BIASED_ROUNDER (ROUNDER + 126)

/* 2 to the power of `x * factor`. */
INLINE Vec v_power(Vec x, float factor) {
    const Vec whole = v_fma(x, v_set(factor), v_set(BIASED_ROUNDER));
    const Vec r = v_fma(x, v_set(factor), BIASED_ROUNDER - whole);
    return (Vec)((Bits)whole << 23) *
           POLYNOMIAL(r, 0.00265294546f, 0.019343026f, 0.111014672f, 0.480444849f, 1.38629401f, 2);
}

/* 1 + exp(-x), with the precision that v_power loses for a large `x`. */
INLINE Vec one_plus_decay(Vec x) {
    const Vec whole = v_fma(x, v_set(-LOG2_E), v_set(BIASED_ROUNDER)),
              exponent = whole - BIASED_ROUNDER;
    const Vec r = v_fma(exponent, v_set(LN2_LOW), v_fma(exponent, v_set(LN2_HIGH), x));
    const Vec p = POLYNOMIAL(r, 0.00277650356f, -0.0167330764f, 0.0833344012f, -0.33333087f,
                             0.99999994f, -2, 2);
    return v_fma((Vec)((Bits)whole << 23), p, v_set(1));
}

INLINE Vec v_silu(Vec x) { return x / one_plus_decay(v_clamp(x, v_set(-88.9f), v_set(87))); }

INLINE Vec v_log(Vec x) {
    const uint32_t root_half = 0x3f3504f3;
    Mask denormal = v_less(x, v_set(FLT_MIN));
    Bits shifted = (Bits)v_select(denormal, x * 0x1p23f, x) - root_half;
    Vec exponent = __builtin_convertvector((Ints)shifted >> 23, Vec);
    exponent = v_select(denormal, exponent - 23, exponent);
    Vec f = (Vec)((shifted & 0x7fffffu) + root_half) - 1;
    Vec p = POLYNOMIAL(f, -0.0763449669f, 0.127615765f, -0.131601825f, 0.142017573f, -0.166233569f,
                       0.200012267f, -0.250008196f, 0.333333313f, -0.5f);
    Vec result = v_fma(exponent, v_set(LN2_HIGH), v_fma(p, f * f, exponent * LN2_LOW) + f);
    result = v_select(v_less(x, v_set(INFINITY)), result, x);
    result = v_select(v_less(x, v_zero()), v_set(NAN), result);
    return v_select(v_equal(x, v_zero()), v_set(-INFINITY), result);
}

/* The logarithm of the rounded sum, corrected for that rounding. */
INLINE Vec v_log1p(Vec x) {
    Vec sum = x + 1, error = (x - (sum - 1)) / sum;
    Vec result = v_log(sum) + v_select(v_equal(error, error), error, v_zero());
    return v_select(v_equal(sum, v_set(1)), x, result);
}

INLINE Vec v_sigmoid(Vec x) {
    Vec exponent, rest = split_exp(v_max(v_set(-105), -v_abs(x)), &exponent);
    Vec small = v_scale(rest + 1, exponent);
    return v_select(v_less(x, v_zero()), small, v_set(1)) / (small + 1);
}

INLINE Vec v_tanh(Vec x) {
    Vec size = v_abs(x), square = x * x;
    Vec p = POLYNOMIAL(square, -0.00571704563f, 0.020650588f, -0.0537434965f, 0.133314908f,
                       -0.333332837f);
    Vec near = v_fma(p * square, size, size), far = 1 - 2 / (v_exp(size + size) + 1);
    return v_with_sign(v_select(v_less(size, v_set(0.625f)), near, far), x);
}

/* The normal distribution's mass beyond `size`, which is not negative, from a fit of its logarithm.
 */
INLINE Vec normal_tail(Vec size) {
    return v_power(POLYNOMIAL(v_min(v_set(13.12f), size), -8.12780332e-09f, 3.55995496e-07f,
                              -6.09184053e-06f, 5.17211338e-05f, -0.000207508041f, -0.000124570375f,
                              0.00707230624f, -0.0525104739f, -0.459202647f, -1.15110576f, -1),
                   1);
}

INLINE Vec v_erf(Vec x) {
    Vec size = v_abs(x);
    Vec p = POLYNOMIAL(x * x, -0.000599943276f, 0.00499483664f, -0.0267677251f, 0.112818465f,
                       -0.376124978f, 0.128379151f);
    Vec far = v_fma(normal_tail(size * 1.41421356f), v_set(-2), v_set(1));
    return v_with_sign(v_select(v_less(size, v_set(0.92f)), v_fma(p, size, size), far), x);
}

INLINE Vec v_gelu(Vec x) {
    Vec tail = normal_tail(v_abs(x));
    return x * v_select(v_less(x, v_zero()), tail, 1 - tail);
}

INLINE Vec v_gelu_tanh(Vec x) {
    const Vec exponent = x * POLYNOMIAL(x * x, -0.10294324f, -2.3022082f);
    return x / (v_power(v_clamp(exponent, v_set(-126), v_set(128.25f)), 1) + 1);
}
