/* Convolution as a matrix product whose rows are read in place, through pointers to the input. */
#include <string.h>

#include "operators/convolution.h"

/* With fewer channels, one tap is too short a run. Taps merge even though the runs that meet
 * padding then have to be copied. */
enum { FEW_CHANNELS = 16 };

static bool is_pointwise(const Window *w) {
    for (int axis = 0; axis < SPATIAL; axis++)
        if (w->taps[axis] != 1 || w->strides[axis] != 1 || w->before[axis] || w->after[axis])
            return false;
    return true;
}

static int64_t run_length(const Convolution *conv) {
    return conv->gemm_plan.rhs.shape.depth / conv->segments;
}

static int64_t zero_count(const Convolution *conv) {
    return greater(run_length(conv), conv->window.channels);
}

/* A worker's scratch has the rows that it points at, which serve for all groups, a pointer for each
 * of them and each segment, zeros, then copied runs. */
static nnhal_status plan_pieces(Node *node, Context *context, nnhal_error *error) {
    Convolution *conv = node->state;
    const Window *w = &conv->window;
    const int64_t taps = product(w->taps, SPATIAL), depth = taps * (w->channels / w->groups);
    const bool padded = w->before[WIDTH] || w->after[WIDTH];
    conv->merged = w->groups == 1 && w->dilations[WIDTH] == 1 && w->pitch == w->channels &&
                   (!padded || w->channels < FEW_CHANNELS);
    conv->segments = conv->merged ? taps / w->taps[WIDTH] : taps;
    GemmPlan *p = &conv->gemm_plan;
    p->rhs = transposed_weights(w->groups, w->out_channels / w->groups, depth);
    p->batches = w->groups;
    p->batches_share_rows = true;
    p->rows = out_pixels(w);
    TRY(plan_gemm(p, node, node->inputs[1], context, error));
    const int64_t runs = times(conv->segments, p->block_rows);
    node->worker_scratch +=
        sizeof(Range) + runs * sizeof(float *) + zero_count(conv) * FLOAT_BYTES +
        times(conv->merged && padded ? runs : 0, run_length(conv) * FLOAT_BYTES);
    return NNHAL_OK;
}

typedef struct Source {
    const Convolution *conv;
    const float *x, *zeros;
    float *copies; /* where the next one goes */
} Source;

/* The run from `column` of a row, where it does not lie wholly inside. */
static const float *padded_run(Source *source, const float *row, int64_t column) {
    const Window *w = &source->conv->window;
    const int64_t first = greater(column, 0),
                  end = lesser(column + w->taps[WIDTH], w->sizes[WIDTH]);
    if (!source->conv->merged || first >= end)
        return source->zeros;
    float *copy = source->copies;
    source->copies += w->taps[WIDTH] * w->channels;
    memset(copy, 0, w->taps[WIDTH] * w->channels * FLOAT_BYTES);
    memcpy(copy + (first - column) * w->channels, row + first * w->channels,
           (end - first) * w->channels * FLOAT_BYTES);
    return copy;
}

/* Points at what one segment reads for `count` outputs in a row, from the one at `pixel`. */
static void point_run(Source *source, const Pixel *pixel, const Pixel *tap, const float **pointers,
                      int64_t count) {
    const Window *w = &source->conv->window;
    int64_t line = pixel->sample;
    bool inside = w->sizes[WIDTH] && w->channels;
    for (int axis = DEPTH; axis < WIDTH; axis++) {
        const int64_t at =
            window_start(w, axis, pixel->at[axis]) + tap->at[axis] * w->dilations[axis];
        inside &= at >= 0 && at < w->sizes[axis];
        line = line * w->sizes[axis] + (inside ? at : 0);
    }
    if (!inside) {
        for (int64_t i = 0; i < count; i++)
            pointers[i] = source->zeros;
        return;
    }
    const int64_t stride = w->strides[WIDTH], pitch = w->pitch;
    const int64_t last = w->sizes[WIDTH] - (source->conv->merged ? w->taps[WIDTH] : 1);
    const float *row = source->x + line * w->sizes[WIDTH] * pitch;
    int64_t column =
        window_start(w, WIDTH, pixel->at[WIDTH]) + tap->at[WIDTH] * w->dilations[WIDTH];
    for (; count && column < 0; count--, column += stride)
        *pointers++ = padded_run(source, row, column);
    for (; count && column + (count - 1) * stride > last; count--)
        pointers[count - 1] = padded_run(source, row, column + (count - 1) * stride);
    for (int64_t i = 0, at = column * pitch; i < count; i++, at += stride * pitch)
        pointers[i] = row + at;
}

static void point_rows(const Convolution *conv, const Piece *piece, const float *x,
                       const float **table) {
    const Window *w = &conv->window;
    const int64_t segments[SPATIAL] = {w->taps[DEPTH], w->taps[HEIGHT],
                                       conv->merged ? 1 : w->taps[WIDTH]};
    float *zeros = memset(table + conv->segments * piece->rows, 0, zero_count(conv) * FLOAT_BYTES);
    Source source = {conv, x, zeros, zeros + zero_count(conv)};
    Pixel pixel = pixel_at(w->out_sizes, piece->row);
    for (int64_t row = 0, count; row < piece->rows; row += count) {
        count = lesser(piece->rows - row, w->out_sizes[WIDTH] - pixel.at[WIDTH]);
        const float **pointers = table + row;
        for (Pixel tap = {0}; !tap.sample; next_pixel(segments, &tap), pointers += piece->rows)
            point_run(&source, &pixel, &tap, pointers, count);
        pixel.at[WIDTH] += count - 1;
        next_pixel(w->out_sizes, &pixel);
    }
}

static void locate(const Call *call, const Piece *piece, Gemm *gemm) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const int64_t first_input = piece->batch * (w->channels / w->groups);
    const int64_t first_result = piece->batch * (w->out_channels / w->groups);
    gemm->c += first_result;
    gemm->bias = offset_optional(gemm->bias, first_result);
    gemm->addend = offset_optional(gemm->addend, first_result);
    if (is_pointwise(w)) {
        gemm->a = offset_optional(input(call, 0), piece->row * w->pitch + first_input);
        return;
    }
    Range *held = piece->scratch;
    const float **table = (const float **)(held + 1);
    if (held->begin != piece->row || held->end != piece->row + piece->rows)
        point_rows(conv, piece, input(call, 0), table);
    *held = (Range){piece->row, piece->row + piece->rows};
    gemm->a_rows = table;
    gemm->a_offset = first_input;
}

static void forget_rows(const Call *call, int workers) {
    const GemmPlan *p = &((const Convolution *)call->node->state)->gemm_plan;
    for (int worker = 0; worker < workers; worker++)
        *(Range *)((char *)worker_scratch(call, worker) + p->scratch) = (Range){0};
}

static Gemm whole_gemm(const Call *call) {
    const Convolution *conv = call->node->state;
    return (Gemm){.segments = conv->segments,
                  .a_stride = conv->window.pitch,
                  .b.data = input(call, 1),
                  .c = output(call, 0),
                  .c_stride = conv->window.out_pitch,
                  .bias = input(call, 2),
                  .addend = residual(call),
                  .activation = call->node->activation};
}

static void run(const Call *call) {
    const Gemm whole = whole_gemm(call);
    if (!is_pointwise(&((const Convolution *)call->node->state)->window))
        forget_rows(call, call->threads);
    run_gemm(call, &((const Convolution *)call->node->state)->gemm_plan, &whole, locate);
}

static void run_band(const Call *call, Range rows) {
    const Convolution *conv = call->node->state;
    const Gemm whole = whole_gemm(call);
    const int64_t width = conv->window.out_sizes[WIDTH];
    forget_rows(call, 1);
    run_gemm_rows(call, &conv->gemm_plan, &whole, locate, rows.begin * width, rows.end * width);
}

static nnhal_status plan(Node *node, Context *context, nnhal_error *error) {
    Convolution *conv = node->state;
    conv->bands = (Bands){&conv->window, run_band};
    node->bands = node->inputs[1]->constant_id ? &conv->bands : NULL;
    return plan_pieces(node, context, error);
}

const Method indirect_method = {NULL, plan, run};
