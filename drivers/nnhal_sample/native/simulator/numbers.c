/* Converts between the stored formats and float32. Rounding is to nearest, and half to even. */
#include <math.h>

#include "simulator.h"

typedef union {
    float value;
    uint32_t bits;
} word;

static float from_half(uint16_t half) {
    uint32_t size = half & 0x7FFF;
    word result = {.bits = size << 13};
    if (size >= 0x7C00)
        result.bits |= 0x7F800000; /* an infinity, or NaN */
    else if (size >= 0x0400)
        result.bits += (127 - 15) << 23;
    else
        result.value = (float)size * 0x1p-24f;
    result.bits |= (uint32_t)(half & 0x8000) << 16;
    return result.value;
}

static uint16_t to_half(float value) {
    word size = {fabsf(value)};
    uint32_t half;
    if (!(size.value < 65520))
        half = isnan(value) ? 0x7E00 : 0x7C00;
    else if (size.value < 0x1p-14f)
        half = (uint32_t)rintf(size.value * 0x1p24f);
    else /* A carry out of the 13 bits that are dropped rounds up, into the exponent if need be. */
        half = (size.bits - ((127 - 15) << 23) + 0xFFF + (size.bits >> 13 & 1)) >> 13;
    return (uint16_t)(half | (signbit(value) ? 0x8000 : 0));
}

static int8_t to_int8(float value, hw_scaling scaling) {
    float steps = (isnan(value) ? 0 : rintf(value / scaling.scale)) + (float)scaling.zero_point;
    return (int8_t)(steps < INT8_MIN ? INT8_MIN : steps > INT8_MAX ? INT8_MAX : steps);
}

void load(const hw_operand *operand, const hw_block *block, int64_t first, int64_t count,
          float *values) {
    const void *elements = block->bytes + operand->offset;
    const hw_scaling *scalings = (const void *)block->bytes;
    int64_t run = operand->channels ? element_count(operand) / operand->channels : 0;
    for (int64_t i = first; i < first + count; i++) {
        if (operand->format == HW_FLOAT16) {
            *values++ = from_half(((const uint16_t *)elements)[i]);
            continue;
        }
        int64_t stored = operand->format == HW_INT8 ? ((const int8_t *)elements)[i]
                                                    : ((const int32_t *)elements)[i];
        hw_scaling scaling = run ? scalings[i / run] : operand->scaling;
        *values++ = (float)(stored - scaling.zero_point) * scaling.scale;
    }
}

void store(const hw_operand *operand, hw_block *block, int64_t first, int64_t count,
           const float *values) {
    void *elements = block->bytes + operand->offset;
    for (int64_t i = first; i < first + count; i++) {
        if (operand->format == HW_FLOAT16)
            ((uint16_t *)elements)[i] = to_half(*values++);
        else
            ((int8_t *)elements)[i] = to_int8(*values++, operand->scaling);
    }
}
