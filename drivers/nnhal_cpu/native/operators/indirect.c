/* Convolution as a matrix product whose rows are read in place, through pointers to the input. */
#include <string.h>

#include "operators/convolution.h"

/* With fewer channels, one tap is too short a run: the input is padded, so that taps can merge. */
enum { FEW_CHANNELS = 16 };

static bool is_pointwise(const Window *w) {
    for (int axis = 0; axis < SPATIAL; axis++)
        if (w->taps[axis] != 1 || w->strides[axis] != 1 || w->before[axis] || w->after[axis])
            return false;
    return true;
}

static int64_t padded_width(const Window *w) {
    return w->before[WIDTH] + w->sizes[WIDTH] + w->after[WIDTH];
}

static int64_t input_rows(const Window *w) { return w->batch * w->sizes[DEPTH] * w->sizes[HEIGHT]; }

nnhal_status plan_indirect(Node *node, const Tensor *weights, Context *context,
                           nnhal_error *error) {
    Convolution *conv = node->state;
    const Window *w = &conv->window;
    const int64_t taps = product(w->taps, SPATIAL), depth = taps * (w->channels / w->groups);
    const int64_t padding = w->before[WIDTH] + w->after[WIDTH];
    conv->merged = w->groups == 1 && w->dilations[WIDTH] == 1 &&
                   (!padding || (w->channels < FEW_CHANNELS && padding <= 2 * w->taps[WIDTH]));
    conv->copies_input = conv->merged && padding;
    conv->segments = conv->merged ? taps / w->taps[WIDTH] : taps;
    if (conv->copies_input)
        reserve_scratch(node, times(input_rows(w) * w->channels, padded_width(w) * FLOAT_BYTES));
    conv->spare = reserve_scratch(node, depth / conv->segments * FLOAT_BYTES);
    Product *p = &conv->product;
    p->factors = transposed_factors(w->groups, w->out_channels / w->groups, depth);
    p->batches = w->groups;
    p->rows = out_pixels(w);
    TRY(plan_product(p, node, weights, context, error));
    node->worker_scratch += times(conv->segments, p->block_rows * sizeof(float *));
    return NNHAL_OK;
}

static nnhal_status plan(Node *node, Context *context, nnhal_error *error) {
    return plan_indirect(node, node->inputs[1], context, error);
}

static void pad_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Window *w = &((const Convolution *)call->node->state)->window;
    const int64_t pixel = w->channels * FLOAT_BYTES, before = w->before[WIDTH] * pixel;
    const int64_t middle = w->sizes[WIDTH] * pixel, after = w->after[WIDTH] * pixel;
    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        char *to = call->scratch + row * (before + middle + after);
        memset(to, 0, before);
        if (middle)
            memcpy(to + before, (const char *)input(call, 0) + row * middle, middle);
        memset(to + before + middle, 0, after);
    }
}

/* Points at what one segment reads for `count` outputs in a row, from the one at `pixel`. */
static void point_run(const Call *call, const float *x, const Pixel *pixel, const Pixel *tap,
                      const float **pointers, int64_t count) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const float *zeros = (const float *)(call->scratch + conv->spare);
    int64_t row = pixel->sample, width = conv->merged ? padded_width(w) : w->sizes[WIDTH];
    for (int axis = DEPTH; axis < WIDTH; axis++) {
        const int64_t at =
            window_start(w, axis, pixel->at[axis]) + tap->at[axis] * w->dilations[axis];
        const bool inside = at >= 0 && at < w->sizes[axis];
        row = row * w->sizes[axis] + (inside ? at : 0);
        width = inside ? width : 0;
    }
    const int64_t stride = w->strides[WIDTH], channels = w->channels;
    int64_t column = window_start(w, WIDTH, pixel->at[WIDTH]) +
                     (conv->merged ? w->before[WIDTH] : tap->at[WIDTH] * w->dilations[WIDTH]);
    for (int64_t i = 0; i < count; i++, column += stride)
        pointers[i] =
            (uint64_t)column < (uint64_t)width ? x + (row * width + column) * channels : zeros;
}

static void point_rows(const Call *call, const Piece *piece, const float *x) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const int64_t segments[SPATIAL] = {w->taps[DEPTH], w->taps[HEIGHT],
                                       conv->merged ? 1 : w->taps[WIDTH]};
    Pixel pixel = pixel_at(w->out_sizes, piece->row);
    for (int64_t row = 0, count; row < piece->rows; row += count) {
        count = lesser(piece->rows - row, w->out_sizes[WIDTH] - pixel.at[WIDTH]);
        const float **pointers = (const float **)piece->scratch + row;
        for (Pixel tap = {0}; !tap.sample; next_pixel(segments, &tap), pointers += piece->rows)
            point_run(call, x, &pixel, &tap, pointers, count);
        pixel.at[WIDTH] += count - 1;
        next_pixel(w->out_sizes, &pixel);
    }
}

static void locate(const Call *call, const Piece *piece, Gemm *gemm) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const int64_t first_channel = piece->batch * (w->channels / w->groups);
    const int64_t first_result = piece->batch * (w->out_channels / w->groups);
    gemm->c += first_result;
    gemm->bias = advanced(gemm->bias, first_result);
    gemm->addend = advanced(gemm->addend, first_result);
    if (is_pointwise(w)) {
        gemm->a = advanced(input(call, 0), piece->row * w->channels + first_channel);
        return;
    }
    const float *x = conv->copies_input ? (const float *)call->scratch : input(call, 0);
    point_rows(call, piece, advanced(x, first_channel));
    gemm->a_rows = piece->scratch;
}

static void run(const Call *call) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    if (conv->copies_input)
        parallel_for(call->threads, input_rows(w), 30 + w->sizes[WIDTH] * w->channels / 4, pad_rows,
                     call);
    if (!is_pointwise(w))
        memset(call->scratch + conv->spare, 0,
               conv->product.factors.shape.depth / conv->segments * FLOAT_BYTES);
    const Gemm whole = {.segments = conv->segments,
                        .a_stride = w->channels,
                        .b.data = input(call, 1),
                        .c = output(call, 0),
                        .c_stride = w->out_channels,
                        .bias = input(call, 2),
                        .addend = residual(call),
                        .activation = call->node->activation};
    run_product(call, &conv->product, &whole, locate);
}

const Method indirect_method = {NULL, plan, run};
