/* Linear, DynamicLinear and MatMul. */
#include "operators/matmul.h"

#include "operators/quantized/families.h"
#include "operators/quantized/gemm.h"

typedef struct Matrices {
    GemmPlan gemm_plan;
    int rank; /* of the batch */
    const int64_t *shape;
} Matrices;

static nnhal_status check_quantized_linear(Check *check) {
    TRY(check_linear(check));
    return check_gemm_weights(check, 0, last_size(check->node->inputs[0]));
}

static nnhal_status check_dynamic_linear(Check *check) {
    const Tensor *x = check->node->inputs[0];
    TRY(check_linear(check));
    TRY(check_dynamic(check, product(x->shape, x->rank - 1)));
    return check_gemm_weights(check, 0, last_size(x));
}

static nnhal_status check_quantized_mat_mul(Check *check) {
    const Node *node = check->node;
    Matrices *m = node->state;
    TRY(check_mat_mul(check));
    m->rank = node->outputs[0]->rank - 2;
    m->shape = node->outputs[0]->shape;
    return check_gemm_weights(check, node->inputs[1]->rank - 1, last_size(node->inputs[0]));
}

/* Which of the matrices of `operand` is used for one of the result's. */
static int64_t matrix_index(const Matrices *m, const Tensor *operand, int64_t batch) {
    int64_t index = 0, pitch = 1;
    for (int axis = m->rank - 1, own = operand->rank - 3; batch && own >= 0; axis--, own--) {
        index += batch % m->shape[axis] % operand->shape[own] * pitch;
        pitch *= operand->shape[own];
        batch /= m->shape[axis];
    }
    return index;
}

static void locate(const Node *node, Rows *rows) {
    const Matrices *m = node->state;
    const GemmPlan *p = &m->gemm_plan;
    const int64_t first = matrix_index(m, node->inputs[0], rows->instance) * p->rows + rows->first;
    fill_offsets(rows->offsets, rows->count, first * p->pitches[WIDTH], p->pitches[WIDTH]);
    rows->part = matrix_index(m, node->inputs[1], rows->instance);
    rows->out_stride = p->rhs.columns;
    rows->at = (rows->instance * p->rows + rows->first) * rows->out_stride;
}

static Source source(const Node *node, int64_t part, int64_t segment) {
    const Tensor *weights = node->inputs[1];
    Source result = {0, ((const GemmWeights *)node->state)->run};
    int64_t strides[MAX_RANK];
    (void)segment;
    if (part)
        broadcast_strides(weights, weights->rank, strides);
    for (int axis = weights->rank - 3; part; part /= weights->shape[axis--])
        result.offset += part % weights->shape[axis] * strides[axis];
    return result;
}

static nnhal_status plan(Node *node, Context *context, nnhal_error *error) {
    const Tensor *x = node->inputs[0], *weights = node->inputs[1];
    Matrices *m = node->state;
    GemmPlan *p = &m->gemm_plan;
    GemmWeights *f = &p->rhs;
    const int across = weights->rank - (node->number == NNHAL_OP_MAT_MUL ? 1 : 2);
    const int down = weights->rank - (node->number == NNHAL_OP_MAT_MUL ? 2 : 1);
    int64_t strides[MAX_RANK];
    broadcast_strides(weights, weights->rank, strides);
    f->parts = product(weights->shape, weights->rank - 2);
    f->groups = 1;
    f->columns = weights->shape[across];
    f->run = p->channels = last_size(x);
    f->column_stride = strides[across];
    f->depth_stride = strides[down];
    f->source = source;
    for (int axis = 0; axis < SPATIAL; axis++)
        p->sizes[axis] = p->padded[axis] = p->taps[axis] = 1;
    p->batch = product(x->shape, x->rank - 1);
    p->instances = f->parts == 1 ? 1 : product(m->shape, m->rank);
    p->rows = f->parts == 1 ? p->batch : m->shape[m->rank];
    p->dense_rows = p->instances == 1;
    p->locate = locate;
    return plan_integer_gemm(node, context, error);
}

static Layout required_layout(const Node *node, uint32_t input) {
    (void)node;
    return input == 1 ? LAYOUT_ANY : LAYOUT_DENSE;
}

const Operator quantized_matrix_operators[] = {
    {NNHAL_OP_LINEAR, 2, 3, 1, FLOATS, .flags = MIXES_SIGNS | HAS_EPILOGUE,
     .state_size = sizeof(Matrices), .check = check_quantized_linear, .plan = plan,
     .run = run_integer_gemm, .required_layout = required_layout},
    {NNHAL_OP_DYNAMIC_LINEAR, 2, 3, 1, FLOATS, .flags = FUSES_ACTIVATION,
     .state_size = sizeof(Matrices), .check = check_dynamic_linear, .plan = plan,
     .run = run_integer_gemm, .required_layout = required_layout},
    {NNHAL_OP_MAT_MUL, 2, 2, 1, FLOATS, .flags = MIXES_SIGNS | HAS_EPILOGUE,
     .state_size = sizeof(Matrices), .check = check_quantized_mat_mul, .plan = plan,
     .run = run_integer_gemm, .required_layout = required_layout},
    {0}};
