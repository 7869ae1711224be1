#include "operators/checks.h"
#include "operators/families.h"

/* The state is the input's sizes around the axis. */
static nnhal_status check_softmax(Check *check) {
    const Tensor *x = check->node->inputs[0];
    int axis;
    TRY(read_axis(check, &axis));
    *(AxisSplit *)check->node->state = split_at_axis(x, axis);
    check->node->overwrites = 1;
    return require_result(check, x->rank, x->shape);
}

static void normalize_lines(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const AxisSplit *sizes = call->node->state;
    const bool logarithm = call->node->number == NNHAL_OP_LOG_SOFTMAX;
    const int64_t lanes = call->kernels->lanes, strips = ceil_div(sizes->inner, lanes);
    const float *x = input(call, 0);
    float *out = output(call, 0);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t column = i % strips * lanes;
        const int64_t start = i / strips * sizes->length * sizes->inner + column;
        if (sizes->inner == 1)
            call->kernels->softmax_row(logarithm, out + start, x + start, sizes->length);
        else
            call->kernels->softmax_columns(logarithm, out + start, x + start, sizes->length,
                                           (int)lesser(lanes, sizes->inner - column), sizes->inner);
    }
}

static nnhal_status run_softmax(const Call *call) {
    const AxisSplit *sizes = call->node->state;
    parallel_for(call->threads, sizes->outer * ceil_div(sizes->inner, call->kernels->lanes),
                 60 + sizes->length * (sizes->inner == 1 ? 1 : 12), normalize_lines, call);
    return NNHAL_OK;
}

#define SOFTMAX(operator)                                                                          \
    {operator,                                                                                     \
     1,                                                                                            \
     1,                                                                                            \
     1,                                                                                            \
     FLOATS,                                                                                       \
     HALVES | DOUBLES,                                                                             \
     .state_size = sizeof(AxisSplit),                                                              \
     .check = check_softmax,                                                                       \
     .run = run_softmax}

const Operator softmax_operators[] = {
    SOFTMAX(NNHAL_OP_SOFTMAX), SOFTMAX(NNHAL_OP_LOG_SOFTMAX), {0}};
