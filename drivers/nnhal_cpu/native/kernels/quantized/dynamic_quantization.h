/* Quantizes floats with parameters that were computed from them. */
#pragma once

#include "kernels/quantized/declarations.h"

/* Whole steps from the zero point. NaN gives the lowest. */
INLINE Ints quantize_steps(const DynamicParams *dynamic_params, bool divides, Vec x) {
    x = divides ? x / dynamic_params->factor : x * dynamic_params->factor;
    x = v_min(v_max(x, v_set(-dynamic_params->zero)), v_set(UINT8_MAX - dynamic_params->zero));
    return divides ? to_nearest(x)
                   : __builtin_convertvector(x + v_with_sign(v_set(NEARLY_HALF), x), Ints);
}
