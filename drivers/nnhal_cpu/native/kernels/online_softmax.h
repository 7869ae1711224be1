/* The online softmax of attention. */
#pragma once

#include "kernels/kernels.h"
#include "simd/functions.h"

INLINE Vec capped(Vec scores, float cap) { return cap ? v_tanh(scores / cap) * cap : scores; }

INLINE float mask_term(const Head *head, const void *mask, int64_t index) {
    if (head->boolean_mask)
        return ((const uint8_t *)mask)[index] ? 0 : -INFINITY;
    return ((const float *)mask)[index];
}

/* exp(x) where x is at most 0. What would be denormal is 0: it cannot matter beside the
 * maximum's 1. */
INLINE Vec exp_nonpositive(Vec x) { return v_power(v_max(v_set(-87.3f), x), LOG2_E); }

/* While a query has met only -inf, subtracting its maximum would make NaNs. */
INLINE Vec finite_max(Vec max) { return v_select(v_equal(max, v_set(-INFINITY)), v_zero(), max); }

/* Turns one vector of queries' scores into weights, and gives the factor for what came before. */
Vec KERNEL(online_softmax)(float *scores, int64_t keys, int64_t width, Vec *max, Vec *total);
