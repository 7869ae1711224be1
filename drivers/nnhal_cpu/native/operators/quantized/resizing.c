/* Resize. The nearest neighbours are copied as they are stored; other modes interpolate in float32.
 */
#include "operators/resizing.h"

#include "operators/quantized/families.h"

typedef struct QuantizedResize {
    Resize resize;
    int64_t reals; /* where in scratch the input is, as float32 */
    int64_t row;   /* where in a worker's scratch a row of the output is */
} QuantizedResize;

static nnhal_status check_resize(Check *check) {
    const Node *node = check->node;
    TRY(plain_operator(NNHAL_OP_RESIZE)->check(check));
    TRY(support_per_tensor(check, node->inputs[0], WRITTEN_TYPES, "the input"));
    return support_per_tensor(check, node->outputs[0], WRITTEN_TYPES, "the output");
}

static bool copies(const Node *node) {
    return ((const Resize *)node->state)->mode == RESIZE_NEAREST &&
           same_quant_params(node->inputs[0], node->outputs[0]);
}

static int64_t row_length(const Node *node) {
    return ((const Resize *)node->state)->axes[WIDTH].count * last_size(node->inputs[0]);
}

static nnhal_status plan_resize(Node *node, Context *context, nnhal_error *error) {
    QuantizedResize *state = node->state;
    TRY(plain_operator(NNHAL_OP_RESIZE)->plan(node, context, error));
    if (!copies(node)) {
        state->reals = reserve_scratch(node, node->inputs[0]->count * FLOAT_BYTES);
        state->row = round_up(node->worker_scratch, CACHE_LINE);
        node->worker_scratch = state->row + row_length(node) * FLOAT_BYTES;
    }
    return NNHAL_OK;
}

static void resize_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const QuantizedResize *state = call->node->state;
    const Tensor *y = call->node->outputs[0];
    const int64_t length = row_length(call->node);
    const Plane reals =
        float_plane((float *)((char *)worker_scratch(call, worker) + state->row), 0);
    for (int64_t row = begin; row < end; row++) {
        const Plane out =
            plane_of(y, (char *)output(call, 0) + row * length * dtype_size(y->dtype), 0);
        resize_row(call, reals.data, call->scratch + state->reals, FLOAT_BYTES, row, worker);
        call->context->quantized->requantize(&out, &reals, 1, length);
    }
}

static nnhal_status run_resize(const Call *call) {
    const Node *node = call->node;
    const QuantizedResize *state = node->state;
    const Tensor *x = node->inputs[0];
    if (copies(node))
        return plain_operator(NNHAL_OP_RESIZE)->run(call);
    requantize_rows(call, float_plane((float *)(call->scratch + state->reals), 0),
                    plane_of(x, input(call, 0), 0), 1, x->count);
    fill_resize_tables(call);
    parallel_for(call->threads, node->outputs[0]->count / row_length(node), 100 + row_length(node),
                 resize_rows, call);
    return NNHAL_OK;
}

const Operator quantized_resizing_operators[] = {
    {NNHAL_OP_RESIZE, 1, 1, 1, FLOATS, .flags = MIXES_SIGNS, .state_size = sizeof(QuantizedResize),
     .check = check_resize, .plan = plan_resize, .run = run_resize},
    {0}};
