/* The kernels of the instruction set being compiled. */
#pragma once

#include "kernels/kernels.h"
#include "simd/simd.h"

#define DECLARE(result, name, parameters) result KERNEL(name) parameters;
EACH_KERNEL(DECLARE)
#undef DECLARE

#ifdef HAS_PAIRS
extern const Pairing KERNEL(pairing);
#define PAIRING (&KERNEL(pairing))
#else
#define PAIRING ((const Pairing *)NULL)
#endif
