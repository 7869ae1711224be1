#include "operators/stored_linear.h"

#include <string.h>

#include "operators/families.h"

enum {
    /* With few rows, each goes through the weights by itself. Threads share short pieces of the
     * columns, and take several at once. */
    FEW_FLOAT_ROWS = 8,
    FEW_BLOCK_ROWS = 3,
    SHORT_PIECE = 16,
    MOST_COLUMNS = 64,
    /* With more, a block of rows stays in the cache while panels of the weights are made for it. */
    LEAST_PIECE = 32,
    ROW_BLOCK_BYTES = 288 << 10,
    SHORTEST_BLOCK = 64,
    TALLEST_BLOCK = 256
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

static int form_of(const Layer *layer, int64_t rows, const Context *context) {
    const StoredWeights *w = &layer->weights;
    if (!w->bits || w->shift < 0)
        return layer->rounds_input ? ROUNDED_FLOATS : UNSTAGED;
    if (!layer->rounds_input)
        return rows > FEW_BLOCK_ROWS ? UNSTAGED : w->bits == 8 ? FLOATS_BY_BYTE : FLOATS_BY_NIBBLE;
    if (w->bits == 8)
        return LEVELS;
    return rows < context->quantized->code_rows ? LEVELS_BY_VECTOR : LEVELS_BY_RUN;
}

static int64_t staged_pitch(int form, int64_t depth) {
    return form < STAGINGS ? staged_bytes(form, depth) : depth * FLOAT_BYTES;
}

/* Gives the cycles that a piece of the columns takes for all rows, and for being read. */
static int64_t plan_layer(Layer *layer, Layer *first, Node *node, const Context *context) {
    const StoredWeights *w = &layer->weights;
    const int64_t rows = first->rows, depth = w->depth;
    const int form = layer->form = form_of(layer, rows, context);
    if (form != UNSTAGED && first->staged[form] < 0)
        first->staged[form] = reserve_scratch(node, times(rows, staged_pitch(form, depth)));
    if (form == ROUNDED_FLOATS)
        first->panel = greater(first->panel, staged_bytes(LEVELS, depth));
    int64_t panel = DEPTH_BLOCK * context->kernels->panel * FLOAT_BYTES;
    if (has_levels(form))
        panel = code_panel_bytes(depth, context->quantized->lanes);
    else if (w->bits)
        panel += times(context->kernels->panel, depth * FLOAT_BYTES);
    first->panel = greater(first->panel, round_up(panel, CACHE_LINE));
    first->terms = greater(first->terms, block_rows_bytes(w, MOST_COLUMNS));
    layer->pieces = ceil_div(w->rows, first->piece_columns);
    const int64_t bits = w->bits ? w->bits : 8 * dtype_size(w->tensors[0]->dtype);
    const int64_t each = has_levels(form) ? bits : 16;
    return times(first->piece_columns * depth, rows * each + 4 * bits) /
           (16 * context->kernels->lanes);
}

static nnhal_status plan_layers(Node *node, Context *context, nnhal_error *error) {
    const Tensor *x = node->inputs[0];
    Layer *first = node->state;
    (void)error;
    first->rows = product(x->shape, x->rank - 1);
    first->piece_columns = first->rows < context->quantized->code_rows
                               ? SHORT_PIECE
                               : greater(LEAST_PIECE, context->kernels->panel);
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

static void round_floats(const Call *call, float *out, const float *x, int64_t depth,
                         int8_t *levels) {
    const float *steps = (const float *)(levels + steps_offset(LEVELS, depth));
    call->context->quantized->stage_row(LEVELS, levels, x, depth);
    for (int64_t i = 0; i < depth; i++)
        out[i] = levels[i] * steps[i / RUN];
}

static void stage_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Layer *first = call->node->state;
    const int64_t depth = first->weights.depth;
    for (int form = 0; form < STAGED_FORMS; form++) {
        for (int64_t row = begin; first->staged[form] >= 0 && row < end; row++) {
            const float *x = (const float *)input(call, 0) + row * depth;
            void *out = call->scratch + first->staged[form] + row * staged_pitch(form, depth);
            if (form < STAGINGS)
                call->context->quantized->stage_row(form, out, x, depth);
            else
                round_floats(call, out, x, depth, worker_scratch(call, worker));
        }
    }
}

/* Some rows and columns of a layer. Their results lie in scratch, `stride` apart. */
typedef struct Part {
    int64_t row, rows, column, columns, stride;
    float *terms, *panel;
} Part;

static void multiply_codes(const Call *call, const Layer *layer, const Part *p, const int8_t *x,
                           float *out) {
    const QuantizedKernels *kernels = call->context->quantized;
    const StoredWeights *w = &layer->weights;
    if (p->rows < kernels->code_rows) {
        const BlockRows rows = block_rows(call, w, p->column, p->columns, p->terms);
        for (int64_t row = 0; row < p->rows; row++)
            kernels->multiply_codes(out + row * p->stride, &rows, layer->form,
                                    x + row * staged_bytes(layer->form, w->depth));
        return;
    }
    for (int64_t at = 0, most = PASS_VECTORS * kernels->lanes; at < p->columns; at += most) {
        const BlockRows rows =
            block_rows(call, w, p->column + at, lesser(most, p->columns - at), p->terms);
        kernels->multiply_code_panel(out + at, p->stride, &rows, x, p->rows, p->panel);
    }
}

static void multiply_floats(const Call *call, const Matrix *b, const Part *p, const float *x,
                            float *out) {
    if (p->rows > FEW_FLOAT_ROWS)
        call->kernels->gemm(&(Gemm){p->rows, 1, x, b->depth, .b = *b, .scratch = p->panel, .c = out,
                                    .c_stride = p->stride});
    else
        for (int64_t row = 0; row < p->rows; row++)
            call->kernels->gemv(out + row * p->stride, b, x + row * b->depth);
}

static void multiply(const Call *call, const Layer *layer, const Part *p, float *out) {
    const StoredWeights *w = &layer->weights;
    const int64_t *staged = ((const Layer *)call->node->state)->staged;
    const char *all =
        layer->form == UNSTAGED ? input(call, 0) : call->scratch + staged[layer->form];
    const void *x = all + p->row * staged_pitch(layer->form, w->depth);
    if (layer->form < STAGINGS) {
        multiply_codes(call, layer, p, x, out);
    } else if (!w->bits) {
        const nnhal_dtype dtype = w->tensors[0]->dtype;
        const void *data = stored_at(address(call, w->tensors[0]), p->column * w->depth, dtype);
        multiply_floats(call, &(Matrix){data, w->depth, p->columns, 1, w->depth, dtype}, p, x, out);
    } else {
        const int64_t most = p->rows > FEW_FLOAT_ROWS ? call->kernels->panel : 4;
        float *floats = p->panel + DEPTH_BLOCK * call->kernels->panel;
        for (int64_t at = 0; at < p->columns; at += most) {
            const BlockRows rows =
                block_rows(call, w, p->column + at, lesser(most, p->columns - at), p->terms);
            call->context->quantized->dequantize_rows(floats, &rows);
            multiply_floats(call,
                            &(Matrix){floats, w->depth, rows.rows, 1, w->depth, NNHAL_FLOAT32}, p,
                            x, out + at);
        }
    }
}

/* The products with all of the node's epilogue. */
static void compute(const Call *call, const Layer *layer, const Part *p, float *results) {
    const Kernels *kernels = call->kernels;
    const float *bias = layer->bias ? (const float *)address(call, layer->bias) + p->column : NULL;
    const float *addend = layer->node == call->node ? residual(call) : NULL;
    multiply(call, layer, p, results);
    for (int64_t row = 0; (bias || addend) && row < p->rows; row++) {
        float *y = results + row * p->stride;
        if (bias)
            kernels->add(p->columns, y, (const void *[]){y, bias});
        if (addend)
            kernels->add(
                p->columns, y,
                (const void *[]){y, addend + (p->row + row) * layer->weights.rows + p->column});
    }
    kernels->activate(&layer->node->activation, results, results, p->rows, p->columns, p->stride);
}

static void compute_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Layer *first = call->node->state;
    char *scratch = worker_scratch(call, worker);
    float *results = (float *)scratch, *gates = (float *)(scratch + first->results);
    Part p = {.terms = (float *)(scratch + 2 * first->results),
              .panel = (float *)(scratch + 2 * first->results + first->terms)};
    for (int64_t count; begin < end; begin += count) {
        const int64_t block = begin / first->all_pieces, size = first->piece_columns;
        int64_t piece = begin % first->all_pieces;
        const Layer *layer = first;
        for (; piece >= layer->pieces; layer = layer->next)
            piece -= layer->pieces;
        count = lesser(lesser(end - begin, layer->pieces - piece), MOST_COLUMNS / size);
        p.row = first->rows * block / first->row_blocks;
        p.rows = first->rows * (block + 1) / first->row_blocks - p.row;
        p.column = piece * size;
        p.stride = count * size;
        p.columns = lesser(p.stride, layer->weights.rows - p.column);
        if (layer->gate)
            compute(call, layer->gate, &p, gates);
        compute(call, layer, &p, results);
        float *out = (float *)address(call, layer->result) + p.row * layer->weights.rows + p.column;
        for (int64_t at = 0; at < p.rows * p.stride; at += p.stride, out += layer->weights.rows) {
            if (layer->gate)
                call->kernels->multiply(p.columns, out, (const void *[]){results + at, gates + at});
            else
                memcpy(out, results + at, p.columns * sizeof *out);
        }
    }
}

static nnhal_status run_layers(const Call *call) {
    const Layer *first = call->node->state;
    if (call->node->scratch)
        parallel_for(call->threads, first->rows, 50 + first->weights.depth, stage_rows, call);
    parallel_for(call->threads, first->row_blocks * first->all_pieces,
                 50 + first->cost / first->row_blocks, compute_pieces, call);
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
