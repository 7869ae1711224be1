/* 3x3 convolution by Winograd's method, with as little as a quarter of the multiplications. A
 * thread takes a block of tiles through the input transform, a matrix product for each of a tile's
 * points, and the output transform, so that what lies between them stays in its cache. */
#include <math.h>
#include <string.h>

#include "operators/winograd_guard.h"

enum {
    /* With fewer channels, the transforms cost more than they save. */
    LEAST_CHANNELS = 16,
    /* Transformed weights are up to four times as large. Fewer tiles do not repay reading them:
     * from the cache if they are light, else from memory. */
    LEAST_TILES = 9,
    LEAST_HEAVY_TILES = 16,
    LIGHT_FILTERS = 128 * 128,
    /* Nor do narrow layers repay small tiles, or starting a product for each point. */
    LEAST_SMALL_TILE_FILTERS = 32 * 32,
    LEAST_PRODUCTS = 24 * 16 * 16,
    BLOCK_FLOATS = 112 << 10,
    MOST_BLOCK_TILES = 96,
    /* Keeps the points' matrices out of each other's cache sets. */
    SKEW = CACHE_LINE / FLOAT_BYTES
};

static int64_t tile_count(const Window *w, int64_t side) {
    return w->batch * ceil_div(w->out_sizes[HEIGHT], side) * ceil_div(w->out_sizes[WIDTH], side);
}

static bool is_profitable(const Window *w, int64_t side) {
    const int64_t tiles = tile_count(w, side);
    const bool light = group_depth(w) * w->out_channels <= LIGHT_FILTERS;
    const int64_t filters = group_depth(w) * group_columns(w);
    /* Wide groups gain too little from large tiles to be worth their larger error. */
    if (side == 4 && w->groups > 1 && filters >= LEAST_SMALL_TILE_FILTERS)
        return false;
    return times(tiles, filters) >= LEAST_PRODUCTS &&
           (side == 4 || filters >= LEAST_SMALL_TILE_FILTERS) &&
           tiles >= (light ? LEAST_TILES : LEAST_HEAVY_TILES * side / 2) &&
           3 * out_pixels(w) >= 2 * tiles * side * side;
}

static int64_t points(const Convolution *conv) { return (conv->side + 2) * (conv->side + 2); }

static bool is_applicable(Node *node, const Context *context) {
    const Window *w = &((const Convolution *)node->state)->window;
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        if (w->taps[axis] != 3 || w->strides[axis] != 1 || w->dilations[axis] != 1)
            return false;
    if (node->inputs[0]->rank != 4 || !node->inputs[1]->constant_id ||
        lesser(group_depth(w), group_columns(w)) < LEAST_CHANNELS)
        return false;
    /* Small tiles save no more than bfloat16 does, and read over three times its weights. */
    return decide(node, DECIDE_WINOGRAD,
                  is_profitable(w, 4) || (!context->bf16 && is_profitable(w, 2)));
}

/* Panels are counted through the groups, each of which starts a new one. */
static int64_t group_panels(const Window *w, const Kernels *kernels) {
    return ceil_div(group_columns(w), kernels->panel);
}

typedef struct Panel {
    int64_t group, start; /* the latter among the packed weights */
    Range columns;
} Panel;

static Panel panel_at(const Convolution *conv, const Kernels *kernels, int64_t index) {
    const Window *w = &conv->window;
    const int64_t each = group_panels(w, kernels), columns = group_columns(w);
    const int64_t group = index / each, column = index % each * kernels->panel;
    return (Panel){
        group,
        (group * round_up(columns, kernels->lanes) + column) * points(conv) * group_depth(w),
        {group * columns + column, group * columns + lesser(column + kernels->panel, columns)}};
}

typedef struct Packing {
    const Kernels *kernels;
    const Convolution *conv;
    const float *weights;
    float *packed;
} Packing;

/* For each panel of output channels, its matrices, in the order in which they are read. */
static void pack_panels(const void *argument, int64_t begin, int64_t end, int worker) {
    const Packing *job = argument;
    const int64_t depth = group_depth(&job->conv->window);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const Panel panel = panel_at(job->conv, job->kernels, i);
        job->kernels->winograd_weights(job->conv->side, job->packed + panel.start,
                                       job->weights + panel.columns.begin * 9 * depth,
                                       panel.columns.end - panel.columns.begin, depth);
    }
}

/* A worker's scratch has this, the block's transformed inputs, its products, then DirectOutputs. */
typedef struct Block {
    _Alignas(CACHE_LINE) int64_t index;
    uint16_t faint[MOST_BLOCK_TILES]; /* as faint_windows gives */
} Block;

typedef struct ScratchLayout {
    int64_t depth, input_stride, product_stride;
} ScratchLayout;

static ScratchLayout scratch_layout(const Convolution *conv, const Kernels *kernels) {
    const int64_t depth = round_up(group_depth(&conv->window), kernels->lanes);
    const int64_t tiles = ceil_div(conv->tiles, conv->tile_blocks);
    return (ScratchLayout){depth, tiles * depth + SKEW, tiles * kernels->panel + SKEW};
}

static nnhal_status plan(Node *node, Context *context, nnhal_error *error) {
    Convolution *conv = node->state;
    const Window *w = &conv->window;
    const Kernels *kernels = context->kernels;
    const Tensor *weights = node->inputs[1];
    const int64_t panels = w->groups * group_panels(w, kernels), depth = group_depth(w);
    const int64_t columns = w->groups * round_up(group_columns(w), kernels->lanes);
    TRY(find_channel_gains(node, context, &conv->gains, error));
    if (!conv->gains) {
        conv->method = &indirect_method;
        return indirect_method.plan(node, context, error);
    }
    conv->side = decide(node, DECIDE_LARGE_TILES, is_profitable(w, 4)) ? 4 : 2;
    conv->tiles = tile_count(w, conv->side);
    const WeightKey key = {weights->constant_id,
                           (uintptr_t)pack_panels,
                           {w->groups},
                           .bytes = points(conv) * depth * columns * FLOAT_BYTES};
    bool fresh;
    float *packed = weights_reserve(&context->weights, key, &fresh);
    if (!packed)
        return out_of_memory(error, "packed weights");
    if (fresh)
        parallel_for(context->threads, panels, points(conv) * depth * kernels->panel, pack_panels,
                     &(Packing){kernels, conv, weights->constant, packed});
    conv->packed = packed;
    const int64_t fitting = BLOCK_FLOATS / (points(conv) * (depth + kernels->panel));
    conv->tile_blocks =
        ceil_div(conv->tiles, clamped(fitting, (conv->side == 2 ? 9 : 5) * kernels->tile_rows,
                                      MOST_BLOCK_TILES));
    if (conv->tile_blocks * panels % context->threads &&
        conv->tiles / round_up(conv->tile_blocks, context->threads) >= kernels->tile_rows)
        conv->tile_blocks = round_up(conv->tile_blocks, context->threads);
    while (conv->tile_blocks * panels < context->threads &&
           conv->tiles / (conv->tile_blocks + 1) >= 2 * kernels->tile_rows)
        conv->tile_blocks++;
    /* An output may be computed twice, so the residual must survive the first time. */
    node->overwrites = 0;
    conv->spare = reserve_scratch(node, w->channels * FLOAT_BYTES);
    const ScratchLayout layout = scratch_layout(conv, kernels);
    node->worker_scratch =
        sizeof(Block) + points(conv) * (layout.input_stride + layout.product_stride) * FLOAT_BYTES +
        direct_outputs_bytes(kernels);
    return NNHAL_OK;
}

typedef struct Job {
    const Call *call;
    const Convolution *conv;
    const Window *window;
    ScratchLayout layout;
    int64_t grid[SPATIAL], panels;
} Job;

static void transform_inputs(const Job *job, Range tiles, int64_t group, float *inputs,
                             uint16_t *faint) {
    const Window *w = job->window;
    const int64_t side = job->conv->side;
    const int64_t depth = group_depth(w), span = side + 2, line = w->sizes[WIDTH] * w->pitch;
    const float *gains = job->conv->gains + group * job->layout.depth;
    const float *x = offset_optional(input(job->call, 0), group * depth),
                *zeros = (const float *)(job->call->scratch + job->conv->spare);
    Pixel tile = pixel_at(job->grid, tiles.begin);
    for (int64_t i = tiles.begin; i < tiles.end; i++, next_pixel(job->grid, &tile)) {
        const int64_t top = tile.at[HEIGHT] * side - w->before[HEIGHT];
        const int64_t left = tile.at[WIDTH] * side - w->before[WIDTH];
        const float *pixels[WINOGRAD_MOST_SPAN * WINOGRAD_MOST_SPAN], **pixel = pixels;
        if (top >= 0 && left >= 0 && top + span <= w->sizes[HEIGHT] &&
            left + span <= w->sizes[WIDTH]) {
            const float *corner = padded_pixel(w, x, zeros, tile.sample, top, left);
            for (int64_t row = 0, pitch = w->pitch; row < span; row++, pixel += span)
                for (int64_t column = 0; column < span; column++)
                    pixel[column] = corner + row * line + column * pitch;
        } else {
            for (int64_t row = top; row < top + span; row++)
                for (int64_t column = left; column < left + span; column++)
                    *pixel++ = padded_pixel(w, x, zeros, tile.sample, row, column);
        }
        const bool even =
            job->call->kernels->winograd_input(side, inputs + (i - tiles.begin) * job->layout.depth,
                                               job->layout.input_stride, pixels, gains, depth);
        faint[i - tiles.begin] = even ? 0 : faint_windows(job->call, pixels, gains);
    }
}

static void multiply(const Job *job, Range tiles, const Panel *panel, const float *inputs,
                     float *products) {
    const Kernels *kernels = job->call->kernels;
    const Range columns = panel->columns;
    const int64_t channels = group_depth(job->window);
    Gemm gemm = {
        .rows = tiles.end - tiles.begin,
        .segments = 1,
        .a_stride = job->layout.depth,
        .b = {.depth = channels, .columns = round_up(columns.end - columns.begin, kernels->lanes)},
        .packed = job->conv->packed + panel->start,
        .c_stride = kernels->panel};
    for (int point = 0; point < points(job->conv); point++, gemm.packed = gemm.upcoming) {
        gemm.a = inputs + point * job->layout.input_stride;
        gemm.c = products + point * job->layout.product_stride;
        gemm.upcoming = gemm.packed + channels * gemm.b.columns;
        kernels->gemm(&gemm);
    }
}

/* `chosen` has a bit for each output of the tile, which may reach beyond the image. */
static void list_outputs(const Job *job, const Pixel *tile, uint32_t chosen, DirectOutputs *direct,
                         Range columns) {
    const int64_t side = job->conv->side, *sizes = job->window->out_sizes;
    for (int64_t i = 0; i < side * side; i++) {
        const int64_t row = tile->at[HEIGHT] * side + i / side,
                      column = tile->at[WIDTH] * side + i % side;
        if (chosen >> i & 1 && row < sizes[HEIGHT] && column < sizes[WIDTH])
            direct->pixels[direct->count++] =
                (tile->sample * sizes[HEIGHT] + row) * sizes[WIDTH] + column;
    }
    if (direct->count + side * side > DIRECT_PIXELS)
        convolve_directly(job->call, direct, columns);
}

static void transform_outputs(const Job *job, Range tiles, Range columns, const float *products,
                              const uint16_t *faint, DirectOutputs *direct) {
    const Call *call = job->call;
    const Window *w = job->window;
    const Activation *activation = &call->node->activation;
    const int64_t side = job->conv->side;
    const bool clamps = activation->function == FUNCTION_CLAMP;
    WinogradTile out = {.product_stride = job->layout.product_stride,
                        .row_stride = w->out_sizes[WIDTH] * w->out_pitch,
                        .pixel_stride = w->out_pitch,
                        .columns = columns.end - columns.begin,
                        .bias = offset_optional(input(call, 2), columns.begin),
                        .low = clamps ? activation->a : -INFINITY,
                        .high = clamps ? activation->b : INFINITY};
    Pixel tile = pixel_at(job->grid, tiles.begin);
    for (int64_t i = tiles.begin; i < tiles.end; i++, next_pixel(job->grid, &tile)) {
        const int64_t top = tile.at[HEIGHT] * side, left = tile.at[WIDTH] * side;
        const int64_t corner = (tile.sample * w->out_sizes[HEIGHT] + top) * out.row_stride +
                               left * out.pixel_stride + columns.begin;
        out.products = products + (i - tiles.begin) * call->kernels->panel;
        out.out = (float *)output(call, 0) + corner;
        out.residual = offset_optional(residual(call), corner);
        out.height = lesser(side, w->out_sizes[HEIGHT] - top);
        out.width = lesser(side, w->out_sizes[WIDTH] - left);
        /* The transforms spread one infinity or NaN over the whole tile. */
        const uint32_t spoiled =
            call->kernels->winograd_output(side, &out) ? faint[i - tiles.begin] : UINT32_MAX;
        for (int64_t row = 0; activation->function > FUNCTION_CLAMP && row < out.height; row++)
            call->kernels->activate(activation, out.out + row * out.row_stride,
                                    out.out + row * out.row_stride, out.width, out.columns,
                                    out.pixel_stride);
        if (spoiled)
            list_outputs(job, &tile, spoiled, direct, columns);
    }
    if (direct->count)
        convolve_directly(call, direct, columns);
}

static void convolve_blocks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    const int64_t blocks = job->conv->tile_blocks;
    const int64_t count = job->conv->tiles;
    Block *held = worker_scratch(job->call, worker);
    float *inputs = (float *)(held + 1);
    float *products = inputs + points(job->conv) * job->layout.input_stride;
    DirectOutputs *direct =
        (DirectOutputs *)(products + points(job->conv) * job->layout.product_stride);
    direct->count = 0;
    for (int64_t i = begin; i < end; i++) {
        const int64_t block = i / job->panels;
        const Range tiles = {count * block / blocks, count * (block + 1) / blocks};
        const Panel panel = panel_at(job->conv, job->call->kernels, i % job->panels);
        const int64_t index = block * job->window->groups + panel.group;
        if (held->index != index)
            transform_inputs(job, tiles, panel.group, inputs, held->faint);
        held->index = index;
        multiply(job, tiles, &panel, inputs, products);
        transform_outputs(job, tiles, panel.columns, products, held->faint, direct);
    }
}

static void run(const Call *call) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const Job job = {
        call,
        conv,
        w,
        scratch_layout(conv, call->kernels),
        {1, ceil_div(w->out_sizes[HEIGHT], conv->side), ceil_div(w->out_sizes[WIDTH], conv->side)},
        w->groups * group_panels(w, call->kernels)};
    memset(call->scratch + conv->spare, 0, w->channels * FLOAT_BYTES);
    for (int worker = 0; worker < call->threads; worker++)
        ((Block *)worker_scratch(call, worker))->index = -1;
    parallel_for(call->threads, conv->tile_blocks * job.panels,
                 2 * points(conv) * job.layout.input_stride, convolve_blocks, &job);
}

const Method winograd_method = {is_applicable, plan, run};
