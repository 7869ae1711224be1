#include "operators/stored_linear.h"

#include <string.h>

#include "operators/families.h"
#include "threading/lookahead.h"

enum {
    /* Threads share pieces of the columns, and take several at once: up to so many columns in all.
     */
    MOST_COLUMNS = 128,
    /* Up to so many rows are streamed, unless integer tiles can take them. */
    FEW_ROWS = 8,
    STREAM_PIECE = 8,
    /* With more, a block of rows stays in the cache while panels of the weights are made for it. */
    LEAST_PIECE = 32,
    MOST_PANEL_COLUMNS = 64,
    ROW_BLOCK_BYTES = 288 << 10,
    SHORTEST_BLOCK = 64,
    TALLEST_BLOCK = 256,
    /* A thread that takes a chunk from another starts its streams cold, so streamed loops claim to
     * be this much shorter than they are, which makes their chunks longer. */
    CHUNK_FACTOR = 4,
    /* What a waiting thread fetches of each stream: so many steps of so many bytes. */
    LOOKAHEAD_ROUNDS = 96,
    LOOKAHEAD_STEP = 128
};

static nnhal_status check_layer(Check *check, uint32_t bias) {
    const Node *node = check->node;
    const Tensor *x = node->inputs[0];
    Layer *layer = node->state;
    const StoredWeights *w = &layer->weights;
    REQUIRE(x->rank >= 1 && last_size(x) == w->depth, "the input must end in a size of %" PRId64,
            w->depth);
    layer->node = node;
    if (node->input_count > bias) {
        layer->bias = node->inputs[bias];
        TRY(require_dtype(check, layer->bias, DTYPE_BIT(NNHAL_FLOAT32), "bias"));
        TRY(require_shape(check, layer->bias, 1, &w->rows, "bias"));
    }
    int64_t shape[MAX_RANK];
    memcpy(shape, x->shape, x->rank * sizeof *shape);
    shape[x->rank - 1] = w->rows;
    return require_result(check, x->rank, shape);
}

static nnhal_status check_mixed_linear(Check *check) {
    const Tensor *weights = check->node->inputs[1];
    TRY(require_dtype(check, weights, STORED_FLOATS, "weights"));
    REQUIRE(weights->rank == 2, "the weights must have rank 2");
    ((Layer *)check->node->state)->weights =
        (StoredWeights){check->node->inputs + 1, weights->shape[0], .depth = weights->shape[1]};
    return check_layer(check, 2);
}

static nnhal_status check_block_linear(Check *check) {
    Layer *layer = check->node->state;
    TRY(read_bool(check, "round_input", &layer->rounds_input));
    TRY(check_blocks(check, 1, &layer->weights));
    return check_layer(check, 4);
}

/* Whether the layer's tiles multiply integers. */
static bool has_integers(const Layer *layer) {
    return layer && layer->rounds_input && layer->weights.shift >= 0;
}

/* Gives the cycles that a piece of the columns takes for all rows, and for being read. */
static int64_t plan_layer(Layer *layer, Layer *first, Node *node, const Context *context) {
    const StoredWeights *w = &layer->weights;
    const int64_t rows = first->rows, size = first->piece_columns;
    const int64_t panel = plan_products(layer, first->streamed, context);
    if (layer->form != UNSTAGED && first->staged[layer->form] < 0)
        first->staged[layer->form] =
            reserve_scratch(node, times(rows, staged_pitch(layer->form, w->depth)));
    first->panel = greater(first->panel, panel);
    first->terms = greater(first->terms, block_rows_bytes(w, MOST_COLUMNS));
    layer->pieces = first->streamed ? ceil_div(w->rows / STREAMS, size) + (w->rows % STREAMS > 0)
                                    : ceil_div(w->rows, size);
    const int64_t bits = w->bits ? w->bits : 8 * dtype_size(w->tensors[0]->dtype);
    const int64_t cycles =
        times(size * w->depth, rows * (has_integers(layer) ? bits : 16) + 4 * bits) /
        (16 * context->kernels->lanes);
    return first->streamed ? cycles * STREAMS / CHUNK_FACTOR : cycles;
}

static nnhal_status plan_layers(Node *node, Context *context, nnhal_error *error) {
    const Tensor *x = node->inputs[0];
    Layer *first = node->state;
    (void)error;
    first->rows = product(x->shape, x->rank - 1);
    first->streamed = first->rows <= FEW_ROWS;
    for (const Layer *layer = first; layer; layer = layer->next)
        if (has_integers(layer) || has_integers(layer->gate))
            first->streamed = first->rows < context->quantized->code_rows;
    first->piece_columns =
        first->streamed ? STREAM_PIECE : greater(LEAST_PIECE, context->kernels->panel);
    for (int form = 0; form < STAGED_FORMS; form++)
        first->staged[form] = -1;
    for (Layer *layer = first; layer; layer = layer->next) {
        const int64_t cost = plan_layer(layer, first, node, context) +
                             (layer->gate ? plan_layer(layer->gate, first, node, context) : 0);
        first->cost = greater(first->cost, cost);
        first->all_pieces += layer->pieces;
    }
    const int64_t pitch = greater(staged_pitch(first->form, first->weights.depth), 1);
    first->row_blocks =
        ceil_div(first->rows, clamped(ROW_BLOCK_BYTES / pitch, SHORTEST_BLOCK, TALLEST_BLOCK));
    first->results = ceil_div(first->rows, first->row_blocks) * MOST_COLUMNS * FLOAT_BYTES;
    node->worker_scratch = 2 * first->results + first->terms + first->panel;
    return NNHAL_OK;
}

/* The layer of a piece among all of the node's. `piece` becomes its number in that layer. */
static const Layer *layer_of(const Layer *layer, int64_t *piece) {
    for (; *piece >= layer->pieces; layer = layer->next)
        *piece -= layer->pieces;
    return layer;
}

/* The columns of `*count` pieces from `piece` on. It lowers that to what can be taken at once. */
static RowRange columns_of(const Layer *first, const Layer *layer, int64_t piece, int64_t *count) {
    const int64_t size = first->piece_columns, start = piece * size, all = layer->weights.rows;
    const int64_t length = first->streamed ? all / STREAMS : all;
    if (start >= length) {
        /* Every stream takes the columns that are left over. */
        *count = 1;
        return (RowRange){length * STREAMS, all % STREAMS, STREAMS, 0};
    }
    const int64_t most = first->streamed ? MOST_COLUMNS / STREAMS : MOST_PANEL_COLUMNS;
    const int64_t columns = lesser(lesser(*count * size, most), length - start);
    *count = ceil_div(columns, size);
    return (RowRange){start, columns, first->streamed ? STREAMS : 1, length};
}

/* Runs the statement for each run of a part's results, which lies `at` so many floats among them
 * and starts at that `column` and at that `place` in the layer's result. */
#define EACH_RUN(...)                                                                              \
    for (int64_t row = p->row, at = 0; row < p->row + p->rows; row++) {                            \
        for (int64_t s = 0; s < p->columns.streams; s++, at += p->stride) {                        \
            const int64_t column = p->columns.first + s * p->columns.apart;                        \
            const int64_t place = row * layer->weights.rows + column;                              \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }

/* The products with the layer's bias, residual and activation. */
static void compute(const Call *call, const Layer *layer, const Part *p, float *results) {
    const Kernels *kernels = call->kernels;
    const int64_t count = p->columns.count;
    const float *bias = layer->bias ? address(call, layer->bias) : NULL;
    const float *addend = layer->node == call->node ? residual(call) : NULL;
    if (addend && p->columns.streams > 1)
        EACH_RUN(prefetch_span((uintptr_t)(addend + place), count * FLOAT_BYTES))
    multiply_layer(call, layer, p, results);
    EACH_RUN({
        if (bias)
            kernels->add(count, results + at, (const void *[]){results + at, bias + column});
        if (addend)
            kernels->add(count, results + at, (const void *[]){results + at, addend + place});
    })
    kernels->activate(&layer->node->activation, results, results, p->rows * p->columns.streams,
                      count, p->stride);
}

static void compute_part(const Call *call, const Layer *layer, const Part *p, float *results,
                         float *gates) {
    float *out = address(call, layer->result);
    if (p->columns.streams > 1)
        EACH_RUN(prefetch_for_writing(out + place, p->columns.count * FLOAT_BYTES))
    if (layer->gate)
        compute(call, layer->gate, p, gates);
    compute(call, layer, p, results);
    EACH_RUN({
        if (layer->gate)
            call->kernels->multiply(p->columns.count, out + place,
                                    (const void *[]){results + at, gates + at});
        else
            memcpy(out + place, results + at, p->columns.count * sizeof *out);
    })
}

/* Aims at the weights with which this worker's share of the following node starts. */
static void look_ahead(const Call *call, int worker) {
    const Layer *first = call->node->state, *next = first->following;
    Lookahead *ahead = thread_lookahead();
    if (ahead->source == first)
        return;
    *ahead = (Lookahead){.source = first};
    if (!next || !next->all_pieces || !next->streamed)
        return;
    int64_t piece = next->all_pieces * worker / call->threads;
    const Layer *layer = layer_of(next, &piece);
    const RowRange range = columns_of(next, layer, piece, &(int64_t){1});
    for (; layer; layer = layer->gate) {
        const StoredWeights *w = &layer->weights;
        for (int i = 0; i < (w->bits ? 2 : 1) && w->tensors[i]->constant; i++) {
            const int64_t pitch = last_size(w->tensors[i]) * dtype_size(w->tensors[i]->dtype);
            /* Scales take about an eighth of the codes' bytes. */
            for (int s = 0; s < STREAMS; s++)
                ahead->streams[ahead->count++] = (Stream){
                    (uintptr_t)w->tensors[i]->constant + (range.first + s * range.apart) * pitch,
                    i ? LOOKAHEAD_STEP / 8 : LOOKAHEAD_STEP};
        }
    }
    ahead->rounds = LOOKAHEAD_ROUNDS;
}

static void compute_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Layer *first = call->node->state;
    char *scratch = worker_scratch(call, worker);
    Part p = {.terms = (float *)(scratch + 2 * first->results),
              .panel = (float *)(scratch + 2 * first->results + first->terms)};
    for (int64_t count; begin < end; begin += count) {
        const int64_t block = begin / first->all_pieces;
        int64_t piece = begin % first->all_pieces;
        const Layer *layer = layer_of(first, &piece);
        count = end - begin;
        p.row = first->rows * block / first->row_blocks;
        p.rows = first->rows * (block + 1) / first->row_blocks - p.row;
        p.columns = columns_of(first, layer, piece, &count);
        p.stride = first->streamed ? p.columns.count : count * first->piece_columns;
        compute_part(call, layer, &p, (float *)scratch, (float *)(scratch + first->results));
    }
    look_ahead(call, worker);
}

static nnhal_status run_layers(const Call *call) {
    const Layer *first = call->node->state;
    if (first->streamed)
        prefetch_for_writing(call->scratch, lesser(call->node->scratch, HANDED_OVER));
    if (call->node->scratch)
        parallel_for(call->threads, first->rows, 50 + first->weights.depth, stage_rows, call);
    parallel_for(call->threads, first->row_blocks * first->all_pieces,
                 50 + first->cost / first->row_blocks, compute_pieces, call);
    for (const Layer *layer = first; first->streamed && layer; layer = layer->next)
        prefetch_span((uintptr_t)address(call, layer->result),
                      lesser(tensor_bytes(layer->result), HANDED_OVER));
    return NNHAL_OK;
}

#define LAYER(name, inputs, checker)                                                               \
    {NNHAL_OP_##name,                                                                              \
     inputs,                                                                                       \
     inputs + 1,                                                                                   \
     1,                                                                                            \
     DTYPE_BIT(NNHAL_FLOAT32),                                                                     \
     0,                                                                                            \
     FUSES_RESIDUAL | FUSES_ACTIVATION,                                                            \
     sizeof(Layer),                                                                                \
     .check = checker,                                                                             \
     .plan = plan_layers,                                                                          \
     .run = run_layers}

const Operator stored_linear_operators[] = {
    LAYER(MIXED_LINEAR, 2, check_mixed_linear), LAYER(BLOCK_LINEAR, 4, check_block_linear), {0}};
