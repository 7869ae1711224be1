/* The running softmax of attention. */
#pragma once

#include "simd/functions.h"

/* exp(x) where x is at most 0. What would be denormal is 0: it cannot matter beside the peak's 1.
 */
INLINE Vec weight_of(Vec x) { return v_power(v_max(v_set(-87.3f), x), LOG2_E); }

/* While a query has met only -inf, subtracting its peak would make NaNs. */
INLINE Vec finite_peak(Vec peak) {
    return v_select(v_equal(peak, v_set(-INFINITY)), v_zero(), peak);
}

/* Turns one vector of queries' scores into weights, and gives the factor for what came before. */
Vec KERNEL(weigh)(float *scores, int64_t keys, int64_t width, Vec *peak, Vec *total);
