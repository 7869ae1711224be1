#include <string.h>

#include "operators/checks.h"
#include "operators/families.h"

enum { QUERY, KEY, VALUE, MASK, RESULT, OPERANDS };

typedef struct Attention {
    double scale;
    bool causal, zero_masked_rows, masked;
    int64_t strides[OPERANDS][4];
    int64_t blocks; /* of queries, in each head */
    int64_t pairs;  /* the offset in a worker's scratch of bfloat16 operands, or 0 */
} Attention;

static nnhal_status check_attention(Check *check) {
    const Node *node = check->node;
    Tensor *const *inputs = node->inputs;
    Attention *attention = node->state;
    TRY(read_float(check, "scale", &attention->scale));
    TRY(read_bool(check, "causal", &attention->causal));
    TRY(read_bool(check, "zero_masked_rows", &attention->zero_masked_rows));
    for (uint32_t i = 0; i < node->input_count; i++) {
        REQUIRE(inputs[i]->rank == 4, "each input must have rank 4");
        TRY(require_dtype(check, inputs[i], DTYPE_BIT(inputs[QUERY]->dtype) | (i == MASK) * BOOLS,
                          "an input"));
    }
    const int64_t *query = inputs[QUERY]->shape, batch = query[0], heads = query[1];
    const int64_t groups = inputs[KEY]->shape[1], keys = inputs[KEY]->shape[2];
    const int64_t width = last_size(inputs[VALUE]);
    TRY(require_shape(check, inputs[KEY], 4, (int64_t[]){batch, groups, keys, query[3]}, "key"));
    TRY(require_shape(check, inputs[VALUE], 4, (int64_t[]){batch, groups, keys, width}, "value"));
    REQUIRE(groups ? heads % groups == 0 : heads == 0,
            "%" PRId64 " groups do not divide %" PRId64 " heads", groups, heads);
    if (node->input_count > MASK)
        TRY(require_broadcasts_to(check, inputs[MASK], 4, (int64_t[]){batch, heads, query[2], keys},
                                  "mask"));
    return require_result(check, 4, (int64_t[]){batch, heads, query[2], width});
}

static bool allows_all(const Tensor *mask) {
    return mask->dtype == NNHAL_BOOL && mask->constant && !memchr(mask->constant, 0, mask->count);
}

static nnhal_status plan_attention(Node *node, Context *context, nnhal_error *error) {
    Attention *attention = node->state;
    const int64_t *query = node->inputs[QUERY]->shape, panel = context->kernels->panel;
    (void)error;
    for (uint32_t i = 0; i < node->input_count; i++)
        broadcast_strides(node->inputs[i], 4, attention->strides[i]);
    broadcast_strides(node->outputs[0], 4, attention->strides[RESULT]);
    attention->masked = node->input_count > MASK && !allows_all(node->inputs[MASK]);
    attention->blocks = ceil_div(query[2], panel);
    node->worker_scratch =
        (query[3] + last_size(node->inputs[VALUE]) + 2 * KEY_BLOCK) * panel * FLOAT_BYTES;
    if (context->pairing) {
        const int64_t longest = greater(query[3], last_size(node->inputs[VALUE]));
        attention->pairs = node->worker_scratch;
        node->worker_scratch +=
            (KEY_BLOCK + 1) * paired_stride(longest, context->kernels->lanes) * FLOAT_BYTES;
    }
    return NNHAL_OK;
}

static void *operand_at(const Call *call, int operand, int64_t batch, int64_t head, int64_t row) {
    const int64_t *strides = ((const Attention *)call->node->state)->strides[operand];
    const Tensor *tensor = operand == RESULT ? call->node->outputs[0] : call->node->inputs[operand];
    return (char *)address(call, tensor) +
           (batch * strides[0] + head * strides[1] + row * strides[2]) * dtype_size(tensor->dtype);
}

static void attend_blocks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Node *node = call->node;
    const Attention *a = node->state;
    const int64_t *query = node->inputs[QUERY]->shape, *value = node->inputs[VALUE]->shape;
    const int64_t lanes = call->kernels->lanes, vectors = ceil_div(query[2], lanes);
    char *scratch = worker_scratch(call, worker);

    for (int64_t i = begin; i < end; i++) {
        const int64_t block = i % a->blocks, head = i / a->blocks % query[1];
        const int64_t batch = i / a->blocks / query[1], group = head / (query[1] / value[1]);
        const int64_t first = vectors * block / a->blocks * lanes;
        call->kernels->attend(
            &(Head){.queries = lesser(query[2], vectors * (block + 1) / a->blocks * lanes) - first,
                    .keys = value[2],
                    .depth = query[3],
                    .width = value[3],
                    .query = operand_at(call, QUERY, batch, head, first),
                    .key = operand_at(call, KEY, batch, group, 0),
                    .value = operand_at(call, VALUE, batch, group, 0),
                    .out = operand_at(call, RESULT, batch, head, first),
                    .query_stride = a->strides[QUERY][2],
                    .key_stride = a->strides[KEY][2],
                    .value_stride = a->strides[VALUE][2],
                    .out_stride = a->strides[RESULT][2],
                    .mask = a->masked ? operand_at(call, MASK, batch, head, first) : NULL,
                    .mask_query_stride = a->strides[MASK][2],
                    .mask_key_stride = a->strides[MASK][3],
                    .first_query = first,
                    .scale = (float)a->scale,
                    .boolean_mask = a->masked && node->inputs[MASK]->dtype == NNHAL_BOOL,
                    .causal = a->causal,
                    .zero_masked_rows = a->zero_masked_rows,
                    .scratch = (float *)scratch,
                    .pairs = a->pairs ? (float *)(scratch + a->pairs) : NULL});
    }
}

static nnhal_status run_attention(const Call *call) {
    const Attention *attention = call->node->state;
    const int64_t *query = call->node->inputs[QUERY]->shape;
    const int64_t *value = call->node->inputs[VALUE]->shape;
    const int64_t vectors = ceil_div(query[2], attention->blocks * call->kernels->lanes);
    parallel_for(call->threads, query[0] * query[1] * attention->blocks,
                 200 + times(vectors * value[2], (query[3] + value[3]) / 2 + 8), attend_blocks,
                 call);
    return NNHAL_OK;
}

static Layout demands(const Node *node, uint32_t input) {
    (void)node;
    return input == MASK ? LAYOUT_RUNS : LAYOUT_ROWS;
}

const Operator attention_operators[] = {
    {NNHAL_OP_ATTENTION, 3, 4, 1, FLOATS, HALVES | DOUBLES, WRITES_STRIDED, sizeof(Attention),
     .check = check_attention, .plan = plan_attention, .run = run_attention, .demands = demands},
    {0}};
