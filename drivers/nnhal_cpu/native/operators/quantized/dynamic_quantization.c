/* Computes a scale and a zero point for each slice of the float input of DynamicLinear or
 * DynamicConv. The arithmetic is that of their decomposition, operation for operation. */
#include <math.h>

#include "operators/quantized/gemm_weights.h"

enum { CHUNK = 8192 };

static const float LEAST_RANGE = 1e-30f, LEAST_UINT7_SCALE = 6.1e-5f;

nnhal_status check_dynamic(Check *check, int64_t samples) {
    static const char *const schemes[] = {"uint8", "int8", "symmetric", "uint7", NULL};
    const Node *node = check->node;
    DynamicInput *dynamic = &((GemmWeights *)node->state)->dynamic;
    int scheme;
    bool per_tensor;
    TRY(read_choice(check, "scheme", schemes, &scheme));
    TRY(read_bool(check, "per_tensor", &per_tensor));
    SUPPORT_ONLY(node->inputs[1]->quantization && !node->inputs[0]->quantization &&
                     !node->outputs[0]->quantization,
                 "only quantized weights between float32 tensors are supported");
    SUPPORT_ONLY(node->inputs[0]->count > 0, "the input is empty");
    dynamic->scheme = (Scheme)scheme;
    dynamic->count = per_tensor ? 1 : samples;
    dynamic->length = node->inputs[0]->count / dynamic->count;
    return NNHAL_OK;
}

void plan_dynamic_params(Node *node) {
    DynamicInput *dynamic = &((GemmWeights *)node->state)->dynamic;
    if (dynamic->count) {
        dynamic->at = reserve_scratch(node, dynamic->count * sizeof(DynamicParams));
        dynamic->extents = reserve_scratch(node, dynamic->count * ceil_div(dynamic->length, CHUNK) *
                                                     sizeof(MinMax));
    }
}

static float rounded_away(float x) { return copysignf(floorf(fabsf(x) + NEARLY_HALF), x); }

static DynamicParams choose_params(Scheme scheme, MinMax extent) {
    const float reach =
        scheme == SCHEME_SYMMETRIC ? fmaxf(extent.high, -extent.low) : extent.high - extent.low;
    if (!isfinite(reach) || isnan(extent.high))
        return (DynamicParams){.scale = NAN};
    const float range = fmaxf(reach, LEAST_RANGE);
    const float scale =
        scheme == SCHEME_UINT7 ? fmaxf(range / INT8_MAX, LEAST_UINT7_SCALE) : range / UINT8_MAX;
    if (scheme == SCHEME_SYMMETRIC)
        return (DynamicParams){range / INT8_MAX, INT8_MAX / range, 0x80, false};
    if (scheme != SCHEME_INT8)
        return (DynamicParams){scale, scale, (int32_t)rintf(-extent.low / scale), true};
    const float zero = rounded_away(INT8_MAX - extent.high / range * UINT8_MAX);
    return (DynamicParams){scale, 1 / scale, (int32_t)zero + 0x80, false};
}

static void measure_chunks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const DynamicInput *dynamic = &((const GemmWeights *)call->node->state)->dynamic;
    const int64_t chunks = ceil_div(dynamic->length, CHUNK);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t first = i % chunks * CHUNK;
        ((MinMax *)(call->scratch + dynamic->extents))[i] = call->context->quantized->find_min_max(
            (const float *)input(call, 0) + i / chunks * dynamic->length + first,
            lesser(CHUNK, dynamic->length - first));
    }
}

static void fit_slices(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const DynamicInput *dynamic = &((const GemmWeights *)call->node->state)->dynamic;
    const int64_t chunks = ceil_div(dynamic->length, CHUNK);
    (void)worker;
    for (int64_t slice = begin; slice < end; slice++) {
        const MinMax *parts = (const MinMax *)(call->scratch + dynamic->extents) + slice * chunks;
        MinMax whole = parts[0];
        for (int64_t i = 1; i < chunks && !isnan(whole.high); i++) {
            whole.low = fminf(whole.low, parts[i].low);
            whole.high = whole.high > parts[i].high ? whole.high : parts[i].high;
        }
        ((DynamicParams *)(call->scratch + dynamic->at))[slice] =
            choose_params(dynamic->scheme, whole);
    }
}

void compute_dynamic_params(const Call *call) {
    const DynamicInput *dynamic = &((const GemmWeights *)call->node->state)->dynamic;
    if (!dynamic->count)
        return;
    const int64_t chunks = ceil_div(dynamic->length, CHUNK);
    parallel_for(call->threads, dynamic->count * chunks, 50 + lesser(CHUNK, dynamic->length) / 4,
                 measure_chunks, call);
    parallel_for(call->threads, dynamic->count, 50 + 4 * chunks, fit_slices, call);
}
