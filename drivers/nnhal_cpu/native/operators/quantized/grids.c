/* Fits a grid of 8 bits to each slice of the float input of DynamicLinear or DynamicConv. The
 * arithmetic is that of their decomposition, operation for operation. */
#include <math.h>

#include "operators/quantized/factors.h"

enum { CHUNK = 8192 };

static const float LEAST_RANGE = 1e-30f;

nnhal_status check_dynamic(Check *check, int64_t samples) {
    static const char *const schemes[] = {"uint8", "int8", "symmetric", NULL};
    const Node *node = check->node;
    Grids *grids = &((Factors *)node->state)->grids;
    int scheme;
    bool per_tensor;
    TRY(read_choice(check, "scheme", schemes, &scheme));
    TRY(read_bool(check, "per_tensor", &per_tensor));
    SUPPORT_ONLY(node->inputs[1]->quantization && !node->inputs[0]->quantization &&
                     !node->outputs[0]->quantization,
                 "only quantized weights between float32 tensors are supported");
    SUPPORT_ONLY(node->inputs[0]->count > 0, "the input is empty");
    grids->scheme = (Scheme)scheme;
    grids->count = per_tensor ? 1 : samples;
    grids->length = node->inputs[0]->count / grids->count;
    return NNHAL_OK;
}

void plan_grids(Node *node) {
    Grids *grids = &((Factors *)node->state)->grids;
    if (grids->count) {
        grids->at = reserve_scratch(node, grids->count * sizeof(Grid));
        grids->extents =
            reserve_scratch(node, grids->count * ceil_div(grids->length, CHUNK) * sizeof(Extent));
    }
}

static float rounded_away(float x) { return copysignf(floorf(fabsf(x) + NEARLY_HALF), x); }

static Grid grid_for(Scheme scheme, Extent extent) {
    const float reach =
        scheme == SCHEME_SYMMETRIC ? fmaxf(extent.high, -extent.low) : extent.high - extent.low;
    if (!isfinite(reach) || isnan(extent.high))
        return (Grid){.scale = NAN};
    const float range = fmaxf(reach, LEAST_RANGE), scale = range / UINT8_MAX;
    if (scheme == SCHEME_SYMMETRIC)
        return (Grid){range / INT8_MAX, INT8_MAX / range, 0x80, false};
    if (scheme == SCHEME_UINT8)
        return (Grid){scale, scale, (int32_t)rintf(-extent.low / scale), true};
    const float zero = rounded_away(INT8_MAX - extent.high / range * UINT8_MAX);
    return (Grid){scale, 1 / scale, (int32_t)zero + 0x80, false};
}

static void measure_chunks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Grids *grids = &((const Factors *)call->node->state)->grids;
    const int64_t chunks = ceil_div(grids->length, CHUNK);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t first = i % chunks * CHUNK;
        ((Extent *)(call->scratch + grids->extents))[i] = call->context->quantized->find_extent(
            (const float *)input(call, 0) + i / chunks * grids->length + first,
            lesser(CHUNK, grids->length - first));
    }
}

static void fit_slices(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Grids *grids = &((const Factors *)call->node->state)->grids;
    const int64_t chunks = ceil_div(grids->length, CHUNK);
    (void)worker;
    for (int64_t slice = begin; slice < end; slice++) {
        const Extent *parts = (const Extent *)(call->scratch + grids->extents) + slice * chunks;
        Extent whole = parts[0];
        for (int64_t i = 1; i < chunks && !isnan(whole.high); i++) {
            whole.low = fminf(whole.low, parts[i].low);
            whole.high = whole.high > parts[i].high ? whole.high : parts[i].high;
        }
        ((Grid *)(call->scratch + grids->at))[slice] = grid_for(grids->scheme, whole);
    }
}

void fit_grids(const Call *call) {
    const Grids *grids = &((const Factors *)call->node->state)->grids;
    if (!grids->count)
        return;
    const int64_t chunks = ceil_div(grids->length, CHUNK);
    parallel_for(call->threads, grids->count * chunks, 50 + lesser(CHUNK, grids->length) / 4,
                 measure_chunks, call);
    parallel_for(call->threads, grids->count, 50 + 4 * chunks, fit_slices, call);
}
