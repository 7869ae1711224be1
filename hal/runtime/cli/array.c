#include "array.h"

#include <stdlib.h>

#include "nnhal/half.h"

const ElementType element_types[] = {
    [NNHAL_BOOL] = {"bool", 'b', 1},        [NNHAL_INT8] = {"int8", 'i', 1},
    [NNHAL_INT16] = {"int16", 'i', 2},      [NNHAL_INT32] = {"int32", 'i', 4},
    [NNHAL_INT64] = {"int64", 'i', 8},      [NNHAL_UINT8] = {"uint8", 'u', 1},
    [NNHAL_UINT16] = {"uint16", 'u', 2},    [NNHAL_UINT32] = {"uint32", 'u', 4},
    [NNHAL_UINT64] = {"uint64", 'u', 8},    [NNHAL_FLOAT16] = {"float16", 'f', 2},
    [NNHAL_FLOAT32] = {"float32", 'f', 4},  [NNHAL_FLOAT64] = {"float64", 'f', 8},
    [NNHAL_BFLOAT16] = {"bfloat16", 'f', 2}};

const char *array_measure(Array *array) {
    size_t size = element_types[array->dtype].size;
    bool empty = false;
    for (uint32_t axis = 0; axis < array->rank; axis++) {
        const uint64_t length = (uint64_t)array->shape[axis];
        if (length > PTRDIFF_MAX / size)
            return "its shape is too large";
        size *= length ? (size_t)length : 1;
        empty |= !length;
    }
    array->size = empty ? 0 : size;
    return NULL;
}

const char *array_allocate(Array *array) {
    const char *flaw = array_measure(array);
    return flaw ? flaw : (array->data = malloc(array->size + 1)) ? NULL : "out of memory";
}

void store_float(Array *array, size_t index, double value) {
    if (array->dtype == NNHAL_FLOAT16)
        ((uint16_t *)array->data)[index] = nnhal_to_half(value);
    else if (array->dtype == NNHAL_BFLOAT16)
        ((uint16_t *)array->data)[index] = nnhal_to_bfloat16(value);
    else if (array->dtype == NNHAL_FLOAT32)
        ((float *)array->data)[index] = (float)value;
    else
        ((double *)array->data)[index] = value;
}

void store_integer(Array *array, size_t index, uint64_t value) {
    const uint8_t size = element_types[array->dtype].size;
    if (size == 1)
        ((uint8_t *)array->data)[index] = (uint8_t)value;
    else if (size == 2)
        ((uint16_t *)array->data)[index] = (uint16_t)value;
    else if (size == 4)
        ((uint32_t *)array->data)[index] = (uint32_t)value;
    else
        ((uint64_t *)array->data)[index] = value;
}

double load_float(nnhal_dtype dtype, const void *data, size_t index) {
    return dtype == NNHAL_FLOAT16    ? nnhal_from_half(((const uint16_t *)data)[index])
           : dtype == NNHAL_BFLOAT16 ? nnhal_from_bfloat16(((const uint16_t *)data)[index])
           : dtype == NNHAL_FLOAT32  ? ((const float *)data)[index]
                                     : ((const double *)data)[index];
}

uint64_t load_integer(nnhal_dtype dtype, const void *data, size_t index) {
    const uint8_t size = element_types[dtype].size;
    const uint64_t bits = size == 1   ? ((const uint8_t *)data)[index]
                          : size == 2 ? ((const uint16_t *)data)[index]
                          : size == 4 ? ((const uint32_t *)data)[index]
                                      : ((const uint64_t *)data)[index];
    const uint64_t sign = element_types[dtype].kind == 'i' ? (uint64_t)1 << (8 * size - 1) : 0;
    return (bits ^ sign) - sign;
}
