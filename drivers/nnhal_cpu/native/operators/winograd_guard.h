/* Winograd's transforms mix all inputs of a tile, so each output gets rounding errors of the size
 * of the tile's greatest input, and no sum is exact. This finds the layers and the outputs where
 * that would show, and computes such outputs directly. */
#pragma once

#include "operators/convolution.h"

static inline int64_t group_depth(const Window *w) { return w->channels / w->groups; }
static inline int64_t group_columns(const Window *w) { return w->out_channels / w->groups; }

/* Sets `gains`, which says how much each input channel can weigh in a result, in whole vectors for
 * each group. It is NULL if the node's weights call for the direct method. */
nnhal_status find_channel_gains(const Node *node, Context *context, const float **gains,
                                nnhal_error *error);

/* A bit for each output of a tile, row by row, whose window is faint beside the rest of the tile.
 */
uint32_t faint_windows(const Call *call, const float *const *pixels, const float *gains);

enum { DIRECT_PIXELS = 96 };

/* Outputs that wait to be computed directly. It lies in a worker's scratch. */
typedef struct DirectOutputs {
    int64_t count, pixels[DIRECT_PIXELS];
    const float *rows[9 * DIRECT_PIXELS];
    _Alignas(CACHE_LINE) float floats[]; /* their results, then packed weights: one panel wide */
} DirectOutputs;

static inline int64_t direct_outputs_bytes(const Kernels *kernels) {
    return sizeof(DirectOutputs) + (DIRECT_PIXELS + DEPTH_BLOCK) * kernels->panel * FLOAT_BYTES;
}

/* Computes one panel of `columns` of the outputs that wait, and empties the list. */
void convolve_directly(const Call *call, DirectOutputs *outputs, Range columns);

/* The channels of an input pixel, or the zeros that a Winograd layer keeps for its padding. */
static inline const float *padded_pixel(const Window *w, const float *x, const float *zeros,
                                        int64_t sample, int64_t row, int64_t column) {
    const int64_t height = w->sizes[HEIGHT], width = w->sizes[WIDTH];
    return (uint64_t)row < (uint64_t)height && (uint64_t)column < (uint64_t)width
               ? x + ((sample * height + row) * width + column) * w->pitch
               : zeros;
}
