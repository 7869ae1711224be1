/* Depthwise convolution in integers.
 *
 * The input rows that a window meets are zipped in bands, of as many as a step holds, so that one
 * instruction multiplies and adds a whole column of the window. A segment is a column of a band. */
#include "operators/quantized/convolution.h"

enum {
    /* What the zipped input of a piece may take of the first cache. */
    ZIP_BUDGET = 24 << 10,
    /* Up to this many channels, whole pixels are zipped as one run. */
    FEW_CHANNELS = 256,
    CHANNEL_BLOCK = 128,
    PIXEL_UNIT = 24,
    /* The steps that zipping may write, and a product read, beyond the end. */
    SLACK = 64
};

static int64_t band_height(const GemmWeights *f) { return STEP / element_size(f->form); }

static int64_t band_count(const GemmWeights *f, const Window *w) {
    return ceil_div(w->taps[DEPTH] * w->taps[HEIGHT], band_height(f));
}

/* The input pixels that `count` neighbouring outputs span. */
static int64_t span(const Window *w, int64_t count) {
    return (count - 1) * w->strides[WIDTH] + (w->taps[WIDTH] - 1) * w->dilations[WIDTH] + 1;
}

static Source source(const Node *node, int64_t part, int64_t segment) {
    const GemmWeights *f = node->state;
    const Window *w = &((const QuantizedConvolution *)node->state)->window;
    const int64_t row = segment / w->taps[WIDTH] * f->run;
    (void)part;
    return (Source){row * w->taps[WIDTH] + segment % w->taps[WIDTH],
                    lesser(f->run, w->taps[DEPTH] * w->taps[HEIGHT] - row)};
}

/* A piece is some whole lines, or else a run of pixels that may cross from one line to the next. */
static void plan_pieces(QuantizedConvolution *conv, int threads) {
    const Window *w = &conv->window;
    const int64_t width = w->out_sizes[WIDTH];
    conv->channel_block = w->out_channels > FEW_CHANNELS ? CHANNEL_BLOCK : w->out_channels;
    const int64_t room =
        ZIP_BUDGET / STEP / band_count(&conv->gemm_plan.rhs, w) / conv->channel_block;
    int64_t lines = lesser(room / span(w, width), MOST_ROWS / width), pixels;
    if (lines) {
        lines = lesser(lines, ceil_div(out_pixels(w) / width, 2 * threads));
        conv->pixel_block = lines * width;
        pixels = lines * span(w, width);
    } else {
        const int64_t fitting = room / w->strides[WIDTH] / PIXEL_UNIT * PIXEL_UNIT;
        conv->pixel_block = lesser(width, clamped(fitting, PIXEL_UNIT, MOST_ROWS));
        pixels = span(w, conv->pixel_block) + span(w, 1);
    }
    conv->band_steps = round_up(times(pixels, conv->channel_block) + SLACK, CACHE_LINE / STEP);
}

nnhal_status plan_integer_depthwise(Node *node, Context *context, nnhal_error *error) {
    QuantizedConvolution *conv = node->state;
    const Window *w = &conv->window;
    GemmWeights *f = &conv->gemm_plan.rhs;
    f->form =
        context->quantized->multiplies_bytes && allows_bytes(node, true) ? FORM_BYTES : FORM_WORDS;
    f->segments = band_count(f, w) * w->taps[WIDTH];
    f->run = band_height(f);
    f->depth_stride = w->taps[WIDTH];
    f->source = source;
    TRY(plan_gemm_weights(node, context, error));
    plan_pieces(conv, context->threads);
    conv->gemm_plan.segment_offsets = reserve_scratch(node, f->segments * sizeof(int64_t));
    node->worker_scratch = times(band_count(f, w) * STEP, conv->band_steps);
    return NNHAL_OK;
}

typedef struct Job {
    const Call *call;
    const char *x;
    QuantParams quant;
    uint32_t padding;
} Job;

/* The index of the input line that a row of the window meets, or -1 in the padding. */
static int64_t input_line(const Window *w, const Pixel *pixel, int64_t deep, int64_t high) {
    const int64_t z = window_start(w, DEPTH, pixel->at[DEPTH]) + deep * w->dilations[DEPTH];
    const int64_t y = window_start(w, HEIGHT, pixel->at[HEIGHT]) + high * w->dilations[HEIGHT];
    if (deep >= w->taps[DEPTH] || z < 0 || z >= w->sizes[DEPTH] || y < 0 || y >= w->sizes[HEIGHT])
        return -1;
    return (pixel->sample * w->sizes[DEPTH] + z) * w->sizes[HEIGHT] + y;
}

/* Zips what `count` outputs from `pixel` on read of some channels. */
static void zip_bands(const Job *job, uint32_t *out, const Pixel *pixel, int64_t count,
                      int64_t channel, int64_t channels) {
    const Call *call = job->call;
    const QuantizedConvolution *conv = call->node->state;
    const GemmWeights *f = &conv->gemm_plan.rhs;
    const Window *w = &conv->window;
    const int64_t start = window_start(w, WIDTH, pixel->at[WIDTH]), length = span(w, count);
    const int64_t left = clamped(-start, 0, length);
    const int64_t right = clamped(w->sizes[WIDTH] - start, left, length);
    const int64_t pitch = conv->channel_block, size = storage_size(job->quant.storage);
    const bool whole = pitch == w->out_channels;
    Zip zip = {f->form,
               job->quant,
               .runs = whole ? 1 : right - left,
               .count = whole ? (right - left) * pitch : channels,
               .row_stride = w->out_channels,
               .out_stride = pitch};
    for (int64_t deep = 0, high = 0; deep < w->taps[DEPTH]; out += conv->band_steps) {
        for (int r = 0; r < f->run; r++) {
            const int64_t line = left < right ? input_line(w, pixel, deep, high) : -1;
            const int64_t first = line * w->sizes[WIDTH] + start + left;
            zip.rows[r] = line < 0 ? NULL : job->x + (first * w->out_channels + channel) * size;
            if (++high == w->taps[HEIGHT])
                high = 0, deep++;
        }
        zip.out = out + left * pitch;
        call->context->quantized->zip_rows(&zip);
        if (left)
            call->kernels->fill((float *)out, (const float *)&job->padding, left * pitch);
        if (right < length)
            call->kernels->fill((float *)out + right * pitch, (const float *)&job->padding,
                                (length - right) * pitch);
    }
}

static void convolve_pieces(const void *argument, int64_t begin, int64_t end, int worker) {
    const Job *job = argument;
    const Call *call = job->call;
    const QuantizedConvolution *conv = call->node->state;
    const Window *w = &conv->window;
    const int64_t pitch = conv->channel_block, blocks = ceil_div(w->out_channels, pitch);
    const int64_t hop = w->strides[WIDTH] * pitch * STEP;
    uint32_t *zipped = worker_scratch(call, worker);
    int64_t offsets[MOST_ROWS];
    Block block = {.by_column = true,
                   .x = (const char *)zipped,
                   .row_offsets = offsets,
                   .segment_offsets =
                       (const int64_t *)(call->scratch + conv->gemm_plan.segment_offsets),
                   .out_stride = w->out_channels};
    for (int64_t piece = begin; piece < end; piece++) {
        const int64_t first = piece / blocks * conv->pixel_block, channel = piece % blocks * pitch;
        block.rows = lesser(conv->pixel_block, out_pixels(w) - first);
        block.columns = lesser(pitch, w->out_channels - channel);
        Pixel pixel = pixel_at(w->out_sizes, first);
        for (int64_t row = 0, used = 0; row < block.rows; next_pixel(w->out_sizes, &pixel)) {
            const int64_t count = lesser(block.rows - row, w->out_sizes[WIDTH] - pixel.at[WIDTH]);
            zip_bands(job, zipped + used, &pixel, count, channel, block.columns);
            fill_offsets(offsets + row, count, used * STEP, hop);
            row += count;
            used += span(w, count) * pitch;
            pixel.at[WIDTH] += count - 1;
        }
        multiply_part(call, &block, 0, channel, first * w->out_channels);
    }
}

void run_integer_depthwise(const Call *call, const char *x) {
    const QuantizedConvolution *conv = call->node->state;
    const GemmWeights *f = &conv->gemm_plan.rhs;
    const Window *w = &conv->window;
    const int32_t zero = f->zero;
    const Job job = {call, x, quant_params_of(call->node->inputs[0]),
                     f->form == FORM_BYTES ? (uint8_t)zero * 0x01010101u
                                           : (uint16_t)zero * 0x00010001u};
    int64_t *offsets = (int64_t *)(call->scratch + conv->gemm_plan.segment_offsets);
    for (int64_t band = 0, bands = band_count(f, w); band < bands; band++)
        for (int64_t tap = 0; tap < w->taps[WIDTH]; tap++)
            *offsets++ =
                (band * conv->band_steps + tap * w->dilations[WIDTH] * conv->channel_block) * STEP;
    const int64_t vectors = ceil_div(conv->channel_block, call->context->quantized->lanes);
    parallel_for(
        call->threads,
        ceil_div(out_pixels(w), conv->pixel_block) * ceil_div(w->out_channels, conv->channel_block),
        400 + times(conv->pixel_block * vectors, 10 + 2 * f->segments), convolve_pieces, &job);
}
