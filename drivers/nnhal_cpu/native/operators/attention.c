/* Attention, and CacheAttention, in which values decide which keys count. */
#include <string.h>

#include "loops/loops.h"
#include "operators/decoding.h"
#include "operators/families.h"
#include "threading/lookahead.h"

enum { QUERY, KEY, VALUE, MASK, RESULT, OPERANDS };
/* The inputs of CacheAttention that follow its values. */
enum { LENGTH_INPUT = 3, START_INPUT, CACHE_MASK_INPUT };

/* Keys and values whose rows lie among those of other heads crowd into a few sets of a cache. A
 * thread copies them if it reads them at least so often, and they take at most so many bytes. */
enum { LEAST_READINGS = 16, MOST_COPIED = 4 << 20 };

/* With few queries, threads share spans of the keys: a few, unless they would be short or long. */
enum { FEW_QUERIES = 4, USUAL_SPANS = 4, SHORT_SPAN = 64 };

typedef struct Attention {
    double scale, soft_cap;
    int64_t window;
    bool cached, causal, zero_masked_rows;
    const Tensor *operands[OPERANDS]; /* the mask may be NULL */
    int64_t strides[OPERANDS][4];
    int64_t batch, heads, groups, queries, capacity, depth, width;
    int64_t blocks;       /* of queries, in each head */
    int64_t widened;      /* the offset in a worker's scratch of 16-bit operands as floats */
    int64_t bf16_scratch; /* likewise for bfloat16 operands, or 0 */
    int64_t copies;       /* likewise: a line that names a head, then its keys and values */
} Attention;

static nnhal_status check_operands(Check *check, uint32_t mask_input, uint32_t stored) {
    const Node *node = check->node;
    Attention *a = node->state;
    const Tensor *query = node->inputs[QUERY], *key = node->inputs[KEY],
                 *value = node->inputs[VALUE];
    const Tensor *mask = node->input_count > mask_input ? node->inputs[mask_input] : NULL;
    TRY(read_float(check, "scale", &a->scale));
    TRY(read_bool(check, "causal", &a->causal));
    REQUIRE(query->rank == 4 && key->rank == 4 && value->rank == 4 && (!mask || mask->rank == 4),
            "each input must have rank 4");
    TRY(require_dtype(check, key, stored, "key"));
    TRY(require_dtype(check, value, DTYPE_BIT(key->dtype), "value"));
    memcpy(a->operands, (const Tensor *[]){query, key, value, mask}, RESULT * sizeof *a->operands);
    a->batch = query->shape[0];
    a->heads = query->shape[1];
    a->queries = query->shape[2];
    a->depth = query->shape[3];
    a->groups = key->shape[1];
    a->capacity = key->shape[2];
    a->width = value->shape[3];
    TRY(require_shape(check, key, 4, (int64_t[]){a->batch, a->groups, a->capacity, a->depth},
                      "key"));
    TRY(require_shape(check, value, 4, (int64_t[]){a->batch, a->groups, a->capacity, a->width},
                      "value"));
    REQUIRE(a->groups ? a->heads % a->groups == 0 : a->heads == 0,
            "%" PRId64 " groups do not divide %" PRId64 " heads", a->groups, a->heads);
    if (mask) {
        const int64_t keys = a->cached ? last_size(mask) : a->capacity;
        TRY(require_dtype(check, mask, DTYPE_BIT(query->dtype) | BOOLS, "mask"));
        TRY(require_broadcasts_to(check, mask, 4, (int64_t[]){a->batch, a->heads, a->queries, keys},
                                  "mask"));
    }
    return require_result(check, 4, (int64_t[]){a->batch, a->heads, a->queries, a->width});
}

static nnhal_status check_attention(Check *check) {
    TRY(read_bool(check, "zero_masked_rows", &((Attention *)check->node->state)->zero_masked_rows));
    return check_operands(check, MASK, DTYPE_BIT(check->node->inputs[QUERY]->dtype));
}

static nnhal_status check_cache_attention(Check *check) {
    Attention *a = check->node->state;
    a->cached = a->zero_masked_rows = true;
    TRY(read_int(check, "window", 0, INT64_MAX, &a->window));
    TRY(read_float(check, "soft_cap", &a->soft_cap));
    REQUIRE(a->soft_cap >= 0, "soft_cap=%g is not 0 or more", a->soft_cap);
    TRY(check_operands(check, CACHE_MASK_INPUT, STORED_FLOATS));
    a->window = a->window >= a->capacity ? 0 : a->window;
    TRY(require_positions(check, check->node->inputs[LENGTH_INPUT], a->batch, "length"));
    return require_positions(check, check->node->inputs[START_INPUT], a->batch, "start");
}

static bool allows_all(const Tensor *mask) {
    return mask->dtype == NNHAL_BOOL && mask->constant && !memchr(mask->constant, 0, mask->count);
}

/* From one copied row to the next. A multiple of eight lines would crowd again. */
static int64_t copy_stride(int64_t size) {
    const int64_t line = CACHE_LINE / FLOAT_BYTES;
    return size % (8 * line) ? size : size + line;
}

static int64_t span_count(int64_t keys) {
    return greater(ceil_div(keys, LONGEST_SPAN), lesser(ceil_div(keys, SHORT_SPAN), USUAL_SPANS));
}

/* The floats of one query's sums over one span. */
static int64_t span_pitch(const Attention *a) { return a->width + 2; }

static int64_t reserve_for_workers(Node *node, int64_t floats) {
    const int64_t offset = node->worker_scratch;
    node->worker_scratch += round_up(times(floats, FLOAT_BYTES), CACHE_LINE);
    return offset;
}

static void plan_blocks(Node *node, const Context *context) {
    Attention *a = node->state;
    const int64_t panel = context->kernels->panel, longest = greater(a->depth, a->width);
    a->blocks = ceil_div(a->queries, panel);
    reserve_for_workers(node, (a->depth + 2 * (a->width + KEY_BLOCK)) * panel);
    if (a->operands[KEY]->dtype != NNHAL_FLOAT32)
        a->widened = reserve_for_workers(node, KEY_BLOCK * longest);
    if (context->bf16)
        a->bf16_scratch = reserve_for_workers(
            node, (KEY_BLOCK + 1) * bf16_stride(longest, context->kernels->lanes));
    const int64_t copied = times(a->capacity, copy_stride(a->depth) + copy_stride(a->width));
    if (!a->cached && a->blocks >= LEAST_READINGS && copied <= MOST_COPIED / FLOAT_BYTES &&
        a->strides[VALUE][2] > copy_stride(a->width))
        a->copies = reserve_for_workers(node, CACHE_LINE / FLOAT_BYTES + copied);
}

static nnhal_status plan_attention(Node *node, Context *context, nnhal_error *error) {
    Attention *a = node->state;
    (void)error;
    a->operands[RESULT] = node->outputs[0];
    if (!a->cached && a->operands[MASK] && allows_all(a->operands[MASK]))
        a->operands[MASK] = NULL;
    for (int i = 0; i < OPERANDS; i++)
        if (a->operands[i])
            broadcast_strides(a->operands[i], 4, a->strides[i]);
    if (a->queries > FEW_QUERIES)
        plan_blocks(node, context);
    else
        reserve_scratch(node, times(a->batch * a->heads * a->queries * span_pitch(a) * FLOAT_BYTES,
                                    span_count(a->capacity)));
    return NNHAL_OK;
}

static void *operand_at(const Call *call, int operand, int64_t batch, int64_t head, int64_t row,
                        int64_t column) {
    const Attention *a = call->node->state;
    const int64_t *strides = a->strides[operand];
    const Tensor *tensor = a->operands[operand];
    if (!tensor || !tensor->count)
        return tensor ? address(call, tensor) : NULL;
    const int64_t index =
        batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3];
    return (char *)address(call, tensor) + index * dtype_size(tensor->dtype);
}

/* The keys that the queries from `query` on may see, and the position of that query. */
typedef struct Range {
    int64_t begin, count, position;
    bool masked;
} Range;

/* A mask that only hides padding on the left need not be applied key by key. */
static Range without_padding(const Call *call, int64_t batch, Range range) {
    const Attention *a = call->node->state;
    const int64_t *strides = a->strides[MASK];
    if (!range.masked || !range.count || a->operands[MASK]->dtype != NNHAL_BOOL || strides[1] ||
        strides[2] || (strides[3] != 1 && range.count > 1))
        return range;
    const char *mask = operand_at(call, MASK, batch, 0, 0, range.begin);
    const char *first = memchr(mask, 1, range.count);
    const int64_t count = first ? mask + range.count - first : 0;
    return (Range){range.begin + range.count - count, count, range.position,
                   first && memchr(first, 0, count)};
}

static Range range_of(const Call *call, int64_t batch, int64_t query) {
    const Attention *a = call->node->state;
    if (!a->cached)
        return (Range){0, a->causal ? lesser(a->capacity, a->queries) : a->capacity, query,
                       a->operands[MASK] != NULL};
    Tensor *const *inputs = call->node->inputs;
    const int64_t length = clamped(position_of(call, inputs[LENGTH_INPUT], batch), 0, a->capacity);
    const int64_t position = length - a->queries + query;
    const int64_t end = a->operands[MASK] ? lesser(length, last_size(a->operands[MASK])) : length;
    const int64_t start = greater(position_of(call, inputs[START_INPUT], batch),
                                  a->window ? position - a->window + 1 : 0);
    const int64_t begin = clamped(start, 0, end);
    return without_padding(call, batch,
                           (Range){begin, end - begin, position, a->operands[MASK] != NULL});
}

/* All of a head that does not depend on its queries. */
static Head head_of(const Call *call, int64_t batch, int64_t group, int64_t first, int64_t keys) {
    const Attention *a = call->node->state;
    return (Head){.keys = keys,
                  .depth = a->depth,
                  .width = a->width,
                  .key = operand_at(call, KEY, batch, group, first, 0),
                  .value = operand_at(call, VALUE, batch, group, first, 0),
                  .dtype = a->operands[KEY]->dtype,
                  .query_stride = a->strides[QUERY][2],
                  .key_stride = a->strides[KEY][2],
                  .value_stride = a->strides[VALUE][2],
                  .out_stride = a->strides[RESULT][2],
                  .mask_query_stride = a->strides[MASK][2],
                  .mask_key_stride = a->strides[MASK][3],
                  .window = a->window,
                  .scale = (float)a->scale,
                  .soft_cap = (float)a->soft_cap,
                  .boolean_mask = a->operands[MASK] && a->operands[MASK]->dtype == NNHAL_BOOL,
                  .causal = a->causal,
                  .zero_masked_rows = a->zero_masked_rows};
}

static void read_copies(Head *head, int64_t index, char *scratch) {
    const int64_t key_stride = copy_stride(head->depth), value_stride = copy_stride(head->width);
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
    const Attention *a = call->node->state;
    const int64_t lanes = call->kernels->lanes, vectors = ceil_div(a->queries, lanes);
    char *scratch = worker_scratch(call, worker);
    for (int64_t i = begin; i < end; i++) {
        const int64_t block = i % a->blocks, head = i / a->blocks % a->heads;
        const int64_t batch = i / a->blocks / a->heads, group = head / (a->heads / a->groups);
        const int64_t first = vectors * block / a->blocks * lanes;
        const Range range = range_of(call, batch, first);
        Head part = head_of(call, batch, group, range.begin, range.count);
        part.queries = lesser(a->queries, vectors * (block + 1) / a->blocks * lanes) - first;
        part.query = operand_at(call, QUERY, batch, head, first, 0);
        part.out = operand_at(call, RESULT, batch, head, first, 0);
        part.mask = range.masked ? operand_at(call, MASK, batch, head, first, range.begin) : NULL;
        part.first_query = range.position - range.begin;
        part.scratch = (float *)scratch;
        part.widened = (float *)(scratch + a->widened);
        part.bf16_scratch = a->bf16_scratch ? (float *)(scratch + a->bf16_scratch) : NULL;
        if (a->copies)
            read_copies(&part, batch * a->groups + group, scratch + a->copies);
        call->kernels->attend(&part);
    }
}

/* The sums lie in scratch as [batch][groups][most_spans][the group's heads][queries]. */
typedef struct Spans {
    const Call *call;
    int64_t most_spans, rows; /* the latter are the queries of one group */
} Spans;

static void attend_spans(const void *argument, int64_t begin, int64_t end, int worker) {
    const Spans *job = argument;
    const Call *call = job->call;
    const Attention *a = call->node->state;
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t span = i % job->most_spans, group = i / job->most_spans % a->groups;
        const int64_t batch = i / job->most_spans / a->groups;
        const Range range = range_of(call, batch, 0);
        const int64_t spans = span_count(range.count);
        if (span >= spans)
            continue;
        const int64_t size = round_up(ceil_div(range.count, spans), 4),
                      first = range.begin + span * size;
        Head part = head_of(call, batch, group, first, clamped(range.count - span * size, 0, size));
        float *sums = (float *)call->scratch + i * job->rows * span_pitch(a);
        prefetch_for_writing(sums, job->rows * span_pitch(a) * FLOAT_BYTES);
        Query queries[QUERIES_AT_ONCE];
        for (int64_t row = 0; row < job->rows; row++) {
            const int64_t head = (group * job->rows + row) / a->queries, query = row % a->queries;
            const int64_t after = range.position + query + 1 - first;
            queries[part.queries++] =
                (Query){operand_at(call, QUERY, batch, head, query, 0),
                        range.masked ? operand_at(call, MASK, batch, head, query, first) : NULL,
                        a->window ? after - a->window : 0, a->causal ? after : part.keys,
                        sums + row * span_pitch(a)};
            if (part.queries == QUERIES_AT_ONCE || row + 1 == job->rows) {
                call->kernels->attend_span(&part, queries);
                part.queries = 0;
            }
        }
    }
}

static void join_spans(const void *argument, int64_t begin, int64_t end, int worker) {
    const Spans *job = argument;
    const Call *call = job->call;
    const Attention *a = call->node->state;
    const int64_t stride = job->rows * span_pitch(a);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t batch = i / a->queries / a->heads, head = i / a->queries % a->heads;
        float *sums = (float *)call->scratch + i / job->rows * job->most_spans * stride +
                      i % job->rows * span_pitch(a);
        /* Other cores have written some of the group's sums. */
        if (i % job->rows == 0)
            prefetch_for_writing(sums, job->most_spans * stride * FLOAT_BYTES);
        call->kernels->join_spans(operand_at(call, RESULT, batch, head, i % a->queries, 0), sums,
                                  span_count(range_of(call, batch, 0).count), stride, a->width,
                                  a->zero_masked_rows);
    }
}

static nnhal_status run_attention(const Call *call) {
    const Attention *a = call->node->state;
    const int64_t lanes = call->kernels->lanes;
    int64_t keys = 0;
    for (int64_t batch = 0; batch < (a->cached ? a->batch : 1); batch++)
        keys = greater(keys, range_of(call, batch, 0).count);
    if (a->queries <= FEW_QUERIES) {
        const Spans job = {call, span_count(keys), a->heads / a->groups * a->queries};
        const int64_t each = times(job.rows + 2, (a->depth + a->width) / lanes / 2 + 4);
        if (keys)
            parallel_for(call->threads, a->batch * a->groups * job.most_spans,
                         200 + times(keys / job.most_spans, each), attend_spans, &job);
        parallel_for(call->threads, a->batch * a->heads * a->queries,
                     100 + times(job.most_spans, a->width / 2), join_spans, &job);
        return NNHAL_OK;
    }
    for (int worker = 0; a->copies && worker < call->threads; worker++)
        *(int64_t *)((char *)worker_scratch(call, worker) + a->copies) = -1;
    const int64_t vectors = ceil_div(a->queries, a->blocks * lanes);
    parallel_for(call->threads, a->batch * a->heads * a->blocks,
                 200 + times(vectors * keys, (a->depth + a->width) / 2 + 8), attend_blocks, call);
    return NNHAL_OK;
}

static Layout required_layout(const Node *node, uint32_t input) {
    const uint32_t mask = ((const Attention *)node->state)->cached ? CACHE_MASK_INPUT : MASK;
    return input == mask ? LAYOUT_RUNS : input <= VALUE ? LAYOUT_ROWS : LAYOUT_DENSE;
}

const Operator attention_operators[] = {
    {NNHAL_OP_ATTENTION, 3, 4, 1, FLOATS, HALVES | DOUBLES, WRITES_STRIDED, sizeof(Attention),
     .check = check_attention, .plan = plan_attention, .run = run_attention,
     .required_layout = required_layout},
    {NNHAL_OP_CACHE_ATTENTION, 5, 6, 1, DTYPE_BIT(NNHAL_FLOAT32), 0, WRITES_STRIDED,
     sizeof(Attention), .check = check_cache_attention, .plan = plan_attention,
     .run = run_attention, .required_layout = required_layout},
    {0}};
