/* CacheWrite and RotaryEmbedding. Both iterate over whole rows of the last axis. */
#include "operators/decoding.h"

#include <string.h>

#include "loops/loops.h"
#include "operators/families.h"
#include "operators/iterator.h"

nnhal_status require_positions(Check *check, const Tensor *positions, int64_t batch,
                               const char *role) {
    TRY(require_dtype(check, positions, INDICES, role));
    return positions->rank ? require_shape(check, positions, 1, &batch, role) : NNHAL_OK;
}

typedef struct CacheWrite {
    Iterator iterator; /* over the cache and the rows of one length */
    int axis;
    int64_t length_stride, cache_batch_stride, row_batch_stride;
    Loop *convert; /* NULL to copy */
} CacheWrite;

static nnhal_status check_cache_write(Check *check) {
    Node *node = check->node;
    const Tensor *cache = node->inputs[0], *rows = node->inputs[1];
    CacheWrite *write = node->state;
    TRY(read_axis(check, &write->axis));
    TRY(require_dtype(check, rows, DTYPE_BIT(cache->dtype) | DTYPE_BIT(NNHAL_FLOAT32), "rows"));
    REQUIRE(rows->rank == cache->rank, "rows must have rank %d", cache->rank);
    int64_t shape[MAX_RANK];
    memcpy(shape, cache->shape, cache->rank * sizeof *shape);
    shape[write->axis] = rows->shape[write->axis];
    TRY(require_shape(check, rows, cache->rank, shape, "rows"));
    TRY(require_positions(check, node->inputs[2], cache->shape[0], "length"));
    REQUIRE(write->axis > 0 || !node->inputs[2]->rank, "along axis 0, length must have rank 0");
    node->overwrites = 1;
    return require_result(check, cache->rank, cache->shape);
}

static nnhal_status plan_cache_write(Node *node, Context *context, nnhal_error *error) {
    const Tensor *cache = node->inputs[0], *rows = node->inputs[1];
    CacheWrite *write = node->state;
    Iterator *iterator = &write->iterator;
    (void)error;
    iterator->operands = 2;
    dense_strides(cache->rank, cache->shape, iterator->strides[0]);
    broadcast_strides(rows, rows->rank, iterator->strides[1]);
    write->length_stride = iterator->strides[0][write->axis];
    write->cache_batch_stride = iterator->strides[0][0];
    write->row_batch_stride = iterator->strides[1][0];
    int64_t shape[MAX_RANK];
    memcpy(shape, rows->shape, rows->rank * sizeof *shape);
    shape[0] = node->inputs[2]->rank ? 1 : shape[0];
    coalesce_axes(iterator, rows->rank - 1, shape);
    if (rows->dtype != cache->dtype)
        write->convert = cache->dtype == NNHAL_FLOAT16 ? context->kernels->float32_to_float16
                                                       : cast_loops[NNHAL_FLOAT32][cache->dtype];
    return NNHAL_OK;
}

typedef struct Writing {
    const Node *node;
    char *to;
    const char *from;
} Writing;

static int64_t offset_of(const Iterator *iterator, const int64_t *offsets, int operand, int64_t row,
                         int64_t column) {
    return offsets[operand] + row * row_stride(iterator, operand) +
           column * column_stride(iterator, operand);
}

static void write_tile(const void *argument, const Iterator *iterator, const int64_t *offsets,
                       int64_t rows, int64_t columns) {
    const Writing *job = argument;
    const CacheWrite *write = job->node->state;
    const Tensor *cache = job->node->inputs[0], *source = job->node->inputs[1];
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < columns; i++) {
            void *to = job->to + offset_of(iterator, offsets, 0, row, i) * dtype_size(cache->dtype);
            const void *from =
                stored_at(job->from, offset_of(iterator, offsets, 1, row, i), source->dtype);
            if (write->convert)
                write->convert(last_size(source), to, &from);
            else
                memcpy(to, from, last_size(source) * dtype_size(source->dtype));
        }
    }
}

static nnhal_status run_cache_write(const Call *call) {
    const Node *node = call->node;
    const CacheWrite *write = node->state;
    const Tensor *cache = node->inputs[0], *rows = node->inputs[1], *lengths = node->inputs[2];
    const int64_t count = rows->shape[write->axis], capacity = cache->shape[write->axis];
    const int64_t size = dtype_size(cache->dtype), batches = rows->count ? lengths->count : 0;
    for (int64_t batch = 0; batch < batches; batch++) {
        const int64_t length = position_of(call, lengths, batch);
        if (length < 0 || length > capacity - count)
            return fail(call->error, NNHAL_INVALID_ARGUMENT,
                        "%" PRId64 " rows after %" PRId64
                        " do not fit a cache with a capacity of %" PRId64,
                        count, length, capacity);
    }
    char *out = output(call, 0);
    if (out != input(call, 0))
        copy_strided(call, size, 1, &cache->count, out, NULL, input(call, 0), NULL);
    for (int64_t batch = 0; batch < batches; batch++) {
        const int64_t start = batch * write->cache_batch_stride +
                              position_of(call, lengths, batch) * write->length_stride;
        const Writing job = {
            node, out + start * size,
            stored_at(input(call, 1), batch * write->row_batch_stride, rows->dtype)};
        for_each_tile(&write->iterator, call->threads, 200 + 4 * last_size(rows), write_tile, &job);
    }
    return NNHAL_OK;
}

static Layout cache_write_layout(const Node *node, uint32_t input) {
    (void)node;
    return input == 1 ? LAYOUT_ROWS : LAYOUT_DENSE;
}

typedef struct Rotary {
    Iterator iterator; /* over the inputs, then the output */
    bool interleaved;
} Rotary;

static nnhal_status check_rotary(Check *check) {
    const Node *node = check->node;
    const Tensor *x = node->inputs[0], *cos = node->inputs[1];
    TRY(read_bool(check, "interleaved", &((Rotary *)node->state)->interleaved));
    TRY(require_same_dtype(check, 0));
    REQUIRE(x->rank >= 1 && cos->rank >= 1, "the inputs must have rank 1 or more");
    TRY(require_shape(check, node->inputs[2], cos->rank, cos->shape, "sin"));
    REQUIRE(last_size(cos) % 2 == 0 && last_size(cos) <= last_size(x),
            "cos must end in an even size of at most %" PRId64, last_size(x));
    int64_t shape[MAX_RANK];
    memcpy(shape, x->shape, x->rank * sizeof *shape);
    shape[x->rank - 1] = last_size(cos);
    TRY(require_broadcasts_to(check, cos, x->rank, shape, "cos"));
    return require_result(check, x->rank, x->shape);
}

static nnhal_status plan_rotary(Node *node, Context *context, nnhal_error *error) {
    const Tensor *x = node->inputs[0];
    Iterator *iterator = &((Rotary *)node->state)->iterator;
    (void)context, (void)error;
    iterator->operands = 4;
    for (int i = 0; i < 4; i++)
        broadcast_strides(i < 3 ? node->inputs[i] : node->outputs[0], x->rank,
                          iterator->strides[i]);
    coalesce_axes(iterator, x->rank - 1, x->shape);
    return NNHAL_OK;
}

static void rotate_tile(const void *argument, const Iterator *iterator, const int64_t *offsets,
                        int64_t rows, int64_t columns) {
    const Call *call = argument;
    const int64_t depth = last_size(call->node->inputs[0]),
                  width = last_size(call->node->inputs[1]);
    const bool interleaved = ((const Rotary *)call->node->state)->interleaved;
    const float *inputs[] = {input(call, 0), input(call, 1), input(call, 2)};
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < columns; i++) {
            const float *x = inputs[0] + offset_of(iterator, offsets, 0, row, i);
            float *out = (float *)output(call, 0) + offset_of(iterator, offsets, 3, row, i);
            if (width)
                call->kernels->rotate(out, x, inputs[1] + offset_of(iterator, offsets, 1, row, i),
                                      inputs[2] + offset_of(iterator, offsets, 2, row, i), width,
                                      interleaved);
            if (width < depth)
                memcpy(out + width, x + width, (depth - width) * sizeof *x);
        }
    }
}

static nnhal_status run_rotary(const Call *call) {
    for_each_tile(&((const Rotary *)call->node->state)->iterator, call->threads,
                  200 + 8 * last_size(call->node->inputs[0]), rotate_tile, call);
    return NNHAL_OK;
}

static Layout rotary_layout(const Node *node, uint32_t input) {
    (void)node, (void)input;
    return LAYOUT_ROWS;
}

const Operator decoding_operators[] = {
    {NNHAL_OP_CACHE_WRITE, 3, 3, 1, STORED_FLOATS, 0, WRITES_IN_PLACE, sizeof(CacheWrite),
     .check = check_cache_write, .plan = plan_cache_write, .run = run_cache_write,
     .required_layout = cache_write_layout},
    {NNHAL_OP_ROTARY_EMBEDDING, 3, 3, 1, FLOATS, HALVES | DOUBLES, WRITES_STRIDED, sizeof(Rotary),
     .check = check_rotary, .plan = plan_rotary, .run = run_rotary,
     .required_layout = rotary_layout},
    {0}};
