/* The kernels of the instruction set being compiled. */
#pragma once

#include "kernels/kernels.h"
#include "simd/simd.h"

#define DECLARE(result, name, parameters) result KERNEL(name) parameters;
EACH_KERNEL(DECLARE)
#undef DECLARE

#ifdef HAS_BF16
extern const Bf16Kernels KERNEL(bf16);
#define BF16_KERNELS (&KERNEL(bf16))
#else
#define BF16_KERNELS ((const Bf16Kernels *)NULL)
#endif
