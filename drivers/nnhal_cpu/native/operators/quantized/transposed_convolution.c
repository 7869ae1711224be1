/* The outputs of one phase, which are a stride apart, are an ordinary convolution with the taps
 * that reach them. Each phase has its own weights, made up with zeros to the same number of taps.
 */
#include "operators/quantized/families.h"
#include "operators/quantized/gemm.h"

enum { STRIDE_BITS = 10, MOST_PHASES = 1 << STRIDE_BITS };

typedef struct Transposed {
    GemmPlan gemm_plan;
    Window window;
    int64_t periods[SPATIAL]; /* the taps of one phase are this far apart in the window */
} Transposed;

static int64_t floor_div(int64_t a, int64_t b) { return -ceil_div(-a, b); }

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static nnhal_status check_transposed(Check *check) {
    Window *w = &((Transposed *)check->node->state)->window;
    TRY(check_convolution_window(check, w, true));
    TRY(check_gemm_weights(check, 0, product(w->taps, SPATIAL) * (w->channels / w->groups)));
    SUPPORT_ONLY(times(w->strides[DEPTH] * w->strides[HEIGHT], w->strides[WIDTH]) < MOST_PHASES,
                 "the strides are too long for the quantized kernel");
    int64_t borders[SPATIAL];
    for (int axis = 0; axis < SPATIAL; axis++)
        borders[axis] = (w->taps[axis] - 1) * w->dilations[axis];
    return support_borders(check, borders);
}

/* The first tap that reaches the outputs of `phase`, or -1. */
static int64_t first_tap(const Transposed *t, int axis, int64_t phase) {
    const Window *w = &t->window;
    for (int64_t tap = 0; tap < lesser(t->periods[axis], w->taps[axis]); tap++)
        if (tap * w->dilations[axis] % w->strides[axis] == phase)
            return tap;
    return -1;
}

static Source source(const Node *node, int64_t part, int64_t segment) {
    const Transposed *t = node->state;
    const Window *w = &t->window;
    const Pixel phase = pixel_at(w->strides, part / w->groups);
    const Pixel nth = pixel_at(t->gemm_plan.taps, segment);
    int64_t index = 0;
    for (int axis = 0; axis < SPATIAL; axis++) {
        const int64_t first = first_tap(t, axis, phase.at[axis]);
        const int64_t tap = first + nth.at[axis] * t->periods[axis];
        if (first < 0 || tap >= w->taps[axis])
            return (Source){0, 0};
        index = index * w->taps[axis] + tap;
    }
    return (Source){index * t->gemm_plan.rhs.run, t->gemm_plan.rhs.run};
}

/* An instance is one group of the outputs of one line that are a stride apart. */
static void locate(const Node *node, Rows *rows) {
    const Transposed *t = node->state;
    const GemmPlan *p = &t->gemm_plan;
    const Window *w = &t->window;
    const int64_t stride = w->strides[WIDTH], group = rows->instance % w->groups;
    const int64_t place = rows->instance / w->groups;
    Pixel pixel = pixel_at((int64_t[]){w->out_sizes[DEPTH], w->out_sizes[HEIGHT], stride}, place);
    pixel.at[WIDTH] += rows->first * stride;
    rows->count = lesser(rows->count, ceil_div(w->out_sizes[WIDTH] - pixel.at[WIDTH], stride));
    int64_t offset = pixel.sample * p->sample_pitch + group * p->pitches[WIDTH] / w->groups;
    int64_t phases = 0;
    for (int axis = 0; axis < SPATIAL; axis++) {
        const int64_t full = pixel.at[axis] + w->before[axis], step = w->strides[axis];
        const int64_t phase = full - floor_div(full, step) * step;
        const int64_t tap = greater(first_tap(t, axis, phase), 0);
        offset +=
            (floor_div(full - tap * w->dilations[axis], step) + p->before[axis]) * p->pitches[axis];
        phases = phases * step + phase;
    }
    fill_offsets(rows->offsets, rows->count, offset, p->pitches[WIDTH]);
    rows->part = phases * w->groups + group;
    rows->out_stride = stride * w->out_channels;
    rows->at = (place / stride * w->out_sizes[WIDTH] + pixel.at[WIDTH]) * w->out_channels;
}

static void plan_axis(Transposed *t, int axis) {
    const Window *w = &t->window;
    GemmPlan *p = &t->gemm_plan;
    const int64_t stride = w->strides[axis], dilation = w->dilations[axis];
    const int64_t divisor = common_divisor(stride, dilation);
    t->periods[axis] = stride / divisor;
    p->taps[axis] = ceil_div(w->taps[axis], t->periods[axis]);
    p->gaps[axis] = -dilation / divisor;
    const int64_t last_first_tap = lesser(t->periods[axis], w->taps[axis]) - 1;
    const int64_t lowest = floor_div(w->before[axis] - last_first_tap * dilation, stride) +
                           (p->taps[axis] - 1) * p->gaps[axis];
    const int64_t highest = floor_div(w->before[axis] + w->out_sizes[axis] - 1, stride);
    p->sizes[axis] = w->sizes[axis];
    p->before[axis] = greater(0, -lowest);
    p->padded[axis] = p->before[axis] + greater(w->sizes[axis], highest + 1);
}

static nnhal_status plan_transposed(Node *node, Context *context, nnhal_error *error) {
    Transposed *t = node->state;
    const Window *w = &t->window;
    GemmPlan *p = &t->gemm_plan;
    GemmWeights *f = &p->rhs;
    f->variant = 0;
    for (int axis = 0; axis < SPATIAL; axis++) {
        plan_axis(t, axis);
        f->variant = (f->variant << STRIDE_BITS | w->strides[axis]) << STRIDE_BITS |
                     w->dilations[axis] % w->strides[axis];
    }
    f->groups = w->groups;
    f->parts = product(w->strides, SPATIAL) * w->groups;
    f->columns = w->out_channels / w->groups;
    f->run = w->channels / w->groups;
    f->column_stride = f->depth;
    f->depth_stride = 1;
    f->source = source;
    p->batch = w->batch;
    p->channels = w->channels;
    p->instances = out_pixels(w) / w->out_sizes[WIDTH] * w->strides[WIDTH] * w->groups;
    p->rows = ceil_div(w->out_sizes[WIDTH], w->strides[WIDTH]);
    p->locate = locate;
    return plan_integer_gemm(node, context, error);
}

const Operator quantized_transposed_convolution_operators[] = {
    {NNHAL_OP_CONV_TRANSPOSE, 2, 3, 1, FLOATS, .flags = MIXES_SIGNS | HAS_EPILOGUE,
     .state_size = sizeof(Transposed), .check = check_transposed, .plan = plan_transposed,
     .run = run_integer_gemm},
    {0}};
