/* Floats as steps of a grid that was fitted to them. */
#pragma once

#include "kernels/quantized/declarations.h"

/* Whole steps from the zero point. NaN gives the lowest. */
INLINE Ints steps_on(const Grid *grid, bool divides, Vec x) {
    x = divides ? x / grid->factor : x * grid->factor;
    x = v_min(v_max(x, v_set(-grid->zero)), v_set(UINT8_MAX - grid->zero));
    return divides ? to_nearest(x)
                   : __builtin_convertvector(x + v_with_sign(v_set(NEARLY_HALF), x), Ints);
}
