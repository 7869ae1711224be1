#include "operators/quantized/gemm.h"

enum {
    LEAST_ROWS = 24,
    /* What the rows of a block may take of the first cache, and panels of the second. */
    INPUT_BUDGET = 24 << 10,
    WEIGHT_BUDGET = 384 << 10,
    /* A single row waits for so many weights, unless they are bytes. */
    MANY_WEIGHTS = 1 << 16
};

/* Threads share the rows, which they have just computed and will read next, unless each would then
 * fetch weights that far outweigh them. */
static void plan_blocks(GemmPlan *p, const Context *context) {
    const GemmWeights *f = &p->rhs;
    const int64_t panel = context->quantized->panel;
    const int64_t row_bytes = f->segments * f->steps * STEP;
    const int64_t activations = times(p->rows, p->channels * element_size(f->form) + f->columns);
    const bool by_columns =
        f->columns > panel && (f->part_bytes > 2 * activations || f->part_bytes > WEIGHT_BUDGET);
    int64_t blocks;
    if (by_columns) {
        p->column_block = panel * clamped(INPUT_BUDGET / 4 / (panel * row_bytes), 1, 4);
        /* A table is applied to whole vectors of bytes. */
        if (f->epilogue.has_table)
            p->column_block = round_up(p->column_block, context->quantized->lanes * STEP);
        const int64_t columns = p->instances * ceil_div(f->columns, p->column_block);
        blocks = context->threads > 1 ? ceil_div(4 * context->threads, columns) : 1;
        blocks = greater(blocks, ceil_div(p->rows, MOST_ROWS));
    } else {
        p->column_block = f->columns;
        p->stages_blocks = p->dense_rows;
        const int64_t most =
            clamped(INPUT_BUDGET / (row_bytes + f->columns), LEAST_ROWS, MOST_ROWS);
        blocks = greater(ceil_div(p->rows, most), ceil_div(2 * context->threads, p->instances));
    }
    /* Whole tiles, and as many blocks for each thread, so that it keeps the same rows throughout.
     */
    const int64_t height = f->columns >= panel && !f->bounded ? 6 : 8;
    blocks = by_columns ? blocks : round_up(blocks, context->threads);
    p->row_block = lesser(round_up(ceil_div(p->rows, blocks), height), MOST_ROWS);
}

nnhal_status plan_integer_gemm(Node *node, Context *context, nnhal_error *error) {
    GemmPlan *p = node->state;
    const bool streams = p->rows == 1 && node->inputs[1]->count >= MANY_WEIGHTS;
    p->rhs.segments = product(p->taps, SPATIAL);
    TRY(find_weight_bounds(node, context, error));
    const bool bytes = context->quantized->multiplies_bytes || p->rhs.bounded || streams;
    p->rhs.form = bytes && allows_bytes(node, false) ? FORM_BYTES : FORM_WORDS;
    TRY(plan_gemm_weights(node, context, error));
    plan_blocks(p, context);
    plan_staging(node);
    return NNHAL_OK;
}

/* A sample's rows follow each other, in each instance. */
static void gather_params(const Call *call, DynamicParams *dynamic, const Rows *rows) {
    const GemmPlan *p = call->node->state;
    const int64_t length = p->rows / p->rhs.dynamic.count;
    const DynamicParams *dynamic_params = sample_params(call, rows->first / length);
    for (int64_t i = 0, left = length - rows->first % length; i < rows->count; i++) {
        dynamic[i] = *dynamic_params;
        if (!--left)
            left = length, dynamic_params++;
    }
}

static void multiply_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const GemmPlan *p = call->node->state;
    const int64_t row_blocks = ceil_div(p->rows, p->row_block), places = row_blocks * p->instances;
    int64_t offsets[MOST_ROWS];
    DynamicParams dynamic[MOST_ROWS];
    Block block = {.x = p->stages ? call->scratch + p->staged : input(call, 0),
                   .row_offsets = offsets,
                   .segment_offsets = (const int64_t *)(call->scratch + p->segment_offsets),
                   .dynamic = p->rhs.dynamic.count ? dynamic : NULL};
    for (int64_t piece = begin; piece < end; piece++) {
        const int64_t column = piece / places * p->column_block, place = piece % places;
        Rows rows = {p->shares_rows ? place % p->instances : place / row_blocks,
                     (p->shares_rows ? place / p->instances : place % row_blocks) * p->row_block,
                     .offsets = offsets};
        rows.count = lesser(p->row_block, p->rows - rows.first);
        if (p->stages_blocks) {
            rows.out_stride = p->rhs.columns;
            rows.at = rows.first * rows.out_stride;
        } else {
            p->locate(call->node, &rows);
        }
        if (block.dynamic)
            gather_params(call, dynamic, &rows);
        if (p->stages_blocks) {
            block.x = worker_scratch(call, worker);
            stage_elements(call, worker_scratch(call, worker), rows.first * p->channels,
                           rows.count * p->channels);
            fill_offsets(offsets, rows.count, 0, p->pitches[WIDTH]);
        }
        block.rows = rows.count;
        block.columns = lesser(p->column_block, p->rhs.columns - column);
        block.out_stride = rows.out_stride;
        if (rows.count > 0)
            multiply_part(call, &block, rows.part, column, rows.at);
    }
}

nnhal_status run_integer_gemm(const Call *call) {
    const GemmPlan *p = call->node->state;
    const GemmWeights *f = &p->rhs;
    pack_runtime_weights(call);
    int64_t *offsets = (int64_t *)(call->scratch + p->segment_offsets);
    for (Pixel tap = {0}; !tap.sample; next_pixel(p->taps, &tap), offsets++) {
        *offsets = 0;
        for (int axis = 0; axis < SPATIAL; axis++)
            *offsets += tap.at[axis] * p->gaps[axis] * p->pitches[axis];
    }
    compute_dynamic_params(call);
    if (p->stages && !p->stages_blocks)
        stage_input(call);
    const int64_t vectors = ceil_div(p->column_block, call->context->quantized->lanes);
    const int64_t rows = greater(lesser(p->row_block, p->rows), 8);
    parallel_for(call->threads,
                 p->instances * ceil_div(p->rows, p->row_block) *
                     ceil_div(f->columns, p->column_block),
                 400 + times(rows * vectors, 8 + f->segments * f->steps), multiply_pieces, call);
    return NNHAL_OK;
}
