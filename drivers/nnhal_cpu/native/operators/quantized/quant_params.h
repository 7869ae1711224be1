/* What all quantized operators share: the types that they take, and how those reach the kernels. */
#pragma once

#include "kernels/quantized/kernels.h"
#include "operators/checks.h"

/* An operator's flags, beside those of operators/operator.h. */
enum {
    /* Takes and gives int8 and uint8 in any mix, and reads their signs no sooner than it plans. */
    MIXES_SIGNS = 1 << 16,
    /* Its state starts with an Epilogue. */
    HAS_EPILOGUE = 1 << 17,
    /* Its state is a QuantizedElementwise. */
    IS_ELEMENTWISE = 1 << 18
};

enum {
    BYTE_TYPES = DTYPE_BIT(NNHAL_INT8) | DTYPE_BIT(NNHAL_UINT8),
    NARROW_TYPES = BYTE_TYPES | DTYPE_BIT(NNHAL_INT16) | DTYPE_BIT(NNHAL_UINT16),
    /* These two are what vector kernels write, and what they read. */
    WRITTEN_TYPES = NARROW_TYPES | DTYPE_BIT(NNHAL_FLOAT32),
    READ_TYPES = WRITTEN_TYPES | DTYPE_BIT(NNHAL_INT32)
};

/* Whether `tensor` is one of `dtypes`, and float32 or quantized with one scale. */
bool is_per_tensor(const Tensor *tensor, uint32_t dtypes);
/* Refuses the operation otherwise. */
nnhal_status support_per_tensor(Check *check, const Tensor *tensor, uint32_t dtypes,
                                const char *role);

/* Of a tensor of READ_TYPES, at an index along its quantized axis if it has one. */
QuantParams quant_params_at(const Tensor *tensor, int64_t index);
static inline QuantParams quant_params_of(const Tensor *tensor) {
    return quant_params_at(tensor, 0);
}
bool same_quant_params(const Tensor *a, const Tensor *b);

static inline Plane plane_of(const Tensor *tensor, const void *data, int64_t stride) {
    return (Plane){(char *)data, stride, false, quant_params_of(tensor)};
}

static inline Plane float_plane(const float *data, int64_t stride) {
    return (Plane){(char *)data, stride, false, {STORAGE_FLOAT, .scale = 1}};
}

/* Any one element of a float32 or quantized tensor, exactly. `channel` is as in quant_params_at. */
double load_real(const Tensor *tensor, const void *data, int64_t index, int64_t channel);
void store_real(const Tensor *tensor, void *data, int64_t index, int64_t channel, double real);

/* Shares kernels->requantize among the call's threads. */
void requantize_rows(const Call *call, Plane out, Plane x, int64_t rows, int64_t columns);

/* The operator of this number for tensors that are not quantized. */
static inline const Operator *plain_operator(nnhal_operator number) {
    return find_operator(&(Node){.number = number});
}

/* A function of one byte. `levels` holds whatever the signs of the tensors, and `stored` is made
 * from it once they are settled. */
typedef struct Table {
    uint8_t levels[256];
    Lookup stored;
} Table;

void build_table(Table *table, int32_t from_flip, int32_t to_flip);
