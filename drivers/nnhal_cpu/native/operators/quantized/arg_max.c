/* ArgMax and ArgMin. With one scale, stored values are in the order of the reals. */
#include "loops/loops.h"
#include "operators/quantized/families.h"

/* The state is the input's sizes around the axis. */
static nnhal_status check_arg_max(Check *check) {
    const Tensor *x = check->node->inputs[0];
    int axis, rank = 0;
    bool keep_dims;
    TRY(read_axis(check, &axis));
    TRY(read_bool(check, "keep_dims", &keep_dims));
    REQUIRE(x->shape[axis] > 0, "the axis is empty");
    *(AxisSplit *)check->node->state = split_at_axis(x, axis);
    int64_t shape[MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        if (i != axis || keep_dims)
            shape[rank++] = i == axis ? 1 : x->shape[i];
    TRY(require_output(check, 0, NNHAL_INT64, rank, shape));
    return support_per_tensor(check, x, READ_TYPES, "the input");
}

static void search_lines(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Tensor *tensor = call->node->inputs[0];
    const int64_t length = ((const AxisSplit *)call->node->state)->length;
    const int64_t inner = ((const AxisSplit *)call->node->state)->inner;
    const int64_t size = dtype_size(tensor->dtype);
    const bool least = call->node->number == NNHAL_OP_ARG_MIN;
    const uint8_t *x = input(call, 0);
    int64_t *out = output(call, 0);
    (void)worker;
    if (size == 1 && inner == 1) {
        call->context->quantized->find_greatest(
            out + begin, x + begin * length, end - begin, length,
            quant_params_of(tensor).flip ^ (least ? UINT8_MAX : 0));
        return;
    }
    AxisLoop *loop = (least ? arg_min_loops : arg_max_loops)[tensor->dtype];
    for (int64_t i = begin; i < end; i++)
        loop(out + i, x + (i / inner * length * inner + i % inner) * size, length, inner);
}

static nnhal_status run_arg_max(const Call *call) {
    const AxisSplit *sizes = call->node->state;
    parallel_for(call->threads, sizes->outer * sizes->inner, 12 + sizes->length / 2, search_lines,
                 call);
    return NNHAL_OK;
}

const Operator quantized_arg_max_operators[] = {
    {NNHAL_OP_ARG_MAX, 1, 1, 1, NUMBERS, .flags = MIXES_SIGNS, .state_size = sizeof(AxisSplit),
     .check = check_arg_max, .run = run_arg_max},
    {NNHAL_OP_ARG_MIN, 1, 1, 1, NUMBERS, .flags = MIXES_SIGNS, .state_size = sizeof(AxisSplit),
     .check = check_arg_max, .run = run_arg_max},
    {0}};
