/* Gathers and scatters. Each first turns its indices, checked, into the numbers of slices of `x`.
 */
#include <string.h>

#include "loops/loops.h"
#include "operators/checks.h"
#include "operators/families.h"
#include "operators/iterator.h"
#include "operators/stored_weights.h"
#include "threading/run_control.h"

/* Between two polls of the run control. A pick costs as much as a short slice. */
enum { WATCHED_INDICES = 1 << 16, BYTES_PER_POLL = 1 << 20, PICK_BYTES = 128 };

typedef struct Indexing {
    bool wraps, narrow; /* the latter for indices of 32 bits */
    int axis;
    int64_t picks, slice; /* how many slices, of how many elements */
    int64_t outer, pitch; /* the picks repeat so many times, so many slices apart */
    nnhal_status (*resolve)(const Call *call, int64_t *picks);
    Loop *combine; /* NULL to replace */
} Indexing;

static inline nnhal_status read_index(const Call *call, const void *indices, int64_t at,
                                      int64_t size, int64_t *result) {
    const Indexing *indexing = call->node->state;
    if (!((at + 1) & (WATCHED_INDICES - 1)) && !yield_point(current_run_control()))
        return NNHAL_CANCELLED;
    const int64_t index =
        indexing->narrow ? ((const int32_t *)indices)[at] : ((const int64_t *)indices)[at];
    *result = index < 0 && indexing->wraps ? index + size : index;
    if ((uint64_t)*result < (uint64_t)size)
        return NNHAL_OK;
    return fail(call->error, NNHAL_INVALID_ARGUMENT,
                "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);
}

static nnhal_status resolve_along_axis(const Call *call, int64_t *picks) {
    const Indexing *indexing = call->node->state;
    const void *indices = input(call, 1);
    for (int64_t i = 0; i < indexing->picks; i++)
        TRY(read_index(call, indices, i, indexing->pitch, &picks[i]));
    return NNHAL_OK;
}

static nnhal_status resolve_elements(const Call *call, int64_t *picks) {
    const Indexing *indexing = call->node->state;
    const Tensor *x = call->node->inputs[0];
    const int64_t *shape = call->node->inputs[1]->shape;
    const void *indices = input(call, 1);
    int64_t strides[MAX_RANK], at[MAX_RANK] = {0}, base = 0, index;
    dense_strides(x->rank, x->shape, strides);
    const int64_t pitch = strides[indexing->axis];
    strides[indexing->axis] = 0;
    const int64_t size = x->shape[indexing->axis], step = strides[x->rank - 1];
    for (int64_t i = 0, count = indexing->picks; i < count;) {
        for (int64_t end = i + shape[x->rank - 1], first = base; i < end; i++, first += step) {
            TRY(read_index(call, indices, i, size, &index));
            picks[i] = first + index * pitch;
        }
        for (int axis = x->rank - 2; axis >= 0; axis--) {
            base += strides[axis];
            if (++at[axis] < shape[axis])
                break;
            base -= at[axis] * strides[axis];
            at[axis] = 0;
        }
    }
    return NNHAL_OK;
}

static nnhal_status resolve_rows(const Call *call, int64_t *picks) {
    const Indexing *indexing = call->node->state;
    const int64_t *sizes = call->node->inputs[0]->shape, depth = last_size(call->node->inputs[1]);
    const void *indices = input(call, 1);
    for (int64_t i = 0, index; i < indexing->picks; i++) {
        picks[i] = 0;
        for (int64_t axis = 0; axis < depth; axis++) {
            TRY(read_index(call, indices, i * depth + axis, sizes[axis], &index));
            picks[i] = picks[i] * sizes[axis] + index;
        }
    }
    return NNHAL_OK;
}

/* The shape of what the indices pick. */
typedef struct Picked {
    int rank;
    int64_t shape[2 * MAX_RANK];
} Picked;

static void append(Picked *picked, const int64_t *sizes, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        picked->shape[picked->rank++] = sizes[i];
}

static nnhal_status pick_along_axis(Check *check, Indexing *indexing, Picked *picked) {
    const Tensor *x = check->node->inputs[0], *indices = check->node->inputs[1];
    TRY(read_axis(check, &indexing->axis));
    const AxisSplit sizes = split_at_axis(x, indexing->axis);
    indexing->picks = indices->count;
    indexing->outer = sizes.outer;
    indexing->pitch = sizes.length;
    indexing->slice = sizes.inner;
    indexing->resolve = resolve_along_axis;
    append(picked, x->shape, indexing->axis);
    append(picked, indices->shape, indices->rank);
    append(picked, x->shape + indexing->axis + 1, x->rank - indexing->axis - 1);
    return NNHAL_OK;
}

static nnhal_status pick_elements(Check *check, Indexing *indexing, Picked *picked) {
    const Tensor *x = check->node->inputs[0], *indices = check->node->inputs[1];
    TRY(read_axis(check, &indexing->axis));
    REQUIRE(indices->rank == x->rank, "indices must have rank %d", x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        REQUIRE(axis == indexing->axis || indices->shape[axis] <= x->shape[axis],
                "indices are longer than the input on axis %d", axis);
    indexing->picks = indices->count;
    indexing->outer = indexing->slice = 1;
    indexing->resolve = resolve_elements;
    append(picked, indices->shape, indices->rank);
    return NNHAL_OK;
}

static nnhal_status pick_rows(Check *check, Indexing *indexing, Picked *picked) {
    const Tensor *x = check->node->inputs[0], *indices = check->node->inputs[1];
    const int64_t depth = indices->rank ? last_size(indices) : 0;
    REQUIRE(depth >= 1 && depth <= x->rank, "%" PRId64 " coordinates cannot index rank %d", depth,
            x->rank);
    indexing->picks = indices->count / depth;
    indexing->outer = 1;
    indexing->slice = product(x->shape + depth, x->rank - depth);
    indexing->resolve = resolve_rows;
    append(picked, indices->shape, indices->rank - 1);
    append(picked, x->shape + depth, x->rank - depth);
    return NNHAL_OK;
}

typedef struct Picker {
    nnhal_status (*pick)(Check *check, Indexing *indexing, Picked *picked);
} Picker;

static nnhal_status check_index_type(Check *check, const Tensor *indices) {
    Indexing *indexing = check->node->state;
    indexing->narrow = indices->dtype == NNHAL_INT32;
    TRY(require_dtype(check, indices, INDICES, "indices"));
    return read_bool(check, "wrap_negative", &indexing->wraps);
}

static nnhal_status check_indices(Check *check, Picked *picked) {
    Node *node = check->node;
    Indexing *indexing = node->state;
    TRY(check_index_type(check, node->inputs[1]));
    TRY(((const Picker *)node->op->detail)->pick(check, indexing, picked));
    reserve_scratch(node, indexing->picks * sizeof(int64_t));
    return NNHAL_OK;
}

static nnhal_status check_gather(Check *check) {
    Picked picked = {0};
    TRY(check_indices(check, &picked));
    return require_result(check, picked.rank, picked.shape);
}

static nnhal_status check_scatter(Check *check) {
    static const char *const ways[] = {"add", "mul", "max", "min", "replace", NULL};
    static Loop *const *const of_numbers[] = {add_loops, mul_loops, maximum_loops, minimum_loops};
    static Loop *const *const of_bools[] = {or_loops, and_loops, or_loops, and_loops};
    Node *node = check->node;
    const Tensor *x = node->inputs[0];
    Indexing *indexing = node->state;
    Picked picked = {0};
    int way;
    TRY(check_indices(check, &picked));
    TRY(read_choice(check, "combine", ways, &way));
    TRY(require_dtype(check, node->inputs[2], DTYPE_BIT(real_dtype(x)), "updates"));
    TRY(require_shape(check, node->inputs[2], picked.rank, picked.shape, "updates"));
    TRY(require_result(check, x->rank, x->shape));
    node->overwrites = 1;
    if (way < COMBINE_END) {
        indexing->combine = (x->dtype == NNHAL_BOOL ? of_bools : of_numbers)[way][x->dtype];
        SUPPORT_ONLY(indexing->combine, "no kernel to combine %s", dtype_name(x->dtype));
    }
    return NNHAL_OK;
}

static void gather_slices(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Indexing *indexing = call->node->state;
    const int64_t bytes = indexing->slice * dtype_size(call->node->inputs[0]->dtype);
    (void)worker;
    for (int64_t count; begin < end; begin += count) {
        const int64_t outer = begin / indexing->picks, first = begin % indexing->picks;
        count = lesser(end - begin, indexing->picks - first);
        copy_gathered(bytes, count, (char *)output(call, 0) + begin * bytes,
                      (const char *)input(call, 0) + outer * indexing->pitch * bytes,
                      (const int64_t *)call->scratch + first);
    }
}

static nnhal_status run_gather(const Call *call) {
    const Indexing *indexing = call->node->state;
    TRY(indexing->resolve(call, (int64_t *)call->scratch));
    if (call->node->outputs[0]->count)
        parallel_for(call->threads, indexing->outer * indexing->picks, 2 + indexing->slice / 2,
                     gather_slices, call);
    return NNHAL_OK;
}

static nnhal_status run_scatter(const Call *call) {
    const Indexing *indexing = call->node->state;
    const Tensor *x = call->node->inputs[0];
    const int64_t size = dtype_size(x->dtype), bytes = indexing->slice * size;
    int64_t *picks = (int64_t *)call->scratch;
    TRY(indexing->resolve(call, picks));
    char *out = output(call, 0);
    if (out != input(call, 0))
        copy_strided(call, size, 1, &x->count, out, NULL, input(call, 0), NULL);
    const char *updates = input(call, 2);
    for (int64_t i = 0, unwatched = 0; bytes && i < indexing->picks; i++, updates += bytes) {
        if ((unwatched += bytes + PICK_BYTES) > BYTES_PER_POLL) {
            if (!yield_point(current_run_control()))
                return NNHAL_CANCELLED;
            unwatched = 0;
        }
        char *target = out + picks[i] * bytes;
        if (indexing->combine)
            indexing->combine(indexing->slice, target, (const void *[]){target, updates});
        else
            memcpy(target, updates, bytes);
    }
    return NNHAL_OK;
}

typedef struct BlockGather {
    Indexing indexing;
    StoredWeights weights;
} BlockGather;

static nnhal_status check_block_gather(Check *check) {
    Node *node = check->node;
    const Tensor *indices = node->inputs[3];
    StoredWeights *weights = &((BlockGather *)node->state)->weights;
    TRY(check_index_type(check, indices));
    TRY(check_blocks(check, 0, weights));
    Picked picked = {0};
    append(&picked, indices->shape, indices->rank);
    append(&picked, &weights->depth, 1);
    reserve_scratch(node, indices->count * sizeof(int64_t));
    node->worker_scratch = block_rows_bytes(weights, 1);
    return require_output(check, 0, NNHAL_FLOAT32, picked.rank, picked.shape);
}

static void gather_blocks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const StoredWeights *weights = &((const BlockGather *)call->node->state)->weights;
    for (int64_t i = begin; i < end; i++) {
        const RowRange range = {((const int64_t *)call->scratch)[i], 1, 1, 0};
        const BlockRows row = block_rows(call, weights, range, worker_scratch(call, worker));
        call->context->quantized->dequantize_rows((float *)output(call, 0) + i * row.depth, &row);
    }
}

static nnhal_status run_block_gather(const Call *call) {
    const StoredWeights *weights = &((const BlockGather *)call->node->state)->weights;
    const int64_t count = call->node->inputs[3]->count;
    for (int64_t i = 0; i < count; i++)
        TRY(read_index(call, input(call, 3), i, weights->rows, (int64_t *)call->scratch + i));
    if (weights->depth)
        parallel_for(call->threads, count, 300 + weights->depth, gather_blocks, call);
    return NNHAL_OK;
}

#define INDEXING(operator, arity, verb, form)                                                      \
    {operator,                                                                                     \
     arity,                                                                                        \
     arity,                                                                                        \
     1,                                                                                            \
     ALL_DTYPES,                                                                                   \
     .flags = RUNS_WHEN_EMPTY,                                                                     \
     .state_size = sizeof(Indexing),                                                               \
     .detail = &(const Picker){form},                                                              \
     .check = check_##verb,                                                                        \
     .run = run_##verb}

const Operator indexing_operators[] = {
    INDEXING(NNHAL_OP_GATHER, 2, gather, pick_along_axis),
    INDEXING(NNHAL_OP_GATHER_ELEMENTS, 2, gather, pick_elements),
    INDEXING(NNHAL_OP_GATHER_ND, 2, gather, pick_rows),
    INDEXING(NNHAL_OP_SCATTER_ELEMENTS, 3, scatter, pick_elements),
    INDEXING(NNHAL_OP_SCATTER_ND, 3, scatter, pick_rows),
    {NNHAL_OP_BLOCK_GATHER, 4, 4, 1, DTYPE_BIT(NNHAL_UINT8), 0, RUNS_WHEN_EMPTY,
     sizeof(BlockGather), .check = check_block_gather, .run = run_block_gather},
    {0}};
