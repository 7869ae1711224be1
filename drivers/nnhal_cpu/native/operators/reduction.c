#include "operators/reduction.h"

#include "loops/loops.h"
#include "operators/families.h"
#include "operators/iterator.h"

enum {
    STRIP = 64,
    /* A few long reductions are cut along their length: threads then read what they wrote. */
    PARTS = 16,
    LEAST_CUT_ELEMENTS = 32 << 10,
    LEAST_CUT_LENGTH = 8 * PARTS
};

static void measure(Reduction *reduction, const Tensor *x) {
    AxisSplit *sizes = &reduction->sizes;
    *sizes = (AxisSplit){1, 1, 1};
    for (int axis = 0; axis < x->rank; axis++) {
        const bool reduced = reduction->axes >> axis & 1;
        reduction->scattered |= reduced && x->shape[axis] != 1 && sizes->inner != 1;
        *(reduced              ? &sizes->length
          : sizes->length == 1 ? &sizes->outer
                               : &sizes->inner) *= x->shape[axis];
    }
    if (reduction->scattered)
        *sizes = (AxisSplit){sizes->outer * sizes->inner, sizes->length, 1};
    else if (sizes->length == 1)
        *sizes = (AxisSplit){1, 1, sizes->outer};
}

nnhal_status check_reduction(Check *check) {
    const Tensor *x = check->node->inputs[0];
    Reduction *reduction = check->node->state;
    const nnhal_attribute *axes;
    bool keep_dims;
    TRY(read_list(check, "axes", NNHAL_ATTRIBUTE_INTS, &axes));
    TRY(read_bool(check, "keep_dims", &keep_dims));
    for (uint64_t i = 0; i < axes->count; i++) {
        const int64_t axis = axes->ints[i];
        REQUIRE(axis >= 0 && axis < x->rank && !(reduction->axes >> axis & 1),
                "axis %" PRId64 " is out of range or repeated", axis);
        reduction->axes |= 1u << axis;
    }
    int64_t shape[MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        const bool reduced = reduction->axes >> axis & 1;
        if (keep_dims || !reduced)
            shape[rank++] = reduced ? 1 : x->shape[axis];
    }
    measure(reduction, x);
    if (reduction->scattered)
        reserve_scratch(check->node, tensor_bytes(x));
    return require_result(check, rank, shape);
}

void move_reduced_axes_last(const Call *call) {
    const Tensor *x = call->node->inputs[0];
    const Reduction *reduction = call->node->state;
    int64_t dense[MAX_RANK], shape[MAX_RANK], strides[MAX_RANK];
    dense_strides(x->rank, x->shape, dense);
    for (uint32_t reduced = 0, placed = 0; reduced < 2; reduced++) {
        for (int axis = 0; axis < x->rank; axis++) {
            if ((reduction->axes >> axis & 1) == reduced) {
                shape[placed] = x->shape[axis];
                strides[placed++] = dense[axis];
            }
        }
    }
    copy_strided(call, dtype_size(x->dtype), x->rank, shape, call->scratch, NULL, input(call, 0),
                 strides);
}

typedef struct Job {
    const Call *call;
    AxisSplit sizes;
    Combine combine;
    double divisor;
    const void *x;
} Job;

static void reduce_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    float *out = output(job->call, 0);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const float *row = (const float *)job->x + i * job->sizes.length;
        out[i] =
            job->call->kernels->reduce_row(job->combine, row, job->sizes.length) / job->divisor;
    }
}

static void reduce_strips(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    const int64_t length = job->sizes.length, inner = job->sizes.inner;
    const int64_t strips = ceil_div(inner, STRIP);
    (void)worker;
    for (int64_t count; begin < end; begin += count) {
        const int64_t outer = begin / strips, column = begin % strips * STRIP;
        count = lesser(end - begin, strips - begin % strips);
        job->call->kernels->reduce_columns(job->combine, job->divisor,
                                           (float *)output(job->call, 0) + outer * inner + column,
                                           (const float *)job->x + outer * length * inner + column,
                                           length, lesser(count * STRIP, inner - column), inner);
    }
}

static void reduce_elements(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    const nnhal_dtype dtype = job->call->node->inputs[0]->dtype;
    const int64_t size = dtype_size(dtype), length = job->sizes.length, inner = job->sizes.inner;
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        void *out = (char *)output(job->call, 0) + i * size;
        const char *x = (const char *)job->x + (i / inner * length * inner + i % inner) * size;
        reduce_loops[job->combine][dtype](out, x, length, inner);
        if (dtype == NNHAL_FLOAT64)
            *(double *)out /= job->divisor;
    }
}

static bool is_cut(const Node *node) {
    const AxisSplit sizes = ((const Reduction *)node->state)->sizes;
    return node->inputs[0]->dtype == NNHAL_FLOAT32 && node->number != NNHAL_OP_REDUCE_PROD &&
           sizes.outer < PARTS && sizes.length >= LEAST_CUT_LENGTH &&
           sizes.length * sizes.inner >= LEAST_CUT_ELEMENTS;
}

static nnhal_status plan_reduction(Node *node, Context *context, nnhal_error *error) {
    Reduction *reduction = node->state;
    (void)context, (void)error;
    if (is_cut(node))
        reduction->parts = reserve_scratch(node, node->outputs[0]->count * PARTS * FLOAT_BYTES);
    return NNHAL_OK;
}

/* Leaves [outer, PARTS, inner] partial results. A mean divides here, where it cannot overflow. */
static void reduce_parts(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    const Kernels *kernels = job->call->kernels;
    const int64_t length = job->sizes.length, inner = job->sizes.inner;
    float *parts =
        (float *)(job->call->scratch + ((const Reduction *)job->call->node->state)->parts);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t first = length * i / PARTS, rows = length * (i + 1) / PARTS - first;
        const float *x = (const float *)job->x + first * inner;
        if (inner == 1)
            parts[i] = kernels->reduce_row(job->combine, x, rows) / job->divisor;
        else
            kernels->reduce_columns(job->combine, job->divisor, parts + i * inner, x, rows, inner,
                                    inner);
    }
}

static nnhal_status run_reduction(const Call *call) {
    const Node *node = call->node;
    const Reduction *reduction = node->state;
    AxisSplit sizes = reduction->sizes;
    Job job = {call, sizes, *(const Combine *)node->op->detail,
               node->number == NNHAL_OP_REDUCE_MEAN ? (double)sizes.length : 1,
               reduction->scattered ? call->scratch : input(call, 0)};
    if (reduction->scattered)
        move_reduced_axes_last(call);
    if (is_cut(node)) {
        parallel_for(call->threads, sizes.outer * PARTS, sizes.length * sizes.inner / PARTS / 2,
                     reduce_parts, &job);
        sizes.length = PARTS;
        job = (Job){call, sizes, job.combine, 1, call->scratch + reduction->parts};
    }
    if (node->inputs[0]->dtype != NNHAL_FLOAT32 || job.combine == COMBINE_MUL)
        parallel_for(call->threads, sizes.outer * sizes.inner, 20 + 2 * sizes.length,
                     reduce_elements, &job);
    else if (sizes.inner == 1)
        parallel_for(call->threads, sizes.outer, 30 + sizes.length / 4, reduce_rows, &job);
    else
        parallel_for(call->threads, sizes.outer * ceil_div(sizes.inner, STRIP),
                     100 + sizes.length * STRIP / 4, reduce_strips, &job);
    return NNHAL_OK;
}

#define REDUCTION(operator, types, combine)                                                        \
    {operator,                                                                                     \
     1,                                                                                            \
     1,                                                                                            \
     1,                                                                                            \
     types,                                                                                        \
     HALVES,                                                                                       \
     .state_size = sizeof(Reduction),                                                              \
     .detail = &(const Combine){combine},                                                          \
     .check = check_reduction,                                                                     \
     .plan = plan_reduction,                                                                       \
     .run = run_reduction}

const Operator reduction_operators[] = {REDUCTION(NNHAL_OP_REDUCE_SUM, NUMBERS, COMBINE_ADD),
                                        REDUCTION(NNHAL_OP_REDUCE_MEAN, FLOATS, COMBINE_ADD),
                                        REDUCTION(NNHAL_OP_REDUCE_PROD, NUMBERS, COMBINE_MUL),
                                        REDUCTION(NNHAL_OP_REDUCE_MAX, ALL_DTYPES, COMBINE_MAX),
                                        REDUCTION(NNHAL_OP_REDUCE_MIN, ALL_DTYPES, COMBINE_MIN),
                                        {0}};
