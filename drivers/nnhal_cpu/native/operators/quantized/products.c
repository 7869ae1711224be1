#include "operators/quantized/products.h"

#include <string.h>

enum {
    LEAST_ROWS = 24,
    /* What the rows of a block may take of the first cache, and panels of the second. */
    INPUT_BUDGET = 24 << 10,
    WEIGHT_BUDGET = 384 << 10,
    STAGE_CHUNK = 4096,
    GREATEST_BORDERS = 1 << 20
};

nnhal_status support_borders(Check *check, const int64_t *borders) {
    int64_t volume = 1;
    for (int axis = 0; axis < SPATIAL; axis++)
        volume = times(volume, 1 + borders[axis]);
    SUPPORT_ONLY(volume <= GREATEST_BORDERS, "the padding is too wide for the quantized kernel");
    return NNHAL_OK;
}

static bool is_padded(const Product *p) { return memcmp(p->sizes, p->padded, sizeof p->sizes); }

static void plan_staging(Node *node) {
    Product *p = node->state;
    const Factors *f = &p->factors;
    const int64_t size = element_size(f->form);
    const nnhal_dtype native = f->form != FORM_BYTES ? NNHAL_INT16
                               : f->sign             ? NNHAL_INT8
                                                     : NNHAL_UINT8;
    p->sample_pitch = p->channels * size;
    for (int axis = WIDTH; axis >= DEPTH; axis--) {
        p->pitches[axis] = p->sample_pitch;
        p->sample_pitch = times(p->sample_pitch, p->padded[axis]);
    }
    p->stages =
        node->inputs[0]->dtype != native || is_padded(p) || f->run * size != f->steps * STEP;
    /* The last step of a run may reach past it, where its weights are zeros. */
    if (p->stages)
        p->staged = reserve_scratch(node, times(p->batch, p->sample_pitch) + STEP);
    p->segment_offsets = reserve_scratch(node, f->segments * sizeof(int64_t));
}

/* Threads share the rows, which they have just computed and will read next, unless each would then
 * fetch weights that far outweigh them. */
static void plan_blocks(Product *p, const Context *context) {
    const Factors *f = &p->factors;
    const int64_t panel = context->quantized->panel;
    const int64_t row_bytes = f->segments * f->steps * STEP;
    const int64_t activations = times(p->rows, p->channels * element_size(f->form) + f->columns);
    const bool by_columns =
        f->columns > panel && (f->part_bytes > 2 * activations || f->part_bytes > WEIGHT_BUDGET);
    int64_t blocks;
    if (by_columns) {
        p->column_block = panel * clamped(INPUT_BUDGET / 4 / (panel * row_bytes), 1, 4);
        const int64_t columns = p->instances * ceil_div(f->columns, p->column_block);
        blocks = context->threads > 1 ? ceil_div(4 * context->threads, columns) : 1;
        blocks = greater(blocks, ceil_div(p->rows, MOST_ROWS));
    } else {
        p->column_block = f->columns;
        const int64_t most =
            clamped(INPUT_BUDGET / (row_bytes + f->columns), LEAST_ROWS, MOST_ROWS);
        blocks = greater(ceil_div(p->rows, most), ceil_div(2 * context->threads, p->instances));
    }
    /* Whole tiles, and as many blocks for each thread, so that it keeps the same rows throughout.
     */
    const int64_t height = f->columns >= panel ? 6 : 8;
    blocks = by_columns ? blocks : round_up(blocks, context->threads);
    p->row_block = lesser(round_up(ceil_div(p->rows, blocks), height), MOST_ROWS);
}

nnhal_status plan_integer_product(Node *node, Context *context, nnhal_error *error) {
    Product *p = node->state;
    p->factors.form = fastest_form(node, context, false);
    p->factors.segments = product(p->taps, SPATIAL);
    TRY(plan_factors(node, context, error));
    plan_staging(node);
    plan_blocks(p, context);
    return NNHAL_OK;
}

typedef struct Staging {
    const Product *product;
    const QuantizedKernels *kernels;
    const char *x;
    char *out;
    int64_t count;
    Coding coding;
    uint16_t zero;
} Staging;

static void fill_zero_point(const Staging *job, char *out, int64_t bytes) {
    if (job->product->factors.form == FORM_BYTES)
        memset(out, (uint8_t)job->zero, bytes);
    else
        for (int64_t i = 0; i < bytes / 2; i++)
            ((uint16_t *)out)[i] = job->zero;
}

static void stage_elements(const Staging *job, char *out, int64_t first, int64_t count) {
    if (count)
        job->kernels->stage(job->product->factors.form, out,
                            job->x + first * storage_size(job->coding.storage), count,
                            &job->coding);
}

static void stage_chunks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Staging *job = argument;
    const int64_t first = begin * STAGE_CHUNK;
    (void)worker;
    stage_elements(job, job->out + first * element_size(job->product->factors.form), first,
                   lesser(end * STAGE_CHUNK, job->count) - first);
}

static void stage_lines(const void *argument, int64_t begin, int64_t end, int worker) {
    const Staging *job = argument;
    const Product *p = job->product;
    const int64_t lines[SPATIAL] = {p->padded[DEPTH], p->padded[HEIGHT], 1};
    const int64_t count = p->sizes[WIDTH] * p->channels, pitch = p->pitches[HEIGHT];
    char *filled = job->out + begin * pitch;
    (void)worker;
    for (Pixel line = pixel_at(lines, begin); begin < end; begin++, next_pixel(lines, &line)) {
        const int64_t z = line.at[DEPTH] - p->before[DEPTH];
        const int64_t y = line.at[HEIGHT] - p->before[HEIGHT];
        if (z < 0 || z >= p->sizes[DEPTH] || y < 0 || y >= p->sizes[HEIGHT])
            continue;
        char *out = job->out + begin * pitch + p->before[WIDTH] * p->pitches[WIDTH];
        fill_zero_point(job, filled, out - filled);
        stage_elements(job, out,
                       ((line.sample * p->sizes[DEPTH] + z) * p->sizes[HEIGHT] + y) * count, count);
        filled = out + p->sizes[WIDTH] * p->pitches[WIDTH];
    }
    fill_zero_point(job, filled, job->out + end * pitch - filled);
}

static void stage_input(const Call *call) {
    const Product *p = call->node->state;
    const Tensor *x = call->node->inputs[0];
    const Staging job = {p,
                         call->context->quantized,
                         input(call, 0),
                         call->scratch + p->staged,
                         x->count,
                         coding_of(x),
                         (uint16_t)input_zero(call->node)};
    if (is_padded(p))
        parallel_for(call->threads, p->batch * p->padded[DEPTH] * p->padded[HEIGHT],
                     100 + p->pitches[HEIGHT] / 3, stage_lines, &job);
    else
        parallel_for(call->threads, ceil_div(x->count, STAGE_CHUNK), STAGE_CHUNK / 8, stage_chunks,
                     &job);
}

static void multiply_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Product *p = call->node->state;
    const int64_t row_blocks = ceil_div(p->rows, p->row_block), places = row_blocks * p->instances;
    int64_t offsets[MOST_ROWS];
    Block block = {.x = p->stages ? call->scratch + p->staged : input(call, 0),
                   .row_offsets = offsets,
                   .segment_offsets = (const int64_t *)(call->scratch + p->segment_offsets)};
    (void)worker;
    for (int64_t piece = begin; piece < end; piece++) {
        const int64_t column = piece / places * p->column_block, place = piece % places;
        Rows rows = {p->shares_rows ? place % p->instances : place / row_blocks,
                     (p->shares_rows ? place / p->instances : place % row_blocks) * p->row_block,
                     .offsets = offsets};
        rows.count = lesser(p->row_block, p->rows - rows.first);
        p->locate(call->node, &rows);
        block.rows = rows.count;
        block.columns = lesser(p->column_block, p->factors.columns - column);
        block.out_stride = rows.out_stride;
        if (rows.count > 0)
            multiply_part(call, &block, rows.part, column, rows.at);
    }
}

nnhal_status run_integer_product(const Call *call) {
    const Product *p = call->node->state;
    const Factors *f = &p->factors;
    refresh_factors(call);
    int64_t *offsets = (int64_t *)(call->scratch + p->segment_offsets);
    for (Pixel tap = {0}; !tap.sample; next_pixel(p->taps, &tap), offsets++) {
        *offsets = 0;
        for (int axis = 0; axis < SPATIAL; axis++)
            *offsets += tap.at[axis] * p->gaps[axis] * p->pitches[axis];
    }
    if (p->stages)
        stage_input(call);
    const int64_t vectors = ceil_div(p->column_block, call->context->quantized->lanes);
    const int64_t rows = greater(lesser(p->row_block, p->rows), 8);
    parallel_for(call->threads,
                 p->instances * ceil_div(p->rows, p->row_block) *
                     ceil_div(f->columns, p->column_block),
                 400 + times(rows * vectors, 8 + f->segments * f->steps), multiply_pieces, call);
    return NNHAL_OK;
}
