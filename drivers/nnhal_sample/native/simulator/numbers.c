/* Converts between the stored formats and float32. Rounding is to nearest, and half to even. */
#include <math.h>
#include <nnhal/half.h>

#include "simulator.h"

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
            *values++ = nnhal_from_half(((const uint16_t *)elements)[i]);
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
            ((uint16_t *)elements)[i] = nnhal_to_half(*values++);
        else
            ((int8_t *)elements)[i] = to_int8(*values++, operand->scaling);
    }
}
