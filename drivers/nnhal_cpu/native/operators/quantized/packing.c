/* Packs the weights and the terms of an integer product into panels. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "operators/quantized/gemm_weights.h"

enum { MOST_LANES = 16 };

typedef struct Packing {
    const Node *node;
    const QuantizedKernels *kernels;
    const uint8_t *weights;
    const void *bias;
    char *packed;
    double input_scale;
    int64_t input_zero;
} Packing;

static double within(double x, double limit) { return x < -limit ? -limit : x > limit ? limit : x; }

/* The whole part of the bias joins the integer sum, as far as there is room, so that the two cancel
 * exactly. A bias of NaN makes every result NaN, which is quantized as the zero point. */
static void write_terms(const Packing *job, char *panel, int64_t width, int64_t column,
                        int64_t channel, int64_t weight_sum) {
    const Node *node = job->node;
    const GemmWeights *f = node->state;
    const nnhal_quantization *q = node->inputs[1]->quantization;
    const double unit = job->input_scale * q->scales[q->axis < 0 ? 0 : channel];
    const int64_t start = -job->input_zero * weight_sum;
    double bias = job->bias ? load_real(node->inputs[2], job->bias, channel, channel) / unit : 0;
    double scale = unit / f->epilogue.scale;
    if (isnan(bias) && f->epilogue.output_stage.storage != STORAGE_FLOAT)
        bias = scale = 0;
    if (f->epilogue.output_stage.output_mode == OUTPUT_WIDE) {
        ((double *)panel)[column] = (double)start + bias;
        ((double *)panel)[width + column] = scale;
        return;
    }
    const double room = f->dynamic.count ? 0 : (double)(INT32_MAX - f->depth * BYTE_PRODUCT);
    const int64_t whole = isnan(bias) ? 0 : (int64_t)within(bias + (bias < 0 ? -0.5 : 0.5), room);
    ((uint32_t *)panel)[TERM_START * width + column] = (uint32_t)(start + whole);
    ((float *)panel)[TERM_SCALE * width + column] = (float)within(scale, FLT_MAX);
    ((float *)panel)[TERM_OFFSET * width + column] = (float)((bias - (double)whole) * scale);
}

/* `args` is at the first row of its panel and at the start of its columns' weights. With
 * `repeats`, all weights are the one that it points to. */
static void pack_segments(const Packing *job, PackArgs args, int64_t part, bool repeats) {
    const GemmWeights *f = job->node->state;
    const uint8_t *weights = args.weights;
    args.out += TERM_ROWS * args.pitch;
    if (f->pack) {
        f->pack(f, &args);
        return;
    }
    for (int64_t segment = 0; segment < f->segments; segment++) {
        const Source source = f->source(job->node, part, segment);
        args.count = source.count;
        if (source.count) {
            args.weights = repeats ? weights : weights + source.offset;
            job->kernels->pack_weights(&args);
        }
        args.out += f->steps * args.pitch;
    }
}

static void pack_zero_panel(const Packing *job, char *panel, int64_t part) {
    const GemmWeights *f = job->node->state;
    const uint8_t zero = (uint8_t)quant_params_of(job->node->inputs[1]).zero;
    const int64_t lanes = job->kernels->lanes;
    const PackArgs args = {f->form,
                           &zero,
                           lanes,
                           .zeros = (int32_t[MOST_LANES]){0},
                           .out = panel,
                           .pitch = lanes * STEP,
                           .sums = (int64_t[MOST_LANES]){0}};
    memset(panel, 0, f->zero_bytes);
    pack_segments(job, args, part, true);
}

static void pack_panel(const Packing *job, char *panel, int64_t part, int64_t first,
                       int64_t count) {
    const GemmWeights *f = job->node->state;
    const nnhal_quantization *q = job->node->inputs[1]->quantization;
    const int32_t flip = quant_params_of(job->node->inputs[1]).flip;
    const int64_t lanes = job->kernels->lanes, width = round_up(count, lanes);
    memset(panel, 0, width * column_bytes(f));
    for (int64_t column = 0; column < count; column += lanes) {
        const int64_t channel = part % f->groups * f->columns + first + column;
        int32_t zeros[MOST_LANES] = {0};
        int64_t sums[MOST_LANES] = {0};
        const PackArgs args = {f->form,
                               f->depth ? job->weights + channel * f->column_stride : NULL,
                               lesser(lanes, count - column),
                               .column_stride = f->column_stride,
                               .depth_stride = f->depth_stride,
                               .flip = flip,
                               .zeros = zeros,
                               .out = panel + column * STEP,
                               .pitch = width * STEP,
                               .sums = sums};
        for (int64_t i = 0; i < args.columns; i++)
            zeros[i] = q->zero_points[q->axis < 0 ? 0 : channel + i] + flip;
        pack_segments(job, args, part, false);
        for (int64_t i = 0; i < args.columns; i++)
            write_terms(job, panel, width, column + i, channel + i, sums[i]);
    }
}

static void pack_panels(const void *argument, int64_t begin, int64_t end, int worker) {
    const Packing *job = argument;
    const GemmWeights *f = job->node->state;
    const int64_t panel = job->kernels->panel, panels = ceil_div(f->columns, panel);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t part = i / panels, first = i % panels * panel;
        char *start = job->packed + part * f->part_bytes;
        if (f->zero_bytes && !first)
            pack_zero_panel(job, start, part);
        pack_panel(job, start + f->zero_bytes + first * column_bytes(f), part, first,
                   lesser(panel, f->columns - first));
    }
}

void pack_integer_weights(const Context *context, const Node *node, const void *weights,
                          const void *bias, char *packed) {
    const GemmWeights *f = node->state;
    const int64_t panel = context->quantized->panel;
    const Packing job = {
        node,   context->quantized, weights, bias, packed, quant_params_of(node->inputs[0]).scale,
        f->zero};
    parallel_for(context->threads, f->parts * ceil_div(f->columns, panel),
                 times(lesser(f->columns, panel), 20 + column_bytes(f) / 4), pack_panels, &job);
}
