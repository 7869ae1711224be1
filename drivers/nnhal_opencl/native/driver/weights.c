/* Constants go to the device once for each context, in the form that its kernels read. */
#include <nnhal/half.h>

#include "base/system.h"
#include "driver/driver.h"

/* Of the squares that are transposed within the cache. */
enum { BLOCK = 32 };

static float float_at(const nnhal_tensor *tensor, int64_t at) {
    const uint16_t *halves = tensor->data;
    return tensor->dtype == NNHAL_FLOAT16    ? nnhal_from_half(halves[at])
           : tensor->dtype == NNHAL_BFLOAT16 ? nnhal_from_bfloat16(halves[at])
                                             : ((const float *)tensor->data)[at];
}

/* Only floats are rearranged, and they change only to float16 or float32. */
static void put_element(const nnhal_tensor *tensor, int64_t from, nnhal_dtype dtype, void *packed,
                        int64_t to) {
    if (dtype == NNHAL_FLOAT32)
        ((float *)packed)[to] = float_at(tensor, from);
    else if (dtype == NNHAL_FLOAT64)
        ((double *)packed)[to] = ((const double *)tensor->data)[from];
    else if (dtype == tensor->dtype)
        ((uint16_t *)packed)[to] = ((const uint16_t *)tensor->data)[from];
    else
        ((uint16_t *)packed)[to] = nnhal_to_half(float_at(tensor, from));
}

static void pack(const nnhal_tensor *tensor, const Packing *packing, void *packed) {
    const int64_t rows = packing->rows, columns = packing->columns;
    const int64_t count = nnhal_element_count(tensor);
    for (int64_t start = 0; start < count; start += rows * columns)
        for (int64_t top = 0; top < rows; top += BLOCK)
            for (int64_t column = 0; column < columns; column++)
                for (int64_t row = top; row < lesser(top + BLOCK, rows); row++)
                    put_element(tensor, start + row * columns + column, packing->dtype, packed,
                                start + column * rows + row);
}

static nnhal_status upload(const Hardware *hardware, Storage *storage, nnhal_error *error) {
    const nnhal_tensor *tensor = storage->constant;
    void *packed = NULL;
    if (storage->packing.rows > 1 || storage->packing.dtype != tensor->dtype) {
        if (!(packed = malloc(storage->bytes)))
            return ocl_no_memory(error);
        pack(tensor, &storage->packing, packed);
    }
    const nnhal_status status = ocl_create_buffer(
        hardware, storage->bytes, packed ? packed : tensor->data, &storage->buffer, error);
    free(packed);
    if (tensor->mapped)
        drop_pages(tensor->data, tensor->data_size);
    return status;
}

nnhal_status ocl_upload_weights(nnhal_context *context, Storage *storage, nnhal_error *error) {
    const Packing *wanted = &storage->packing;
    Weights **bucket = &context->weights[wanted->id % WEIGHT_BUCKETS];
    for (const Weights *known = *bucket; known; known = known->next)
        if (known->packing.id == wanted->id && known->packing.dtype == wanted->dtype &&
            known->packing.rows == wanted->rows && known->packing.columns == wanted->columns) {
            storage->buffer = known->buffer;
            return NNHAL_OK;
        }
    Weights *weights = malloc(sizeof *weights);
    const nnhal_status status =
        weights ? upload(context->hardware, storage, error) : ocl_no_memory(error);
    if (status != NNHAL_OK) {
        free(weights);
        return status;
    }
    *weights = (Weights){*bucket, *wanted, storage->buffer};
    *bucket = weights;
    return NNHAL_OK;
}

void ocl_release_weights(nnhal_context *context) {
    for (int i = 0; i < WEIGHT_BUCKETS; i++)
        for (Weights *weights; (weights = context->weights[i]); free(weights)) {
            context->weights[i] = weights->next;
            ocl.ReleaseMemObject(weights->buffer);
        }
}
