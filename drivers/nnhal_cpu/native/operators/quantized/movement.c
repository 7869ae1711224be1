/* Operators that move elements. Only Concat can also give them another quantization. */
#include "operators/concat_pad.h"
#include "operators/quantized/families.h"

static nnhal_status check_unchanged(Check *check) {
    SUPPORT_ONLY(same_quant_params(check->node->inputs[0], check->node->outputs[0]),
                 "the input and the output must have the same one scale and zero point");
    return NNHAL_OK;
}

/* These are met only to be refused: the plain operators move what keeps its quantization. */
#define MOVE(name, arity) {NNHAL_OP_##name, arity, arity, 1, ALL_DTYPES, .check = check_unchanged}
const Operator quantized_moving_operators[] = {
    MOVE(RESHAPE, 1), MOVE(TRANSPOSE, 1),       MOVE(BROADCAST, 1), MOVE(SLICE, 1),
    MOVE(GATHER, 2),  MOVE(GATHER_ELEMENTS, 2), MOVE(GATHER_ND, 2), {0}};

bool ignores_quantization(const Node *node) {
    for (const Operator *op = quantized_moving_operators; op->number; op++)
        if (op->number == node->number)
            return node->input_count && node->output_count &&
                   same_quant_params(node->inputs[0], node->outputs[0]);
    return false;
}

static nnhal_status check_concat(Check *check) {
    const Node *node = check->node;
    TRY(plain_operator(NNHAL_OP_CONCAT)->check(check));
    for (uint32_t i = 0; i < node->input_count; i++)
        TRY(support_per_tensor(check, node->inputs[i], WRITTEN_TYPES, "a part"));
    return support_per_tensor(check, node->outputs[0], WRITTEN_TYPES, "the output");
}

static nnhal_status run_concat(const Call *call) {
    const Node *node = call->node;
    const Tensor *y = node->outputs[0];
    const int axis = ((const Concat *)node->state)->axis;
    const AxisSplit sizes = ((const Concat *)node->state)->sizes;
    const int64_t size = dtype_size(y->dtype), stride = sizes.length * sizes.inner;
    char *to = output(call, 0);
    for (uint32_t i = 0; i < node->input_count; i++) {
        const Tensor *part = node->inputs[i];
        const int64_t columns = part->shape[axis] * sizes.inner;
        if (same_quant_params(part, y))
            copy_part(call, i, to);
        else if (columns)
            requantize_rows(call, plane_of(y, to, stride), plane_of(part, input(call, i), columns),
                            sizes.outer, columns);
        to += columns * size;
    }
    return NNHAL_OK;
}

static nnhal_status check_pad(Check *check) {
    TRY(plain_operator(NNHAL_OP_PAD)->check(check));
    return check_unchanged(check);
}

static nnhal_status plan_pad(Node *node, Context *context, nnhal_error *error) {
    Padding *padding = node->state;
    (void)context, (void)error;
    store_real(node->outputs[0], &padding->element, 0, 0, padding->value);
    return NNHAL_OK;
}

static nnhal_status run_pad(const Call *call) { return plain_operator(NNHAL_OP_PAD)->run(call); }

const Operator quantized_concat_operators[] = {
    {NNHAL_OP_CONCAT, 1, MANY, 1, FLOATS, .flags = MIXES_SIGNS, .state_size = sizeof(Concat),
     .check = check_concat, .run = run_concat},
    {NNHAL_OP_PAD, 1, 1, 1, FLOATS, .state_size = sizeof(Padding), .check = check_pad,
     .plan = plan_pad, .run = run_pad},
    {0}};
