#include "operators/pooling.h"

#include "loops/loops.h"
#include "operators/families.h"

nnhal_status check_max_pool(Check *check) {
    return check_pool_window(check, &((Pool *)check->node->state)->window);
}

nnhal_status check_average_pool(Check *check) {
    Pool *pool = check->node->state;
    TRY(check_pool_window(check, &pool->window));
    TRY(read_spatial(check, "counted_before", 0, pool->counted_before));
    TRY(read_spatial(check, "counted_after", 0, pool->counted_after));
    for (int axis = 0; axis < SPATIAL; axis++)
        REQUIRE(pool->counted_before[axis] <= pool->window.before[axis] &&
                    pool->counted_after[axis] <= pool->window.after[axis],
                "more padding is counted than there is");
    return NNHAL_OK;
}

static Taps pool_taps(const Window *w, const Pixel *pixel, const void *x, int64_t size) {
    Taps taps = {.channels = w->channels};
    int64_t first = 0, pitch = w->pitch;
    for (int axis = WIDTH; axis >= DEPTH; pitch *= w->sizes[axis--]) {
        const Range inside = taps_inside(w, axis, pixel->at[axis]);
        if (inside.begin == inside.end)
            return (Taps){.channels = w->channels};
        taps.counts[axis] = inside.end - inside.begin;
        taps.strides[axis] = taps.counts[axis] > 1 ? pitch * w->dilations[axis] : 0;
        first +=
            (window_start(w, axis, pixel->at[axis]) + inside.begin * w->dilations[axis]) * pitch;
    }
    taps.first = (const char *)x + (first + pixel->sample * pitch) * size;
    return taps;
}

void move_taps(Taps *taps, const Window *w, const Pixel *pixel, const void *x, int64_t size) {
    const int64_t start = window_start(w, WIDTH, pixel->at[WIDTH]), stride = w->strides[WIDTH];
    const int64_t last = start + (w->taps[WIDTH] - 1) * w->dilations[WIDTH];
    if (taps->first && pixel->at[WIDTH] && start >= stride && last < w->sizes[WIDTH])
        taps->first = (const char *)taps->first + stride * w->pitch * size;
    else
        *taps = pool_taps(w, pixel, x, size);
}

double counted_taps(const Pool *pool, const Pixel *pixel) {
    double count = 1;
    for (int axis = 0; axis < SPATIAL; axis++) {
        const Range counted =
            taps_within(&pool->window, axis, pixel->at[axis], -pool->counted_before[axis],
                        pool->window.sizes[axis] + pool->counted_after[axis]);
        count *= counted.end - counted.begin;
    }
    return count;
}

static void max_pool_any(nnhal_dtype dtype, void *out, const Taps *taps) {
    const int64_t size = dtype_size(dtype);
    uint64_t least;
    reduce_loops[COMBINE_MAX][dtype](&least, NULL, 0, 0);
    copy_2d(size, 1, taps->channels, out, 0, 1, &least, 0, 0);
    for (Pixel tap = {0}; taps->first && !tap.sample; next_pixel(taps->counts, &tap)) {
        const char *x = taps->first;
        for (int axis = 0; axis < SPATIAL; axis++)
            x += tap.at[axis] * taps->strides[axis] * size;
        maximum_loops[dtype](taps->channels, out, (const void *[]){out, x});
    }
}

/* How many outputs from `column` on, at most, have the same taps along the row. */
static int64_t alike_windows(const Window *w, int64_t column) {
    const int64_t start = window_start(w, WIDTH, column);
    const int64_t room = w->sizes[WIDTH] - 1 - start - (w->taps[WIDTH] - 1) * w->dilations[WIDTH];
    return start < 0 || room < 0 ? 1 : 1 + room / w->strides[WIDTH];
}

static void pool_pixels(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Pool *pool = call->node->state;
    const Window *w = &pool->window;
    const nnhal_dtype dtype = call->node->inputs[0]->dtype;
    const int64_t size = dtype_size(dtype);
    const void *x = input(call, 0);
    (void)worker;
    Pixel pixel = pixel_at(w->out_sizes, begin);
    for (int64_t count; begin < end; begin += count) {
        const Taps taps = pool_taps(w, &pixel, x, size);
        count = dtype == NNHAL_FLOAT32 ? lesser(end - begin, alike_windows(w, pixel.at[WIDTH])) : 1;
        void *out = (char *)output(call, 0) + begin * w->out_pitch * size;
        const Pooled row = {out, count, w->strides[WIDTH] * w->pitch, w->out_pitch};
        if (call->node->number == NNHAL_OP_AVERAGE_POOL)
            call->kernels->average_pool(&row, &taps, counted_taps(pool, &pixel));
        else if (dtype == NNHAL_FLOAT32)
            call->kernels->max_pool(&row, &taps);
        else
            max_pool_any(dtype, out, &taps);
        pixel.at[WIDTH] += count - 1;
        next_pixel(w->out_sizes, &pixel);
    }
}

static nnhal_status run_pool(const Call *call) {
    const Window *w = &((const Pool *)call->node->state)->window;
    const int64_t taps = times(w->taps[DEPTH] * w->taps[HEIGHT], w->taps[WIDTH]);
    parallel_for(call->threads, out_pixels(w), 8 + times(taps, 1 + w->channels / 8), pool_pixels,
                 call);
    return NNHAL_OK;
}

static void run_band(const Call *call, Range rows) {
    const int64_t width = ((const Pool *)call->node->state)->window.out_sizes[WIDTH];
    pool_pixels(call, rows.begin * width, rows.end * width, 0);
}

static nnhal_status plan_pool(Node *node, Context *context, nnhal_error *error) {
    Pool *pool = node->state;
    (void)context, (void)error;
    read_pitches(&pool->window, node);
    pool->bands = (Bands){&pool->window, run_band};
    node->bands = &pool->bands;
    return NNHAL_OK;
}

const Operator pooling_operators[] = {
    {NNHAL_OP_MAX_POOL, 1, 1, 1, NUMBERS, HALVES, WRITES_PITCHED, .state_size = sizeof(Pool),
     .check = check_max_pool, .plan = plan_pool, .run = run_pool, .required_layout = pitched_input},
    {NNHAL_OP_AVERAGE_POOL, 1, 1, 1, FLOATS, HALVES | DOUBLES, WRITES_PITCHED,
     .state_size = sizeof(Pool), .check = check_average_pool, .plan = plan_pool, .run = run_pool,
     .required_layout = pitched_input},
    {0}};
