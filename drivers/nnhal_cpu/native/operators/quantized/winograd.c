/* 3x3 convolution with 16 products of words for 2x2 outputs, in place of 36. It is exact.
 *
 * A row of the GemmPlan is a tile. A segment of the GemmWeights is a point of the tile, and holds a
 * whole panel: terms of zero, then the transformed weights. */
#include <string.h>

#include "operators/quantized/convolution.h"

enum {
    LEAST_CHANNELS = 16,
    /* With fewer, reading the larger weights takes longer than the products that they save. */
    LEAST_TILES = 9,
    MOST_TILES = 48,
    /* What a block's tiles may take of the second cache, and its products of a millisecond. */
    POINT_BUDGET = 256 << 10,
    PRODUCT_BUDGET = 6 << 20,
    CHANNEL_CHUNK = 64
};

static int64_t tile_count(const Window *w) {
    return w->batch * ceil_div(w->out_sizes[HEIGHT], 2) * ceil_div(w->out_sizes[WIDTH], 2);
}

bool uses_integer_winograd(const Node *node, const Context *context) {
    const QuantizedConvolution *conv = node->state;
    const GemmWeights *f = &conv->gemm_plan.rhs;
    const Window *w = &conv->window;
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        if (w->taps[axis] != 3 || w->strides[axis] != 1 || w->dilations[axis] != 1)
            return false;
    return !context->quantized->multiplies_bytes && is_flat(w) && w->groups == 1 &&
           has_constant_weights(node) && f->epilogue.output_stage.output_mode != OUTPUT_WIDE &&
           f->depth <= INT32_MAX / BYTE_PRODUCT / 4 && w->channels >= LEAST_CHANNELS &&
           w->out_channels >= LEAST_CHANNELS && tile_count(w) >= LEAST_TILES &&
           5 * tile_count(w) <= 2 * out_pixels(w);
}

static void transform_taps(int16_t (*out)[CHANNEL_CHUNK], int16_t (*g)[CHANNEL_CHUNK], int gap) {
    for (int i = 0; i < CHANNEL_CHUNK; i++) {
        const int a = g[0][i], b = g[gap][i], c = g[2 * gap][i];
        out[0][i] = (int16_t)(2 * a), out[gap][i] = (int16_t)(a + b + c);
        out[2 * gap][i] = (int16_t)(a - b + c), out[3 * gap][i] = (int16_t)(2 * c);
    }
}

/* Packs up to CHANNEL_CHUNK of the channels of one column, and gives the sum of their weights. */
static int64_t pack_chunk(const GemmWeights *f, const PackArgs *p, int64_t column, int64_t first) {
    const int64_t channels = f->depth / 9, count = lesser(CHANNEL_CHUNK, channels - first);
    int16_t taps[9][CHANNEL_CHUNK] = {0}, lines[12][CHANNEL_CHUNK], points[POINTS][CHANNEL_CHUNK];
    int32_t sum = 0;
    for (int tap = 0; tap < 9; tap++) {
        const uint8_t *weights = p->weights + column * p->column_stride + tap * channels + first;
        for (int64_t i = 0; i < count; i++)
            sum += taps[tap][i] = (int16_t)((weights[i] ^ p->flip) - p->zeros[column]);
    }
    for (int line = 0; line < 3; line++)
        transform_taps(lines + 4 * line, taps + 3 * line, 1);
    for (int j = 0; j < 4; j++)
        transform_taps(points + j, lines + j, 4);
    for (int point = 0; point < POINTS; point++) {
        char *out = p->out + (point * f->steps + TERM_ROWS + first / 2) * p->pitch + column * STEP;
        for (int64_t i = 0; i < count; i += 2, out += p->pitch)
            memcpy(out, &points[point][i], STEP);
    }
    return sum;
}

static void pack_points(const GemmWeights *f, const PackArgs *args) {
    for (int64_t first = 0; first < f->depth / 9; first += CHANNEL_CHUNK)
        for (int64_t column = 0; column < args->columns; column++)
            args->sums[column] += pack_chunk(f, args, column, first);
}

static int64_t point_row_bytes(const Window *w, const QuantizedKernels *kernels) {
    return round_up(w->channels * element_size(FORM_WORDS), kernels->lanes * STEP);
}

/* A worker's scratch: which block of tiles it holds, their points, then their sums. An odd cache
 * line keeps the points of a tile in different sets. */
static Tiles tiles_in(const Node *node, const QuantizedKernels *kernels) {
    const QuantizedConvolution *conv = node->state;
    const int64_t rows = conv->gemm_plan.row_block;
    return (Tiles){.point_pitch =
                       round_up(rows * point_row_bytes(&conv->window, kernels), 2 * CACHE_LINE) +
                       CACHE_LINE,
                   .sum_pitch = round_up(rows * kernels->panel * STEP, 2 * CACHE_LINE) + CACHE_LINE,
                   .line_rows = conv->window.out_sizes[WIDTH]};
}

static void plan_pieces(GemmPlan *p, const Context *context) {
    const int64_t panel = context->quantized->panel, columns = p->rhs.columns;
    const int64_t most = clamped(POINT_BUDGET / (POINTS * 2 * p->channels), 18, MOST_TILES);
    int64_t blocks = ceil_div(p->rows, most);
    /* Small weights cost little to read again, so threads share the rows. */
    if (p->rows >= 12 * context->threads && p->rhs.part_bytes < POINT_BUDGET)
        blocks = round_up(blocks, context->threads);
    p->row_block = lesser(round_up(ceil_div(p->rows, blocks), 6), MOST_TILES);
    const int64_t fitting = PRODUCT_BUDGET / (p->row_block * POINTS * p->channels);
    const int64_t shares = context->threads > 1 ? ceil_div(4 * context->threads, blocks) : 1;
    const int64_t wanted = lesser(fitting, greater(ceil_div(columns, shares), CACHE_LINE / 2));
    p->column_block = round_up(ceil_div(columns, ceil_div(columns, wanted)), panel);
}

nnhal_status plan_integer_winograd(Node *node, Context *context, nnhal_error *error) {
    QuantizedConvolution *conv = node->state;
    const Window *w = &conv->window;
    GemmPlan *p = &conv->gemm_plan;
    GemmWeights *f = &p->rhs;
    f->form = FORM_WORDS;
    f->segments = POINTS;
    f->run = w->channels + TERM_ROWS * STEP / element_size(f->form);
    f->pack = pack_points;
    TRY(plan_gemm_weights(node, context, error));
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        p->padded[axis] += w->out_sizes[axis] % 2;
    p->rows = tile_count(w);
    plan_staging(node);
    plan_pieces(p, context);
    const Tiles tiles = tiles_in(node, context->quantized);
    node->worker_scratch = CACHE_LINE + POINTS * (tiles.point_pitch + tiles.sum_pitch);
    return NNHAL_OK;
}

static void locate_tiles(const Call *call, Tile *tiles, int64_t first, int64_t count) {
    const QuantizedConvolution *conv = call->node->state;
    const GemmPlan *p = &conv->gemm_plan;
    const int64_t height = conv->window.out_sizes[HEIGHT], width = conv->window.out_sizes[WIDTH];
    const int64_t sizes[SPATIAL] = {1, ceil_div(height, 2), ceil_div(width, 2)};
    for (Pixel place = pixel_at(sizes, first); count--; next_pixel(sizes, &place)) {
        const int64_t y = 2 * place.at[HEIGHT], x = 2 * place.at[WIDTH];
        *tiles++ =
            (Tile){place.sample * p->sample_pitch + y * p->pitches[HEIGHT] + x * p->pitches[WIDTH],
                   (place.sample * height + y) * width + x,
                   (int)lesser(2, height - y),
                   (int)lesser(2, width - x),
                   x == 0,
                   sample_params(call, place.sample)};
    }
}

static void convolve_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const QuantizedKernels *kernels = call->context->quantized;
    const QuantizedConvolution *conv = call->node->state;
    const GemmPlan *p = &conv->gemm_plan;
    const int64_t columns = p->rhs.columns, column_blocks = ceil_div(columns, p->column_block);
    int64_t *held = worker_scratch(call, worker), offsets[MOST_TILES];
    Tile places[MOST_TILES];
    Tiles t = tiles_in(call->node, kernels);
    t.tiles = places;
    t.points = (char *)held + CACHE_LINE;
    t.sums = t.points + POINTS * t.point_pitch;
    t.point_offsets = offsets;
    fill_offsets(offsets, p->row_block, 0, point_row_bytes(&conv->window, kernels));
    for (int64_t piece = begin; piece < end; piece++) {
        const int64_t first = piece / column_blocks * p->row_block;
        const int64_t column = piece % column_blocks * p->column_block;
        t.count = lesser(p->row_block, p->rows - first);
        locate_tiles(call, places, first, t.count);
        if (*held != first)
            kernels->transform_tiles(&t, call->scratch + p->staged, p->pitches[HEIGHT],
                                     p->channels);
        *held = first;
        Block block = {.columns = lesser(p->column_block, columns - column), .out_stride = columns};
        set_block_operands(call, &block, 0, column, 0);
        kernels->multiply_tiles(&t, &block);
        for (int64_t i = 0; has_last_function(call->node) && i < t.count; i++)
            for (int line = 0; line < places[i].height; line++)
                apply_last_function(call, &block, places[i].row + line * t.line_rows,
                                    places[i].width);
    }
}

nnhal_status run_integer_winograd(const Call *call) {
    const GemmPlan *p = call->node->state;
    compute_dynamic_params(call);
    stage_input(call);
    for (int worker = 0; worker < call->threads; worker++)
        *(int64_t *)worker_scratch(call, worker) = -1;
    parallel_for(call->threads,
                 ceil_div(p->rows, p->row_block) * ceil_div(p->rhs.columns, p->column_block),
                 p->row_block * p->column_block * (8 + p->channels), convolve_pieces, call);
    return NNHAL_OK;
}
