/* Pooling and reductions, which add or compare integers and then scale the result once. */
#include "operators/reduction.h"
#include "operators/pooling.h"
#include "operators/quantized/families.h"

enum { STRIP = 64 };

static nnhal_status check_quantized_reduction(Check *check) {
    const Node *node = check->node;
    TRY(plain_operator(node->number)->check(check));
    TRY(support_per_tensor(check, node->inputs[0], NARROW_TYPES, "the input"));
    return support_per_tensor(check, node->outputs[0], WRITTEN_TYPES, "the output");
}

static ReduceParams reduce_params(const Node *node) {
    return (ReduceParams){*(const Combine *)node->op->detail, 1, quant_params_of(node->inputs[0]),
                          quant_params_of(node->outputs[0])};
}

static void pool_pixels(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Pool *pool = call->node->state;
    const Window *w = &pool->window;
    ReduceParams params = reduce_params(call->node);
    const int64_t pitch = w->channels * storage_size(params.to.storage);
    const void *x = input(call, 0);
    char *out = output(call, 0);
    (void)worker;
    Pixel pixel = pixel_at(w->out_sizes, begin);
    for (Taps taps = {0}; begin < end; begin++, next_pixel(w->out_sizes, &pixel)) {
        move_taps(&taps, w, &pixel, x, storage_size(params.from.storage));
        if (params.combine == COMBINE_ADD)
            params.divisor = (float)counted_taps(pool, &pixel);
        call->context->quantized->reduce_taps(&params, out + begin * pitch, &taps);
    }
}

static nnhal_status run_pool(const Call *call) {
    const Window *w = &((const Pool *)call->node->state)->window;
    const int64_t taps = times(w->taps[DEPTH] * w->taps[HEIGHT], w->taps[WIDTH]);
    parallel_for(call->threads, out_pixels(w), 60 + times(taps + 4, 1 + w->channels / 16),
                 pool_pixels, call);
    return NNHAL_OK;
}

static void reduce_strips(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Reduction *reduction = call->node->state;
    const QuantizedKernels *kernels = call->context->quantized;
    const int64_t length = reduction->sizes.length, inner = reduction->sizes.inner;
    const int64_t strips = ceil_div(inner, STRIP);
    const char *x = reduction->scattered ? call->scratch : input(call, 0);
    ReduceParams params = reduce_params(call->node);
    if (call->node->number == NNHAL_OP_REDUCE_MEAN)
        params.divisor = (float)length;
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t outer = i / strips, column = i % strips * STRIP;
        const int64_t first = (outer * length * inner + column) * storage_size(params.from.storage);
        const Taps taps = {length ? x + first : NULL,
                           {1, 1, length},
                           {0, 0, inner},
                           lesser(STRIP, inner - column)};
        char *out =
            (char *)output(call, 0) + (outer * inner + column) * storage_size(params.to.storage);
        if (inner == 1)
            kernels->reduce_run(&params, out, taps.first, length);
        else
            kernels->reduce_taps(&params, out, &taps);
    }
}

static nnhal_status run_reduction(const Call *call) {
    const Reduction *reduction = call->node->state;
    const AxisSplit sizes = reduction->sizes;
    if (reduction->scattered)
        move_reduced_axes_last(call);
    parallel_for(call->threads, sizes.outer * ceil_div(sizes.inner, STRIP),
                 60 + sizes.length * lesser(sizes.inner, STRIP) / 12, reduce_strips, call);
    return NNHAL_OK;
}

#define REDUCTION(name, combine, state, runner)                                                    \
    {NNHAL_OP_##name,                                                                              \
     1,                                                                                            \
     1,                                                                                            \
     1,                                                                                            \
     FLOATS,                                                                                       \
     .flags = MIXES_SIGNS,                                                                         \
     .state_size = sizeof(state),                                                                  \
     .detail = &(const Combine){COMBINE_##combine},                                                \
     .check = check_quantized_reduction,                                                           \
     .run = runner}

const Operator quantized_reduction_operators[] = {
    REDUCTION(MAX_POOL, MAX, Pool, run_pool),
    REDUCTION(AVERAGE_POOL, ADD, Pool, run_pool),
    REDUCTION(REDUCE_SUM, ADD, Reduction, run_reduction),
    REDUCTION(REDUCE_MEAN, ADD, Reduction, run_reduction),
    REDUCTION(REDUCE_MAX, MAX, Reduction, run_reduction),
    REDUCTION(REDUCE_MIN, MIN, Reduction, run_reduction),
    {0}};
