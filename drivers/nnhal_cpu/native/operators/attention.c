#include <string.h>

#include "loops/loops.h"
#include "operators/checks.h"
#include "operators/families.h"

enum { QUERY, KEY, VALUE, MASK, RESULT, OPERANDS };

/* Keys and values whose rows lie among those of other heads crowd into a few sets of a cache. A
 * thread copies them if it reads them at least so often, and they take at most so many bytes. */
enum { LEAST_READINGS = 16, MOST_COPIED = 4 << 20 };

typedef struct Attention {
    double scale;
    bool causal, zero_masked_rows, masked;
    int64_t strides[OPERANDS][4];
    int64_t blocks;       /* of queries, in each head */
    int64_t bf16_scratch; /* the offset in a worker's scratch of bfloat16 operands, or 0 */
    int64_t copies;       /* likewise: a line that names a head, then its keys and values */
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

/* From one copied row to the next. A multiple of eight lines would crowd again. */
static int64_t copy_stride(const Tensor *tensor) {
    const int64_t line = CACHE_LINE / FLOAT_BYTES, size = last_size(tensor);
    return size % (8 * line) ? size : size + line;
}

static void plan_copies(Node *node) {
    Attention *a = node->state;
    const Tensor *key = node->inputs[KEY], *value = node->inputs[VALUE];
    const int64_t bytes =
        times(key->shape[2], (copy_stride(key) + copy_stride(value)) * FLOAT_BYTES);
    if (a->blocks >= LEAST_READINGS && bytes <= MOST_COPIED &&
        a->strides[VALUE][2] > copy_stride(value)) {
        a->copies = node->worker_scratch;
        node->worker_scratch += CACHE_LINE + bytes;
    }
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
        (query[3] + 2 * (last_size(node->inputs[VALUE]) + KEY_BLOCK)) * panel * FLOAT_BYTES;
    if (context->bf16) {
        const int64_t longest = greater(query[3], last_size(node->inputs[VALUE]));
        attention->bf16_scratch = node->worker_scratch;
        node->worker_scratch +=
            (KEY_BLOCK + 1) * bf16_stride(longest, context->kernels->lanes) * FLOAT_BYTES;
    }
    plan_copies(node);
    return NNHAL_OK;
}

static void *operand_at(const Call *call, int operand, int64_t batch, int64_t head, int64_t row) {
    const int64_t *strides = ((const Attention *)call->node->state)->strides[operand];
    const Tensor *tensor = operand == RESULT ? call->node->outputs[0] : call->node->inputs[operand];
    return (char *)address(call, tensor) +
           (batch * strides[0] + head * strides[1] + row * strides[2]) * dtype_size(tensor->dtype);
}

static void read_copies(const Node *node, Head *head, int64_t index, char *scratch) {
    const int64_t key_stride = copy_stride(node->inputs[KEY]),
                  value_stride = copy_stride(node->inputs[VALUE]);
    int64_t *held = (int64_t *)scratch;
    float *key = (float *)(scratch + CACHE_LINE), *value = key + head->keys * key_stride;
    if (*held != index) {
        copy_2d(FLOAT_BYTES, head->keys, head->depth, key, key_stride, 1, head->key,
                head->key_stride, 1);
        copy_2d(FLOAT_BYTES, head->keys, head->width, value, value_stride, 1, head->value,
                head->value_stride, 1);
    }
    *held = index;
    head->key = key;
    head->key_stride = key_stride;
    head->value = value;
    head->value_stride = value_stride;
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
        Head part = {.queries = lesser(query[2], vectors * (block + 1) / a->blocks * lanes) - first,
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
                     .bf16_scratch = a->bf16_scratch ? (float *)(scratch + a->bf16_scratch) : NULL};
        if (a->copies)
            read_copies(node, &part, batch * value[1] + group, scratch + a->copies);
        call->kernels->attend(&part);
    }
}

static nnhal_status run_attention(const Call *call) {
    const Attention *attention = call->node->state;
    const int64_t *query = call->node->inputs[QUERY]->shape;
    const int64_t *value = call->node->inputs[VALUE]->shape;
    const int64_t vectors = ceil_div(query[2], attention->blocks * call->kernels->lanes);
    for (int worker = 0; attention->copies && worker < call->threads; worker++)
        *(int64_t *)((char *)worker_scratch(call, worker) + attention->copies) = -1;
    parallel_for(call->threads, query[0] * query[1] * attention->blocks,
                 200 + times(vectors * value[2], (query[3] + value[3]) / 2 + 8), attend_blocks,
                 call);
    return NNHAL_OK;
}

static Layout required_layout(const Node *node, uint32_t input) {
    (void)node;
    return input == MASK ? LAYOUT_RUNS : LAYOUT_ROWS;
}

const Operator attention_operators[] = {{NNHAL_OP_ATTENTION, 3, 4, 1, FLOATS, HALVES | DOUBLES,
                                         WRITES_STRIDED, sizeof(Attention),
                                         .check = check_attention, .plan = plan_attention,
                                         .run = run_attention, .required_layout = required_layout},
                                        {0}};
