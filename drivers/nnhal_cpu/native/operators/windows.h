/* The geometry of convolution and pooling, always with three spatial axes: missing ones come first
 * and have a size of 1. */
#pragma once

#include "operators/checks.h"

enum { DEPTH, HEIGHT, WIDTH, SPATIAL };

typedef struct Window {
    int64_t batch, channels, out_channels, groups;
    int64_t pitch, out_pitch; /* the elements from one pixel to the next */
    int64_t sizes[SPATIAL], out_sizes[SPATIAL], taps[SPATIAL];
    int64_t strides[SPATIAL], dilations[SPATIAL], before[SPATIAL], after[SPATIAL];
} Window;

/* An attribute with an entry of at least `least` for each spatial axis. */
nnhal_status read_spatial(Check *check, const char *name, int64_t least, int64_t *values);

/* Each reads the attributes of its family, and checks all operands and the output. */
nnhal_status check_pool_window(Check *check, Window *window);
nnhal_status check_convolution_window(Check *check, Window *window, bool transposed);

/* For an operator that takes LAYOUT_PITCHED for its first input, and writes it. */
Layout pitched_input(const Node *node, uint32_t input);
void read_pitches(Window *window, const Node *node);

/* The input index that the first tap meets at output index `at`. */
static inline int64_t window_start(const Window *w, int axis, int64_t at) {
    return at * w->strides[axis] - w->before[axis];
}

typedef struct Range {
    int64_t begin, end;
} Range;

/* The taps that, at output index `at`, meet an input index from `low` to before `high`. */
static inline Range taps_within(const Window *w, int axis, int64_t at, int64_t low, int64_t high) {
    const int64_t start = window_start(w, axis, at), gap = w->dilations[axis];
    if (gap == 1)
        return (Range){clamped(low - start, 0, w->taps[axis]),
                       clamped(high - start, 0, w->taps[axis])};
    return (Range){clamped(ceil_div(low - start, gap), 0, w->taps[axis]),
                   clamped(ceil_div(high - start, gap), 0, w->taps[axis])};
}

static inline Range taps_inside(const Window *w, int axis, int64_t at) {
    return taps_within(w, axis, at, 0, w->sizes[axis]);
}

typedef struct Pixel {
    int64_t sample, at[SPATIAL];
} Pixel;

static inline Pixel pixel_at(const int64_t *sizes, int64_t index) {
    Pixel pixel = {0};
    for (int axis = WIDTH; index && axis >= DEPTH; index /= sizes[axis--])
        pixel.at[axis] = index % sizes[axis];
    pixel.sample = index;
    return pixel;
}

static inline void next_pixel(const int64_t *sizes, Pixel *pixel) {
    for (int axis = WIDTH; axis >= DEPTH; pixel->at[axis--] = 0)
        if (++pixel->at[axis] < sizes[axis])
            return;
    pixel->sample++;
}

static inline int64_t out_pixels(const Window *w) {
    return w->batch * product(w->out_sizes, SPATIAL);
}
