#include <nnhal/half.h>

#include "kernels/kernels.h"

int64_t integer_at(const KernelInput *input, int64_t index) {
    switch (input->dtype) {
    case NNHAL_INT8:
        return ((const int8_t *)input->data)[index];
    case NNHAL_INT16:
        return ((const int16_t *)input->data)[index];
    case NNHAL_INT32:
        return ((const int32_t *)input->data)[index];
    case NNHAL_INT64:
        return ((const int64_t *)input->data)[index];
    case NNHAL_UINT16:
        return ((const uint16_t *)input->data)[index];
    case NNHAL_UINT32:
        return ((const uint32_t *)input->data)[index];
    case NNHAL_UINT64: {
        const uint64_t value = ((const uint64_t *)input->data)[index];
        return value > INT64_MAX ? INT64_MAX : (int64_t)value;
    }
    default:
        return ((const uint8_t *)input->data)[index];
    }
}

double real_at(const KernelInput *input, int64_t index) {
    switch (input->dtype) {
    case NNHAL_FLOAT16:
        return nnhal_from_half(((const uint16_t *)input->data)[index]);
    case NNHAL_BFLOAT16:
        return nnhal_from_bfloat16(((const uint16_t *)input->data)[index]);
    case NNHAL_FLOAT32:
        return ((const float *)input->data)[index];
    case NNHAL_FLOAT64:
        return ((const double *)input->data)[index];
    default:
        return (double)integer_at(input, index);
    }
}
