/* The quantized kernels of the instruction set being compiled. */
#pragma once

#include "kernels/quantized/kernels.h"
#include "simd/quantized/integers.h"

#define DECLARE(result, name, parameters) result KERNEL(name) parameters;
EACH_QUANTIZED_KERNEL(DECLARE)
#undef DECLARE
MultiplyNibbles KERNEL(multiply_nibbles);
