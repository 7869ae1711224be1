#include "operators/quantized/codings.h"

#include <math.h>

#include "loops/loops.h"
#include "operators/walk.h"

bool is_coded(const Tensor *tensor, uint32_t dtypes) {
    return DTYPE_BIT(tensor->dtype) & dtypes &&
           (tensor->quantization ? tensor->quantization->axis < 0 : tensor->dtype == NNHAL_FLOAT32);
}

nnhal_status support_coded(Check *check, const Tensor *tensor, uint32_t dtypes, const char *role) {
    SUPPORT_ONLY(!tensor->quantization || tensor->quantization->axis < 0,
                 "%s has a scale for each channel, only one scale is supported", role);
    SUPPORT_ONLY(is_coded(tensor, dtypes), "no quantized kernel with %s as %s",
                 dtype_name(tensor->dtype), role);
    return NNHAL_OK;
}

Coding coding_at(const Tensor *tensor, int64_t index) {
    static const Coding kinds[DTYPE_END] = {[NNHAL_INT8] = {STORAGE_BYTE, .flip = 0x80},
                                            [NNHAL_UINT8] = {.storage = STORAGE_BYTE},
                                            [NNHAL_INT16] = {STORAGE_WORD, .flip = 0x8000},
                                            [NNHAL_UINT16] = {.storage = STORAGE_WORD},
                                            [NNHAL_INT32] = {.storage = STORAGE_INT32},
                                            [NNHAL_FLOAT32] = {STORAGE_FLOAT, .scale = 1}};
    const nnhal_quantization *q = tensor->quantization;
    Coding coding = kinds[tensor->dtype];
    if (q) {
        coding.scale = q->scales[q->axis < 0 ? 0 : index];
        coding.zero = q->zero_points[q->axis < 0 ? 0 : index] + coding.flip;
    }
    return coding;
}

bool same_coding(const Tensor *a, const Tensor *b) {
    if (a->dtype != b->dtype || !is_coded(a, CODED_TYPES) || !is_coded(b, CODED_TYPES))
        return false;
    return coding_of(a).scale == coding_of(b).scale && coding_of(a).zero == coding_of(b).zero;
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

typedef struct Recoding {
    const QuantizedKernels *kernels;
    Plane planes[2];
} Recoding;

static void recode_tile(const void *argument, const Walk *walk, const int64_t *offsets,
                        int64_t rows, int64_t columns) {
    Recoding job = *(const Recoding *)argument;
    for (int i = 0; i < 2; i++) {
        job.planes[i].data += offsets[i] * storage_size(job.planes[i].coding.storage);
        job.planes[i].stride = row_stride(walk, i);
    }
    job.kernels->recode(&job.planes[0], &job.planes[1], rows, columns);
}

void recode_rows(const Call *call, Plane out, Plane x, int64_t rows, int64_t columns) {
    /* The kernel needs contiguous columns, so a single one is not merged away. */
    Walk walk = {2, 2, {rows, columns}, {{out.stride, 1}, {x.stride, 1}}, .tile_columns = 1};
    if (columns > 1)
        walk_shape(&walk, 2, (int64_t[]){rows, columns});
    walk_tiles(&walk, call->threads, 4, recode_tile,
               &(Recoding){call->context->quantized, {out, x}});
}

void settle_table(Table *table, int32_t from_flip, int32_t to_flip) {
    uint8_t *bytes = table->stored.bytes;
    for (int level = 0; level < LENGTH(table->levels); level++)
        bytes[level ^ from_flip] = (uint8_t)(table->levels[level] ^ to_flip);
    for (int i = 0; i < LENGTH(table->levels); i++)
        table->stored.changes[i] = i % 128 < 16 ? bytes[i] : bytes[i] ^ bytes[i - 16];
}
