/* Softmax and LogSoftmax, whose lines pass through float32 while they are in cache. */
#include "operators/quantized/families.h"

/* The state is the input's sizes around the axis. */
static nnhal_status check_softmax(Check *check) {
    const Node *node = check->node;
    TRY(plain_operator(node->number)->check(check));
    TRY(support_per_tensor(check, node->inputs[0], WRITTEN_TYPES, "the input"));
    return support_per_tensor(check, node->outputs[0], WRITTEN_TYPES, "the output");
}

static nnhal_status plan_softmax(Node *node, Context *context, nnhal_error *error) {
    const AxisSplit *sizes = node->state;
    (void)error;
    node->worker_scratch =
        sizes->length * lesser(sizes->inner, context->kernels->lanes) * FLOAT_BYTES;
    return NNHAL_OK;
}

static void normalize_lines(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Tensor *x = call->node->inputs[0], *y = call->node->outputs[0];
    const AxisSplit *sizes = call->node->state;
    const bool logarithm = call->node->number == NNHAL_OP_LOG_SOFTMAX;
    const int64_t lanes = call->kernels->lanes, strips = ceil_div(sizes->inner, lanes);
    const int64_t rows = sizes->inner == 1 ? 1 : sizes->length;
    float *reals = worker_scratch(call, worker);
    Plane source = plane_of(x, NULL, sizes->inner), target = plane_of(y, NULL, sizes->inner);
    for (int64_t i = begin; i < end; i++) {
        const int64_t column = i % strips * lanes;
        const int64_t start = i / strips * sizes->length * sizes->inner + column;
        const int64_t columns =
            sizes->inner == 1 ? sizes->length : lesser(lanes, sizes->inner - column);
        const Plane buffer = float_plane(reals, columns);
        source.data = (char *)input(call, 0) + start * dtype_size(x->dtype);
        target.data = (char *)output(call, 0) + start * dtype_size(y->dtype);
        call->context->quantized->requantize(&buffer, &source, rows, columns);
        if (sizes->inner == 1)
            call->kernels->softmax_row(logarithm, reals, reals, columns);
        else
            call->kernels->softmax_columns(logarithm, reals, reals, rows, (int)columns, columns);
        call->context->quantized->requantize(&target, &buffer, rows, columns);
    }
}

static nnhal_status run_softmax(const Call *call) {
    const AxisSplit *sizes = call->node->state;
    parallel_for(call->threads, sizes->outer * ceil_div(sizes->inner, call->kernels->lanes),
                 100 + sizes->length * (sizes->inner == 1 ? 2 : 20), normalize_lines, call);
    return NNHAL_OK;
}

const Operator quantized_softmax_operators[] = {
    {NNHAL_OP_SOFTMAX, 1, 1, 1, FLOATS, .flags = MIXES_SIGNS, .state_size = sizeof(AxisSplit),
     .check = check_softmax, .plan = plan_softmax, .run = run_softmax},
    {NNHAL_OP_LOG_SOFTMAX, 1, 1, 1, FLOATS, .flags = MIXES_SIGNS, .state_size = sizeof(AxisSplit),
     .check = check_softmax, .plan = plan_softmax, .run = run_softmax},
    {0}};
