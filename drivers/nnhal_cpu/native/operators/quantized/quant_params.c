#include "operators/quantized/quant_params.h"

#include <math.h>

#include "loops/loops.h"
#include "operators/iterator.h"

bool is_per_tensor(const Tensor *tensor, uint32_t dtypes) {
    return DTYPE_BIT(tensor->dtype) & dtypes &&
           (tensor->quantization ? tensor->quantization->axis < 0 : tensor->dtype == NNHAL_FLOAT32);
}

nnhal_status support_per_tensor(Check *check, const Tensor *tensor, uint32_t dtypes,
                                const char *role) {
    SUPPORT_ONLY(!tensor->quantization || tensor->quantization->axis < 0,
                 "%s has a scale for each channel, only one scale is supported", role);
    SUPPORT_ONLY(is_per_tensor(tensor, dtypes), "no quantized kernel with %s as %s",
                 dtype_name(tensor->dtype), role);
    return NNHAL_OK;
}

QuantParams quant_params_at(const Tensor *tensor, int64_t index) {
    static const QuantParams kinds[DTYPE_END] = {[NNHAL_INT8] = {STORAGE_BYTE, .flip = 0x80},
                                                 [NNHAL_UINT8] = {.storage = STORAGE_BYTE},
                                                 [NNHAL_INT16] = {STORAGE_WORD, .flip = 0x8000},
                                                 [NNHAL_UINT16] = {.storage = STORAGE_WORD},
                                                 [NNHAL_INT32] = {.storage = STORAGE_INT32},
                                                 [NNHAL_FLOAT32] = {STORAGE_FLOAT, .scale = 1}};
    const nnhal_quantization *q = tensor->quantization;
    QuantParams quant = kinds[tensor->dtype];
    if (q) {
        quant.scale = q->scales[q->axis < 0 ? 0 : index];
        quant.zero = q->zero_points[q->axis < 0 ? 0 : index] + quant.flip;
    }
    return quant;
}

bool same_quant_params(const Tensor *a, const Tensor *b) {
    if (a->dtype != b->dtype || !is_per_tensor(a, READ_TYPES) || !is_per_tensor(b, READ_TYPES))
        return false;
    return quant_params_of(a).scale == quant_params_of(b).scale &&
           quant_params_of(a).zero == quant_params_of(b).zero;
}

double load_real(const Tensor *tensor, const void *data, int64_t index, int64_t channel) {
    const nnhal_quantization *q = tensor->quantization;
    double stored;
    cast_loops[tensor->dtype][NNHAL_FLOAT64](
        1, &stored, (const void *[]){(const char *)data + index * dtype_size(tensor->dtype)});
    channel = q && q->axis >= 0 ? channel : 0;
    return q ? (stored - q->zero_points[channel]) * q->scales[channel] : stored;
}

void store_real(const Tensor *tensor, void *data, int64_t index, int64_t channel, double real) {
    const nnhal_quantization *q = tensor->quantization;
    const int64_t size = dtype_size(tensor->dtype);
    if (q) {
        const double span = ldexp(1, 8 * (int)size);
        const double low = tensor->dtype >= NNHAL_UINT8 ? 0 : -span / 2;
        channel = q->axis < 0 ? 0 : channel;
        real = (isnan(real) ? 0 : rint(real / q->scales[channel])) + q->zero_points[channel];
        real = fmax(low, fmin(real, low + span - 1));
    }
    cast_loops[NNHAL_FLOAT64][tensor->dtype](1, (char *)data + index * size,
                                             (const void *[]){&real});
}

typedef struct RequantizeJob {
    const QuantizedKernels *kernels;
    Plane planes[2];
} RequantizeJob;

static void requantize_tile(const void *argument, const Iterator *iterator, const int64_t *offsets,
                            int64_t rows, int64_t columns) {
    RequantizeJob job = *(const RequantizeJob *)argument;
    for (int i = 0; i < 2; i++) {
        job.planes[i].data += offsets[i] * storage_size(job.planes[i].quant.storage);
        job.planes[i].stride = row_stride(iterator, i);
    }
    job.kernels->requantize(&job.planes[0], &job.planes[1], rows, columns);
}

void requantize_rows(const Call *call, Plane out, Plane x, int64_t rows, int64_t columns) {
    /* The kernel needs contiguous columns, so a single one is not merged away. */
    Iterator iterator = {
        2, 2, {rows, columns}, {{out.stride, 1}, {x.stride, 1}}, .tile_columns = 1};
    if (columns > 1)
        coalesce_axes(&iterator, 2, (int64_t[]){rows, columns});
    for_each_tile(&iterator, call->threads, 4, requantize_tile,
                  &(RequantizeJob){call->context->quantized, {out, x}});
}

void build_table(Table *table, int32_t from_flip, int32_t to_flip) {
    uint8_t *bytes = table->stored.bytes;
    for (int level = 0; level < LENGTH(table->levels); level++)
        bytes[level ^ from_flip] = (uint8_t)(table->levels[level] ^ to_flip);
    for (int i = 0; i < LENGTH(table->levels); i++)
        table->stored.changes[i] = i % 128 < 16 ? bytes[i] : bytes[i] ^ bytes[i - 16];
}
