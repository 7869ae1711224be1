#include "operators/matmul.h"

#include <string.h>

#include "loops/loops.h"
#include "operators/families.h"
#include "operators/gemm.h"

nnhal_status check_linear(Check *check) {
    const Node *node = check->node;
    const Tensor *x = node->inputs[0], *weights = node->inputs[1];
    TRY(require_same_dtype(check, 0));
    REQUIRE(x->rank >= 1 && weights->rank == 2, "the input needs an axis, and the weights two");
    TRY(require_shape(check, weights, 2, (int64_t[]){weights->shape[0], last_size(x)}, "weights"));
    if (node->input_count > 2)
        TRY(require_shape(check, node->inputs[2], 1, weights->shape, "bias"));
    int64_t shape[MAX_RANK];
    memcpy(shape, x->shape, x->rank * sizeof *shape);
    shape[x->rank - 1] = weights->shape[0];
    return require_result(check, x->rank, shape);
}

static nnhal_status plan_linear(Node *node, Context *context, nnhal_error *error) {
    const Tensor *x = node->inputs[0], *weights = node->inputs[1];
    GemmPlan *p = node->state;
    p->rhs = transposed_weights(1, weights->shape[0], weights->shape[1]);
    p->batches = 1;
    p->rows = product(x->shape, x->rank - 1);
    return plan_gemm(p, node, weights, context, error);
}

static Gemm whole_gemm(const Call *call, const GemmPlan *p, int64_t a_stride) {
    return (Gemm){.segments = 1,
                  .a = input(call, 0),
                  .a_stride = a_stride,
                  .b.data = input(call, 1),
                  .c = output(call, 0),
                  .c_stride = p->rhs.shape.columns,
                  .bias = input(call, 2),
                  .addend = residual(call),
                  .activation = call->node->activation};
}

static nnhal_status run_linear(const Call *call) {
    const GemmPlan *p = call->node->state;
    const Gemm whole = whole_gemm(call, p, p->rhs.shape.depth);
    run_gemm(call, p, &whole, NULL);
    return NNHAL_OK;
}

static nnhal_status broadcast_batches(Check *check, int *rank, int64_t *shape) {
    for (int i = 0; i < 2; i++) {
        const Tensor *operand = check->node->inputs[i];
        REQUIRE(operand->rank >= 2, "both inputs must have rank 2 or more");
        TRY(broadcast_with(check, rank, shape, operand->rank - 2, operand->shape));
    }
    return NNHAL_OK;
}

nnhal_status check_mat_mul(Check *check) {
    const Tensor *x = check->node->inputs[0], *y = check->node->inputs[1];
    int64_t shape[MAX_RANK];
    int rank = 0;
    TRY(require_same_dtype(check, 0));
    TRY(broadcast_batches(check, &rank, shape));
    REQUIRE(last_size(x) == y->shape[y->rank - 2],
            "the inner sizes %" PRId64 " and %" PRId64 " differ", last_size(x),
            y->shape[y->rank - 2]);
    shape[rank++] = x->shape[x->rank - 2];
    shape[rank++] = last_size(y);
    return require_result(check, rank, shape);
}

typedef struct MatMul {
    GemmPlan gemm_plan;
    int rank; /* of the result */
    const int64_t *shape;
    int64_t strides[2][MAX_RANK];
} MatMul;

static nnhal_status check_batched(Check *check) {
    MatMul *m = check->node->state;
    m->rank = check->node->outputs[0]->rank;
    m->shape = check->node->outputs[0]->shape;
    return check_mat_mul(check);
}

static nnhal_status plan_mat_mul(Node *node, Context *context, nnhal_error *error) {
    const Tensor *x = node->inputs[0], *y = node->inputs[1];
    MatMul *m = node->state;
    GemmPlan *p = &m->gemm_plan;
    const int down = m->rank - 2, across = m->rank - 1;
    broadcast_strides(x, m->rank, m->strides[0]);
    broadcast_strides(y, m->rank, m->strides[1]);
    const Matrix b = {NULL, last_size(x), last_size(y), m->strides[1][down], m->strides[1][across],
                      0};
    p->rhs = (GemmWeights){b, .groups = 1, .taps = 1};
    p->batches = product(m->shape, down);
    p->rows = m->shape[down];
    if (x->dtype != NNHAL_FLOAT32)
        return NNHAL_OK;
    const bool shared = product(y->shape, y->rank - 2) == 1;
    if (shared && !x->strides) {
        p->rows *= p->batches;
        p->batches = 1;
        m->strides[0][down] = b.depth;
    }
    return plan_gemm(p, node, shared ? y : NULL, context, error);
}

static int64_t batch_offset(const MatMul *m, int operand, int64_t batch) {
    int64_t offset = 0;
    for (int axis = m->rank - 3; batch; batch /= m->shape[axis--])
        offset += batch % m->shape[axis] * m->strides[operand][axis];
    return offset;
}

static void locate_batch(const Call *call, const Piece *piece, Gemm *gemm) {
    const MatMul *m = call->node->state;
    const int64_t results = piece->batch * m->gemm_plan.rows * gemm->c_stride;
    gemm->a = offset_optional(gemm->a, batch_offset(m, 0, piece->batch));
    gemm->b.data = offset_optional(gemm->b.data, batch_offset(m, 1, piece->batch));
    gemm->c += results;
    gemm->addend = offset_optional(gemm->addend, results);
}

static void multiply_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const MatMul *m = call->node->state;
    const Matrix *b = &m->gemm_plan.rhs.shape;
    const nnhal_dtype dtype = call->node->inputs[0]->dtype;
    const int64_t size = dtype_size(dtype);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t batch = i / m->gemm_plan.rows, row = i % m->gemm_plan.rows;
        row_matmuls[dtype](
            (char *)output(call, 0) + i * b->columns * size,
            (const char *)input(call, 0) + (batch_offset(m, 0, batch) + row * b->depth) * size,
            (const char *)input(call, 1) + batch_offset(m, 1, batch) * size, b->depth, b->columns);
    }
}

static nnhal_status run_mat_mul(const Call *call) {
    const MatMul *m = call->node->state;
    const GemmPlan *p = &m->gemm_plan;
    if (call->node->inputs[0]->dtype == NNHAL_FLOAT32) {
        const Gemm whole = whole_gemm(call, p, m->strides[0][m->rank - 2]);
        run_gemm(call, p, &whole, locate_batch);
    } else {
        parallel_for(call->threads, p->batches * p->rows,
                     100 + p->rhs.shape.depth * p->rhs.shape.columns, multiply_rows, call);
    }
    return NNHAL_OK;
}

static Layout mat_mul_layout(const Node *node, uint32_t input) {
    if (node->inputs[0]->dtype != NNHAL_FLOAT32)
        return LAYOUT_DENSE;
    return input == 0 ? LAYOUT_ROWS : LAYOUT_ANY;
}

const Operator matrix_operators[] = {
    {NNHAL_OP_LINEAR, 2, 3, 1, FLOATS, HALVES | DOUBLES, FUSES_RESIDUAL | FUSES_ACTIVATION | TUNED,
     sizeof(GemmPlan), .check = check_linear, .plan = plan_linear, .run = run_linear},
    {NNHAL_OP_MAT_MUL, 2, 2, 1, NUMBERS, HALVES, FUSES_RESIDUAL | FUSES_ACTIVATION, sizeof(MatMul),
     .check = check_batched, .plan = plan_mat_mul, .run = run_mat_mul,
     .required_layout = mat_mul_layout},
    {0}};
