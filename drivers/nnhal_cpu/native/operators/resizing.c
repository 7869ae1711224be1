#include "operators/resizing.h"

#include <math.h>

#include "loops/loops.h"
#include "operators/families.h"

enum { HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC };
enum { FLOOR, CEIL, HALF_UP, HALF_DOWN };
enum { MOST_TAPS = 4 };

static nnhal_status read_attributes(Check *check, Resize *resize) {
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const coordinates[] = {"half_pixel", "align_corners", "asymmetric", NULL};
    static const char *const roundings[] = {"floor", "ceil", "half_up", "half_down", NULL};
    TRY(read_choice(check, "mode", modes, &resize->mode));
    TRY(read_choice(check, "coordinates", coordinates, &resize->coordinates));
    TRY(read_choice(check, "rounding", roundings, &resize->rounding));
    return read_float(check, "cubic_a", &resize->cubic_a);
}

static nnhal_status check_resize(Check *check) {
    const Tensor *x = check->node->inputs[0];
    Resize *resize = check->node->state;
    REQUIRE(x->rank >= 3 && x->rank <= 5, "the input must have one to three spatial axes");
    const int spatial = x->rank - 2, missing = SPATIAL - spatial;
    const nnhal_attribute *steps;
    int64_t shape[SPATIAL + 2] = {x->shape[0]};
    shape[x->rank - 1] = last_size(x);
    TRY(read_attributes(check, resize));
    TRY(read_ints(check, "shape", spatial, shape + 1));
    TRY(require_result(check, x->rank, shape));
    TRY(read_list(check, "steps", NNHAL_ATTRIBUTE_FLOATS, &steps));
    REQUIRE(!steps->count || steps->count == (uint64_t)spatial, "steps does not fit the input");
    for (int i = 0; i < missing; i++)
        resize->axes[i] = (Axis){.size = 1, .count = 1, .taps = 1};
    for (int i = 0; i < spatial; i++) {
        const int64_t size = x->shape[1 + i], count = shape[1 + i];
        const int corners = resize->coordinates == ALIGN_CORNERS;
        REQUIRE(size >= 1, "a spatial axis is empty");
        REQUIRE(!steps->count || (steps->floats[i] >= 0 && steps->floats[i] < 0x1p24),
                "a step is out of range");
        const float step = steps->count
                               ? (float)steps->floats[i]
                               : (float)(size - corners) / (float)greater(count - corners, 1);
        resize->axes[missing + i] = (Axis){size, count, step, .taps = 1 << resize->mode};
    }
    SUPPORT_ONLY(resize->mode == RESIZE_NEAREST || real_dtype(x) == NNHAL_FLOAT32,
                 "no kernel to interpolate %s", dtype_name(x->dtype));
    return NNHAL_OK;
}

static nnhal_status plan_resize(Node *node, Context *context, nnhal_error *error) {
    Resize *resize = node->state;
    (void)context, (void)error;
    for (Axis *axis = resize->axes; axis < resize->axes + SPATIAL; axis++) {
        axis->offsets = reserve_scratch(node, axis->count * axis->taps * sizeof(int64_t));
        axis->weights = reserve_scratch(node, axis->count * axis->taps * FLOAT_BYTES);
    }
    if (resize->mode != RESIZE_NEAREST)
        node->worker_scratch = resize->axes[WIDTH].size * last_size(node->inputs[0]) * FLOAT_BYTES;
    return NNHAL_OK;
}

static double tap_weight(const Resize *resize, double distance) {
    const double a = resize->cubic_a, d = distance;
    if (resize->mode == RESIZE_LINEAR)
        return 1 - d;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

/* Offsets are the neighbours' indices times `pitch`. Positions are in float32 by definition. */
static void fill_tables(const Call *call, const Axis *axis, int64_t pitch) {
    static const float nudges[] = {[HALF_UP] = 0.5f, [HALF_DOWN] = -0.5f};
    const Resize *resize = call->node->state;
    const float half = resize->coordinates == HALF_PIXEL ? 0.5f : 0;
    const bool nearest = axis->taps == 1;
    const bool upward = nearest && (resize->rounding == CEIL || resize->rounding == HALF_DOWN);
    int64_t *offsets = (int64_t *)(call->scratch + axis->offsets);
    float *weights = (float *)(call->scratch + axis->weights);
    for (int64_t i = 0; i < axis->count; i++) {
        float position = ((float)i + half) * axis->step - half;
        position += nearest ? nudges[resize->rounding] : 0;
        const double base = upward ? ceilf(position) : floorf(position);
        for (int tap = 0; tap < axis->taps; tap++) {
            const double index = base + tap - (axis->taps == MOST_TAPS);
            *offsets++ = (int64_t)fmax(0, fmin(index, axis->size - 1)) * pitch;
            *weights++ = nearest ? 1 : (float)tap_weight(resize, fabs(position - index));
        }
    }
}

void resize_row(const Call *call, void *out, const void *x, int64_t size, int64_t row, int worker) {
    const Resize *resize = call->node->state;
    const Axis *deep = &resize->axes[DEPTH], *high = deep + 1, *wide = high + 1;
    const int64_t channels = last_size(call->node->inputs[0]);
#define OFFSETS(axis) ((const int64_t *)(call->scratch + (axis)->offsets))
#define WEIGHTS(axis) ((const float *)(call->scratch + (axis)->weights))
    const int64_t y = row % high->count * high->taps;
    const int64_t z = row / high->count % deep->count * deep->taps;
    const int64_t sample_bytes = deep->size * high->size * wide->size * channels * size;
    const char *sample = (const char *)x + row / high->count / deep->count * sample_bytes;
    int64_t offsets[MOST_TAPS * MOST_TAPS] = {0};
    float weights[MOST_TAPS * MOST_TAPS];
    const int taps = deep->taps * high->taps;
    for (int i = 0; i < taps; i++) {
        offsets[i] = OFFSETS(deep)[z + i / high->taps] + OFFSETS(high)[y + i % high->taps];
        weights[i] = WEIGHTS(deep)[z + i / high->taps] * WEIGHTS(high)[y + i % high->taps];
    }
    if (resize->mode == RESIZE_NEAREST) {
        copy_gathered(channels * size, wide->count, out, sample + offsets[0] * size, OFFSETS(wide));
        return;
    }
    float *interpolated = worker_scratch(call, worker);
    call->kernels->interpolate(interpolated, (const float *)sample, offsets, weights, taps, 1,
                               wide->size * channels);
    call->kernels->interpolate(out, interpolated, OFFSETS(wide), WEIGHTS(wide), wide->taps,
                               wide->count, channels);
}

static void resize_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Tensor *x = call->node->inputs[0];
    const int64_t size = dtype_size(x->dtype);
    const int64_t length = ((const Resize *)call->node->state)->axes[WIDTH].count * last_size(x);
    for (int64_t row = begin; row < end; row++)
        resize_row(call, (char *)output(call, 0) + row * length * size, input(call, 0), size, row,
                   worker);
}

void fill_resize_tables(const Call *call) {
    const Resize *resize = call->node->state;
    const Axis *axes = resize->axes;
    const int64_t channels = last_size(call->node->inputs[0]), row = axes[WIDTH].size * channels;
    fill_tables(call, &axes[WIDTH], resize->mode == RESIZE_NEAREST ? 1 : channels);
    fill_tables(call, &axes[HEIGHT], row);
    fill_tables(call, &axes[DEPTH], row * axes[HEIGHT].size);
}

static nnhal_status run_resize(const Call *call) {
    const Axis *axes = ((const Resize *)call->node->state)->axes;
    const Tensor *x = call->node->inputs[0];
    const int64_t channels = last_size(x);
    fill_resize_tables(call);
    parallel_for(call->threads, x->shape[0] * axes[DEPTH].count * axes[HEIGHT].count,
                 50 + axes[WIDTH].count * (4 + channels / 4) * axes[WIDTH].taps, resize_rows, call);
    return NNHAL_OK;
}

const Operator resizing_operators[] = {{NNHAL_OP_RESIZE, 1, 1, 1, FLOATS,
                                        .state_size = sizeof(Resize), .check = check_resize,
                                        .plan = plan_resize, .run = run_resize},
                                       {0}};
