#include "operators/winograd_guard.h"

#include <math.h>
#include <string.h>

/* Longer numbers leave float32 no room for exact sums of their products. */
enum { FEW_BITS = 13 };

/* Training leaves dead filters whose weights have decayed to zeros and denormals. */
#define DEAD_FILTER 0x1p-100f

/* Whether the weights are whole numbers, or short ones over a power of two. */
static bool has_exact_sums(const float *filter, int64_t count, float greatest) {
    const double scale = ldexp(1, (int)greater(0, FEW_BITS - 1 - ilogbf(greatest)));
    for (int64_t i = 0; i < count; i++)
        if (filter[i] * scale != rint(filter[i] * scale))
            return false;
    return true;
}

/* False if any filter has exact sums, or so many zeros that it reads only a part of its window. */
static bool measure_filters(const Window *w, const Kernels *kernels, const float *weights,
                            float *gains) {
    const int64_t depth = group_depth(w), count = 9 * depth;
    int64_t fewest_used = count, used_channels = 0;
    for (int64_t i = 0; i < group_columns(w); i++) {
        const float *filter = weights + i * count;
        int64_t used;
        const float greatest = kernels->raise_gains(gains, &used, filter, depth);
        if (greatest < DEAD_FILTER)
            continue;
        if (!isfinite(greatest) || has_exact_sums(filter, count, greatest))
            return false;
        fewest_used = lesser(fewest_used, used);
    }
    for (int64_t i = 0; i < depth; i++)
        used_channels += gains[i] > 0;
    return 4 * fewest_used >= 3 * 9 * used_channels;
}

/* The verdict follows the gains, so that an import does not have to read the weights again. */
nnhal_status find_channel_gains(const Node *node, Context *context, const float **gains,
                                nnhal_error *error) {
    const Window *w = &((const Convolution *)node->state)->window;
    const int64_t each = round_up(group_depth(w), context->kernels->lanes),
                  count = w->groups * each;
    const WeightKey key = {node->inputs[1]->constant_id,
                           (uintptr_t)find_channel_gains,
                           {w->groups},
                           .bytes = (count + 1) * FLOAT_BYTES};
    bool fresh;
    float *stored = weights_reserve(&context->weights, key, &fresh);
    if (!stored)
        return out_of_memory(error, "packed weights");
    if (fresh) {
        memset(stored, 0, key.bytes);
        const float *weights = node->inputs[1]->constant;
        bool fit = true;
        for (int64_t i = 0; fit && i < w->groups;
             i++, weights += group_columns(w) * 9 * group_depth(w))
            fit = measure_filters(w, context->kernels, weights, stored + i * each);
        stored[count] = fit;
    }
    *gains = stored[count] ? stored : NULL;
    return NNHAL_OK;
}

uint32_t faint_windows(const Call *call, const float *const *pixels, const float *gains) {
    const Convolution *conv = call->node->state;
    const int side = (int)conv->side, span = side + 2;
    float sizes[WINOGRAD_MOST_SPAN * WINOGRAD_MOST_SPAN], greatest = 0;
    for (int i = 0; i < span * span; i++) {
        sizes[i] = call->kernels->greatest_scaled(pixels[i], gains, group_depth(&conv->window));
        greatest = sizes[i] > greatest ? sizes[i] : greatest;
    }
    uint32_t faint = 0;
    for (int y = 0; y < side; y++) {
        for (int x = 0; x < side; x++) {
            bool strong = false;
            for (int tap = 0; tap < 9; tap++)
                strong |= sizes[(y + tap / 3) * span + x + tap % 3] * WINOGRAD_RANGE >= greatest;
            faint |= (uint32_t)!strong << (y * side + x);
        }
    }
    return faint;
}

void convolve_directly(const Call *call, DirectOutputs *outputs, Range columns) {
    const Convolution *conv = call->node->state;
    const Window *w = &conv->window;
    const int64_t count = outputs->count, panel = call->kernels->panel, depth = 9 * group_depth(w);
    const int64_t width = columns.end - columns.begin;
    const float *addend = offset_optional(residual(call), columns.begin);
    const float *zeros = (const float *)(call->scratch + conv->spare);
    float *results = outputs->floats;
    for (int64_t i = 0; i < count; i++) {
        const Pixel pixel = pixel_at(w->out_sizes, outputs->pixels[i]);
        for (int tap = 0; tap < 9; tap++)
            outputs->rows[tap * count + i] =
                padded_pixel(w, input(call, 0), zeros, pixel.sample,
                             window_start(w, HEIGHT, pixel.at[HEIGHT]) + tap / 3,
                             window_start(w, WIDTH, pixel.at[WIDTH]) + tap % 3);
        if (addend)
            memcpy(results + i * panel, addend + outputs->pixels[i] * w->out_channels,
                   width * FLOAT_BYTES);
    }
    call->kernels->gemm(&(Gemm){
        .rows = count,
        .segments = 9,
        .a_rows = outputs->rows,
        .b = {(const float *)input(call, 1) + columns.begin * depth, depth, width, 1, depth},
        .scratch = results + DIRECT_PIXELS * panel,
        .c = results,
        .c_stride = panel,
        .bias = offset_optional(input(call, 2), columns.begin),
        .addend = addend ? results : NULL,
        .activation = call->node->activation,
        .a_offset = columns.begin / group_columns(w) * group_depth(w)});
    for (int64_t i = 0; i < count; i++)
        memcpy((float *)output(call, 0) + outputs->pixels[i] * w->out_pitch + columns.begin,
               results + i * panel, width * FLOAT_BYTES);
    outputs->count = 0;
}
