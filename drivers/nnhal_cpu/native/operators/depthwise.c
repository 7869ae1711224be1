/* Convolution in which each output channel reads one input channel. */
#include "operators/convolution.h"
#include "operators/iterator.h"

/* Long rows are cut, so that a single one, as of audio, is shared among threads too. */
enum { LONGEST_RUN = 256 };

static bool is_applicable(Node *node, const Context *context) {
    const Window *w = &((const Convolution *)node->state)->window;
    (void)context;
    return w->groups > 1 && w->groups == w->channels;
}

static int64_t padded_channels(const Window *w, const Kernels *kernels) {
    return round_up(w->out_channels, kernels->lanes);
}

static void pack(const Window *w, const Kernels *kernels, const float *weights, float *packed) {
    const int64_t taps = product(w->taps, SPATIAL);
    kernels->pack_panel(packed, &(Matrix){weights, taps, w->out_channels, 1, taps, 0});
}

static void convolve_runs(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const int64_t channels = w->out_channels, width = w->out_sizes[WIDTH];
    const int64_t runs[SPATIAL] = {w->out_sizes[DEPTH], w->out_sizes[HEIGHT],
                                   ceil_div(width, LONGEST_RUN)};
    const float *x = conv->copies_input ? (const float *)call->scratch : input(call, 0);
    const float *packed =
        conv->packed ? conv->packed : (const float *)(call->scratch + conv->spare);
    const int64_t row_weights = w->taps[WIDTH] * padded_channels(w, call->kernels);
    const float **rows = worker_scratch(call, worker);
    const float **weights = rows + w->taps[DEPTH] * w->taps[HEIGHT];
    Depthwise row = {.rows = rows,
                     .weights = weights,
                     .width = w->sizes[WIDTH],
                     .channels = channels,
                     .window = w->taps[WIDTH],
                     .stride = w->strides[WIDTH],
                     .dilation = w->dilations[WIDTH],
                     .before = w->before[WIDTH],
                     .bias = input(call, 2),
                     .activation = call->node->activation};
    for (Pixel run = pixel_at(runs, begin); begin < end; begin++, next_pixel(runs, &run)) {
        const Range deep = taps_inside(w, DEPTH, run.at[DEPTH]);
        const Range high = taps_inside(w, HEIGHT, run.at[HEIGHT]);
        row.row_count = 0;
        for (int64_t z = deep.begin; z < deep.end; z++) {
            const int64_t plane = run.sample * w->sizes[DEPTH] +
                                  window_start(w, DEPTH, run.at[DEPTH]) + z * w->dilations[DEPTH];
            for (int64_t y = high.begin; y < high.end; y++) {
                const int64_t line = plane * w->sizes[HEIGHT] + y * w->dilations[HEIGHT] +
                                     window_start(w, HEIGHT, run.at[HEIGHT]);
                rows[row.row_count] = offset_optional(x, line * row.width * channels);
                weights[row.row_count++] = packed + (z * w->taps[HEIGHT] + y) * row_weights;
            }
        }
        const int64_t start = begin / runs[WIDTH] * width * channels;
        row.begin = run.at[WIDTH] * LONGEST_RUN;
        row.end = lesser(width, row.begin + LONGEST_RUN);
        row.out = (float *)output(call, 0) + start;
        row.residual = offset_optional(residual(call), start);
        call->kernels->depthwise(&row);
    }
}

static void run(const Call *call) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    if (conv->copies_input)
        copy_strided(call, FLOAT_BYTES, 2,
                     (int64_t[]){call->node->inputs[0]->count, w->out_channels / w->channels},
                     call->scratch, NULL, input(call, 0), (int64_t[]){1, 0});
    if (!conv->packed)
        pack(w, call->kernels, input(call, 1), (float *)(call->scratch + conv->spare));
    const int64_t width = w->out_sizes[WIDTH],
                  vectors = ceil_div(w->out_channels, call->kernels->lanes);
    parallel_for(call->threads, out_pixels(w) / width * ceil_div(width, LONGEST_RUN),
                 times(lesser(width, LONGEST_RUN) * vectors, product(w->taps, SPATIAL)),
                 convolve_runs, call);
}

static void run_band(const Call *call, Range rows) {
    const Window *w = &((const Convolution *)call->node->state)->window;
    const int64_t runs = ceil_div(w->out_sizes[WIDTH], LONGEST_RUN);
    convolve_runs(call, rows.begin * runs, rows.end * runs, 0);
}

static nnhal_status plan(Node *node, Context *context, nnhal_error *error) {
    Convolution *conv = node->state;
    const Window *w = &conv->window;
    const Tensor *weights = node->inputs[1];
    const int64_t bytes =
        product(w->taps, SPATIAL) * padded_channels(w, context->kernels) * FLOAT_BYTES;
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

const Method depthwise_method = {is_applicable, plan, run};
