/* IEEE 754 half precision, as its bits. These are aids, and no part of the ABI. */
#ifndef NNHAL_HALF_H
#define NNHAL_HALF_H

#include <math.h>
#include <stdint.h>

static inline float nnhal_from_half(uint16_t half) {
    union {
        uint32_t bits;
        float value;
    } x = {(half & 0x7fffu) << 13};
    if ((half & 0x7c00) == 0x7c00)
        x.bits |= 0x7f800000;
    else
        x.value *= 0x1p112f; /* the difference of the exponents' biases; right for denormals too */
    x.bits |= (uint32_t)(half & 0x8000) << 16;
    return x.value;
}

/* From a double, as going through a float would round twice. */
static inline uint16_t nnhal_to_half(double value) {
    const uint16_t sign = signbit(value) ? 0x8000 : 0;
    union {
        double value;
        uint64_t bits;
    } x = {fabs(value)};
    if (!(x.value < 65520))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    if (x.value < 0x1p-14)
        return sign | (uint16_t)((x.value * 0x1p24 + 0x1p52) - 0x1p52);
    const uint64_t rounded = (x.bits + ((uint64_t)1 << 41) - 1 + (x.bits >> 42 & 1)) >> 42;
    return sign | (uint16_t)(rounded - ((1023 - 15) << 10));
}

#endif
