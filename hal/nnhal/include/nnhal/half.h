/* IEEE 754 half precision and bfloat16, as their bits. These are aids, and no part of the ABI. */
#ifndef NNHAL_HALF_H
#define NNHAL_HALF_H

#include <stdint.h>

static inline float nnhal_from_half(uint16_t half) {
    /* 2^112, the difference of the exponents' biases. Scaling is right for denormals too. */
    const float rebias = (float)((uint64_t)1 << 56) * (float)((uint64_t)1 << 56);
    union {
        uint32_t bits;
        float value;
    } x = {(half & 0x7fffu) << 13};
    if ((half & 0x7c00) == 0x7c00)
        x.bits |= 0x7f800000;
    else
        x.value *= rebias;
    x.bits |= (uint32_t)(half & 0x8000) << 16;
    return x.value;
}

/* From a double, as going through a float would round twice. */
static inline uint16_t nnhal_to_half(double value) {
    /* Adding 2^52 rounds to an integer. */
    const double shift = (double)((uint64_t)1 << 52);
    union {
        double value;
        uint64_t bits;
    } x = {value};
    const uint16_t sign = x.bits >> 48 & 0x8000;
    x.bits &= ~((uint64_t)1 << 63);
    if (!(x.value < 65520))
        return sign | (value != value ? 0x7e00 : 0x7c00);
    if (x.value < 1.0 / (1 << 14))
        return sign | (uint16_t)((x.value * (1 << 24) + shift) - shift);
    const uint64_t rounded = (x.bits + ((uint64_t)1 << 41) - 1 + (x.bits >> 42 & 1)) >> 42;
    return sign | (uint16_t)(rounded - ((1023 - 15) << 10));
}

static inline float nnhal_from_bfloat16(uint16_t bits) {
    union {
        uint32_t bits;
        float value;
    } x = {(uint32_t)bits << 16};
    return x.value;
}

static inline uint16_t nnhal_to_bfloat16(double value) {
    union {
        float value;
        uint32_t bits;
    } x = {(float)value};
    if (value != value)
        return (uint16_t)(x.bits >> 16 | 0x40);
    /* Rounding to a float may have made a tie of what was none. */
    const double excess = value < 0 ? x.value - value : value - x.value;
    const uint32_t up = excess > 0 ? 1 : excess < 0 ? 0 : x.bits >> 16 & 1;
    return (uint16_t)((x.bits + 0x7fff + up) >> 16);
}

#endif
