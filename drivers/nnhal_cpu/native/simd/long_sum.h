/* A sum of vectors that is kept in doubles, so that its error does not grow with its length. */
#pragma once

#include "simd/simd.h"

typedef struct LongSum {
    Wide low, high;
} LongSum;

INLINE void long_sum_add(LongSum *sum, Vec x) {
    float lanes[LANES];
    v_store(lanes, x);
    sum->low += v_load_wide(lanes);
    sum->high += v_load_wide(lanes + LANES / 2);
}

/* The sum over `divisor`, rounded once. */
INLINE Vec long_sum_value(const LongSum *sum, double divisor) {
    const Wide low = sum->low / divisor, high = sum->high / divisor;
    float lanes[LANES];
    UNROLL for (int i = 0; i < LANES / 2; i++) {
        lanes[i] = (float)low[i];
        lanes[LANES / 2 + i] = (float)high[i];
    }
    return v_load(lanes);
}
