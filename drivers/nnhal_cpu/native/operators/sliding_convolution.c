/* Convolution by sliding the window along rows: depthwise, and wherever else an output reads few
 * channels. */
#include "operators/convolution.h"
#include "operators/iterator.h"

enum {
    /* Long rows are cut, so that a single one, as of audio, is shared among threads too. */
    LONGEST_RUN = 256,
    /* Groups are taken in blocks, whose weights stay in the cache from row to row. */
    BLOCK_WEIGHTS = 16 << 10,
    RUNS_PER_THREAD = 3,
    /* A depthwise convolution counts so many channels as one group. */
    CHANNEL_UNIT = 32,
    /* With more in a group, and several vectors of outputs, a matrix product is faster. */
    MOST_CHANNELS = 15,
    LEAST_WIDTH = 5
};

static bool is_depthwise(const Window *w) { return w->groups > 1 && w->groups == w->channels; }

static bool suits_depthwise(Node *node, const Context *context) {
    (void)context;
    return is_depthwise(&((const Convolution *)node->state)->window);
}

static bool suits_groups(Node *node, const Context *context) {
    const Window *w = &((const Convolution *)node->state)->window;
    const int64_t depth = times(product(w->taps, SPATIAL), w->channels / w->groups);
    const bool narrow = w->out_channels / w->groups <= context->kernels->lanes;
    if ((w->taps[WIDTH] != 3 && w->taps[WIDTH] != 5) || w->strides[WIDTH] > 2 ||
        w->dilations[WIDTH] != 1 || !depth || depth > DEPTH_BLOCK || !node->inputs[1]->constant_id)
        return false;
    return decide(node, DECIDE_SLIDING,
                  w->out_sizes[WIDTH] >= LEAST_WIDTH &&
                      (narrow || w->channels / w->groups <= MOST_CHANNELS));
}

static int64_t padded_channels(const Window *w, const Kernels *kernels) {
    return round_up(w->out_channels, kernels->lanes);
}

static void pack(const Window *w, const Kernels *kernels, const float *weights, float *packed) {
    const int64_t taps = product(w->taps, SPATIAL);
    kernels->pack_panel(packed, &(Matrix){weights, taps, w->out_channels, 1, taps, 0});
}

static int64_t run_count(const Window *w) {
    return out_pixels(w) / w->out_sizes[WIDTH] * ceil_div(w->out_sizes[WIDTH], LONGEST_RUN);
}

/* Some channels of the input, and where they lie among the output's. */
typedef struct Source {
    const float *x;
    int64_t pitch;
    Range channels;
    const Groups *groups; /* unless it is depthwise */
} Source;

static void slide_runs(const Call *call, const Source *source, int64_t begin, int64_t end,
                       int worker) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const int64_t width = w->out_sizes[WIDTH], first = source->channels.begin;
    const int64_t runs[SPATIAL] = {w->out_sizes[DEPTH], w->out_sizes[HEIGHT],
                                   ceil_div(width, LONGEST_RUN)};
    const float *packed =
        first + (conv->packed ? conv->packed : (const float *)(call->scratch + conv->spare));
    const float **rows = worker_scratch(call, worker);
    const float **weights = rows + w->taps[DEPTH] * w->taps[HEIGHT];
    SlidingRow row = {.rows = rows,
                      .weights = weights,
                      .width = w->sizes[WIDTH],
                      .channels = source->channels.end - first,
                      .window = w->taps[WIDTH],
                      .stride = w->strides[WIDTH],
                      .dilation = w->dilations[WIDTH],
                      .before = w->before[WIDTH],
                      .pitch = source->pitch,
                      .out_pitch = w->out_pitch,
                      .weight_pitch = source->groups ? source->groups->depth * call->kernels->lanes
                                                     : padded_channels(w, call->kernels),
                      .bias = offset_optional(input(call, 2), first),
                      .activation = call->node->activation};
    float *const out = output(call, 0);
    const float *const addend = residual(call);
    int64_t start = begin / runs[WIDTH] * width * w->out_pitch + first;
    for (Pixel run = pixel_at(runs, begin); begin < end; begin++, next_pixel(runs, &run)) {
        const Range deep = taps_inside(w, DEPTH, run.at[DEPTH]);
        const Range high = taps_inside(w, HEIGHT, run.at[HEIGHT]);
        int64_t count = 0;
        for (int64_t z = deep.begin; z < deep.end; z++) {
            const int64_t plane = run.sample * w->sizes[DEPTH] +
                                  window_start(w, DEPTH, run.at[DEPTH]) + z * w->dilations[DEPTH];
            for (int64_t y = high.begin; y < high.end; y++) {
                const int64_t line = plane * w->sizes[HEIGHT] + y * w->dilations[HEIGHT] +
                                     window_start(w, HEIGHT, run.at[HEIGHT]);
                rows[count] = offset_optional(source->x, line * row.width * row.pitch);
                weights[count++] =
                    packed + (z * w->taps[HEIGHT] + y) * row.window * row.weight_pitch;
            }
        }
        row.row_count = count;
        row.begin = run.at[WIDTH] * LONGEST_RUN;
        row.end = lesser(width, row.begin + LONGEST_RUN);
        row.out = out + start;
        row.residual = offset_optional(addend, start);
        if (source->groups)
            call->kernels->grouped(&row, source->groups);
        else
            call->kernels->depthwise(&row);
        start += row.end == width ? width * w->out_pitch : 0;
    }
}

static void convolve_block(const Call *call, int64_t block, int64_t begin, int64_t end,
                           int worker) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    Source source = {input(call, 0), w->pitch, {0, w->out_channels}, NULL};
    if (conv->copies_input) {
        source.x = (const float *)call->scratch;
        source.pitch = w->out_channels;
    }
    Groups groups = conv->groups;
    groups.begin = conv->groups.end * block / conv->group_blocks;
    groups.end = conv->groups.end * (block + 1) / conv->group_blocks;
    if (groups.depth) {
        source.groups = &groups;
    } else {
        source.channels = (Range){groups.begin * CHANNEL_UNIT,
                                  lesser(groups.end * CHANNEL_UNIT, w->out_channels)};
        source.x = offset_optional(source.x, source.channels.begin);
    }
    slide_runs(call, &source, begin, end, worker);
}

static void convolve_runs(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const int64_t runs = run_count(&((const Convolution *)call->node->state)->window);
    for (int64_t count; begin < end; begin += count) {
        count = lesser(end - begin, runs - begin % runs);
        convolve_block(call, begin / runs, begin % runs, begin % runs + count, worker);
    }
}

static void run(const Call *call) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    if (conv->copies_input)
        copy_strided(call, FLOAT_BYTES, 3,
                     (int64_t[]){call->node->inputs[0]->count / w->channels, w->channels,
                                 w->out_channels / w->channels},
                     call->scratch, NULL, input(call, 0), (int64_t[]){w->pitch, 1, 0});
    if (!conv->packed)
        pack(w, call->kernels, input(call, 1), (float *)(call->scratch + conv->spare));
    const int64_t width = w->out_sizes[WIDTH],
                  vectors = ceil_div(w->out_channels, call->kernels->lanes);
    const int64_t cycles = product(w->taps, SPATIAL) * ceil_div(w->channels / w->groups, 2);
    parallel_for(call->threads, conv->group_blocks * run_count(w),
                 1 + times(lesser(width, LONGEST_RUN) * vectors, cycles) / conv->group_blocks,
                 convolve_runs, call);
}

static void run_band(const Call *call, Range rows) {
    const Convolution *conv = call->node->state;
    const int64_t runs = ceil_div(conv->window.out_sizes[WIDTH], LONGEST_RUN);
    for (int64_t block = 0; block < conv->group_blocks; block++)
        convolve_block(call, block, rows.begin * runs, rows.end * runs, 0);
}

static int64_t block_count(const Convolution *conv, int64_t least, int threads) {
    const int64_t wanted = threads > 1 ? RUNS_PER_THREAD * threads : 1;
    return clamped(greater(least, ceil_div(wanted, run_count(&conv->window))), 1, conv->groups.end);
}

static nnhal_status plan_depthwise(Node *node, Context *context, nnhal_error *error) {
    Convolution *conv = node->state;
    const Window *w = &conv->window;
    const Tensor *weights = node->inputs[1];
    const int64_t bytes =
        product(w->taps, SPATIAL) * padded_channels(w, context->kernels) * FLOAT_BYTES;
    conv->groups.end = ceil_div(w->out_channels, CHANNEL_UNIT);
    conv->group_blocks = block_count(conv, 1, context->threads);
    /* Some outputs are then computed twice, so the residual must survive the first time. */
    if (w->out_channels % context->kernels->lanes)
        node->overwrites = 0;
    conv->copies_input = w->out_channels != w->channels;
    if (conv->copies_input)
        reserve_scratch(node, times(tensor_bytes(node->inputs[0]), w->out_channels / w->channels));
    node->worker_scratch = 2 * w->taps[DEPTH] * w->taps[HEIGHT] * sizeof(float *);
    if (!weights->constant_id) {
        conv->spare = reserve_scratch(node, bytes);
        return NNHAL_OK;
    }
    bool fresh;
    const WeightKey key = {weights->constant_id, (uintptr_t)pack, {w->out_channels}, bytes};
    float *packed = weights_reserve(&context->weights, key, &fresh);
    if (!packed)
        return out_of_memory(error, "packed weights");
    if (fresh)
        pack(w, context->kernels, weights->constant, packed);
    conv->packed = packed;
    conv->bands = (Bands){w, run_band};
    node->bands = conv->copies_input ? NULL : &conv->bands;
    return NNHAL_OK;
}

/* Each vector of outputs is a panel of its own. */
static void pack_groups(const Groups *g, int64_t columns, const Kernels *kernels,
                        const float *weights, float *packed) {
    const int64_t lanes = kernels->lanes, depth = g->vector_stride / lanes;
    for (int64_t group = 0; group < g->end; group++, weights += columns * depth)
        for (int64_t i = 0; i < columns; i += lanes, packed += g->vector_stride)
            kernels->pack_panel(packed, &(Matrix){weights + i * depth, depth,
                                                  lesser(lanes, columns - i), 1, depth, 0});
}

static nnhal_status plan_groups(Node *node, Context *context, nnhal_error *error) {
    Convolution *conv = node->state;
    const Window *w = &conv->window;
    const int64_t lanes = context->kernels->lanes, depth = w->channels / w->groups;
    const bool permutes = w->taps[WIDTH] == 3 && w->channels == w->out_channels && depth < lanes &&
                          lanes % depth == 0 && w->channels % lanes == 0;
    const int64_t columns = permutes ? lanes : w->out_channels / w->groups;
    Groups *g = &conv->groups;
    *g = (Groups){.end = w->out_channels / columns,
                  .depth = depth,
                  .columns = columns,
                  .vector_stride = product(w->taps, SPATIAL) * depth * lanes,
                  .permutes = permutes};
    const int64_t count = g->end * ceil_div(columns, lanes) * g->vector_stride;
    const WeightKey key = {
        node->inputs[1]->constant_id, (uintptr_t)pack_groups, {columns}, count * FLOAT_BYTES};
    bool fresh;
    float *packed = weights_reserve(&context->weights, key, &fresh);
    if (!packed)
        return out_of_memory(error, "packed weights");
    if (fresh)
        pack_groups(g, columns, context->kernels, node->inputs[1]->constant, packed);
    conv->packed = packed;
    conv->group_blocks = block_count(conv, ceil_div(count, BLOCK_WEIGHTS), context->threads);
    node->worker_scratch = 2 * w->taps[DEPTH] * w->taps[HEIGHT] * sizeof(float *);
    conv->bands = (Bands){w, run_band};
    node->bands = &conv->bands;
    return NNHAL_OK;
}

const Method depthwise_method = {suits_depthwise, plan_depthwise, run};
const Method grouped_method = {suits_groups, plan_groups, run};
