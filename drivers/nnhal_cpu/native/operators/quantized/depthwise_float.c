/* Depthwise convolution in patches, whose input is widened to float32 one panel at a time. */
#include "operators/quantized/convolution.h"

enum {
    /* What a patch may take of the first cache. */
    PATCH_BUDGET = 20 << 10,
    PATCH_WIDTH = 16,
    /* Sums of so many taps stay far below 2^24. */
    MOST_TAPS = 128,
    MOST_REACH = 129,
    LONGEST_STRIDE = 4,
    MOST_CHANNELS = 256
};

/* The inputs that `count` neighbouring outputs span. */
static int64_t span(const Window *w, int axis, int64_t count) {
    return (count - 1) * w->strides[axis] + (w->taps[axis] - 1) * w->dilations[axis] + 1;
}

bool fits_float_depthwise(const Window *w) {
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        if (span(w, axis, 1) > MOST_REACH || w->strides[axis] > LONGEST_STRIDE)
            return false;
    return is_flat(w) && w->taps[HEIGHT] * w->taps[WIDTH] <= MOST_TAPS;
}

static void pack_floats(const GemmWeights *f, const PackArgs *p) {
    for (int64_t column = 0; column < p->columns; column++) {
        for (int64_t tap = 0; tap < f->depth; tap++) {
            const int32_t weight =
                (p->weights[column * f->depth + tap] ^ p->flip) - p->zeros[column];
            ((float *)(p->out + tap * p->pitch))[column] = (float)weight;
            p->sums[column] += weight;
        }
    }
}

/* Outputs along an axis, in even parts of a multiple of `unit`. A part spans about `inputs`, but
 * is long enough that the borders, which are widened twice, are at most half of it. */
static int64_t part_length(const Window *w, int axis, int64_t inputs, int64_t unit) {
    const int64_t border = span(w, axis, 1) - 1, size = w->out_sizes[axis];
    const int64_t most =
        clamped(greater(inputs - border, border) / w->strides[axis], unit, MOST_ROWS);
    return lesser(size, round_up(ceil_div(size, ceil_div(size, most)), unit));
}

static int64_t patch_count(const QuantizedConvolution *conv, int axis) {
    return ceil_div(conv->window.out_sizes[axis], conv->patch[axis]);
}

nnhal_status plan_float_depthwise(Node *node, Context *context, nnhal_error *error) {
    QuantizedConvolution *conv = node->state;
    const Window *w = &conv->window;
    GemmWeights *f = &conv->gemm_plan.rhs;
    f->form = FORM_FLOATS;
    f->segments = f->depth;
    f->run = 1;
    f->pack = pack_floats;
    TRY(plan_gemm_weights(node, context, error));
    const int64_t pixel_bytes = context->quantized->panel * FLOAT_BYTES;
    const int64_t room = PATCH_BUDGET / pixel_bytes;
    const int64_t across =
        greater(PATCH_WIDTH + span(w, WIDTH, 1) - 1, room / span(w, HEIGHT, w->out_sizes[HEIGHT]));
    conv->patch[WIDTH] = part_length(w, WIDTH, across, 4);
    const int64_t width = span(w, WIDTH, conv->patch[WIDTH]);
    conv->patch[HEIGHT] = part_length(w, HEIGHT, greater(room / width, 4), 1);
    const int64_t patches = w->batch * patch_count(conv, HEIGHT) * patch_count(conv, WIDTH);
    const int64_t blocks =
        greater(context->threads > 1 ? ceil_div(4 * context->threads, patches) : 1,
                ceil_div(w->out_channels, MOST_CHANNELS));
    conv->channel_block = round_up(ceil_div(w->out_channels, blocks), CACHE_LINE);
    /* Too few channels to share. */
    if (patches * ceil_div(w->out_channels, conv->channel_block) < context->threads)
        conv->patch[HEIGHT] = ceil_div(conv->patch[HEIGHT], 2);
    node->worker_scratch = span(w, HEIGHT, conv->patch[HEIGHT]) * width * pixel_bytes;
    return NNHAL_OK;
}

typedef struct Job {
    const Call *call;
    const char *x;
    Patch patch; /* what all have in common */
} Job;

static void convolve_piece(const Job *job, Patch *patch, const Pixel *place, int64_t channel) {
    const Call *call = job->call;
    const QuantizedConvolution *conv = call->node->state;
    const Window *w = &conv->window;
    int64_t from = place->sample, to = place->sample;
    for (int axis = HEIGHT, i = 0; axis <= WIDTH; axis++, i++) {
        const int64_t first = place->at[axis] * conv->patch[axis];
        const int64_t start = window_start(w, axis, first);
        patch->outputs[i] = lesser(conv->patch[axis], w->out_sizes[axis] - first);
        patch->sizes[i] = span(w, axis, patch->outputs[i]);
        patch->begin[i] = clamped(-start, 0, patch->sizes[i]);
        patch->end[i] = clamped(w->sizes[axis] - start, patch->begin[i], patch->sizes[i]);
        from = from * w->sizes[axis] + clamped(start, 0, w->sizes[axis] - 1);
        to = to * w->out_sizes[axis] + first;
    }
    patch->x =
        job->x + (from * w->out_channels + channel) * dtype_size(call->node->inputs[0]->dtype);
    patch->dynamic_params = sample_params(call, place->sample);
    Block block = {.columns = lesser(conv->channel_block, w->out_channels - channel),
                   .out_stride = w->out_channels};
    set_block_operands(call, &block, 0, channel, to * w->out_channels);
    call->context->quantized->convolve_patch(patch, &block);
    for (int64_t line = 0; has_last_function(call->node) && line < patch->outputs[0]; line++)
        apply_last_function(call, &block, line * patch->line_rows, patch->outputs[1]);
}

static void convolve_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    const QuantizedConvolution *conv = job->call->node->state;
    const int64_t blocks = ceil_div(conv->window.out_channels, conv->channel_block);
    const int64_t sizes[SPATIAL] = {1, patch_count(conv, HEIGHT), patch_count(conv, WIDTH)};
    Patch patch = job->patch;
    patch.floats = worker_scratch(job->call, worker);
    for (int64_t piece = begin; piece < end; piece++) {
        const Pixel place = pixel_at(sizes, piece / blocks);
        convolve_piece(job, &patch, &place, piece % blocks * conv->channel_block);
    }
}

void run_float_depthwise(const Call *call, const char *x) {
    const QuantizedConvolution *conv = call->node->state;
    const Window *w = &conv->window;
    const Tensor *tensor = call->node->inputs[0];
    const int64_t pitch = w->out_channels * dtype_size(tensor->dtype);
    const Job job = {call,
                     x,
                     {.pitches = {w->sizes[WIDTH] * pitch, pitch},
                      .flips = quant_params_of(tensor).flip,
                      .padding = (float)conv->gemm_plan.rhs.zero,
                      .taps = {w->taps[HEIGHT], w->taps[WIDTH]},
                      .strides = {w->strides[HEIGHT], w->strides[WIDTH]},
                      .dilations = {w->dilations[HEIGHT], w->dilations[WIDTH]},
                      .line_rows = w->out_sizes[WIDTH]}};
    const int64_t vectors =
        ceil_div(lesser(conv->channel_block, w->out_channels), call->context->quantized->lanes);
    parallel_for(call->threads,
                 w->batch * patch_count(conv, HEIGHT) * patch_count(conv, WIDTH) *
                     ceil_div(w->out_channels, conv->channel_block),
                 400 + conv->patch[HEIGHT] * conv->patch[WIDTH] * vectors *
                           (8 + conv->gemm_plan.rhs.depth),
                 convolve_pieces, &job);
}
