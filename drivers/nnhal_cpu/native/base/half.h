/* IEEE 754 half precision, as its bits. */
#pragma once

#include <math.h>

#include <nnhal/half.h>

static inline float from_half(uint16_t half) { return nnhal_from_half(half); }
static inline uint16_t to_half(double value) { return nnhal_to_half(value); }
