#include "operators/quantized/convolution.h"

#include "operators/iterator.h"
#include "operators/quantized/families.h"

static nnhal_status check_convolution(Check *check) {
    QuantizedConvolution *conv = check->node->state;
    Window *w = &conv->window;
    TRY(check_convolution_window(check, w, false));
    const bool dynamic = check->node->number == NNHAL_OP_DYNAMIC_CONV;
    if (dynamic)
        TRY(check_dynamic(check, w->batch));
    TRY(check_gemm_weights(check, 0, product(w->taps, SPATIAL) * (w->channels / w->groups)));
    conv->depthwise = w->groups > 1 && w->groups == w->channels;
    SUPPORT_ONLY(!dynamic || !conv->depthwise || fits_float_depthwise(w),
                 "the window is too large for the depthwise kernel");
    conv->gemm_plan.rhs.epilogue.takes_residual &= !conv->depthwise;
    int64_t borders[SPATIAL];
    for (int axis = 0; axis < SPATIAL; axis++)
        borders[axis] = w->before[axis] + w->after[axis];
    return support_borders(check, borders);
}

static void locate(const Node *node, Rows *rows) {
    const QuantizedConvolution *conv = node->state;
    const GemmPlan *p = &conv->gemm_plan;
    const Window *w = &conv->window;
    const int64_t group = rows->instance ? rows->instance * p->pitches[WIDTH] / w->groups : 0;
    const int64_t hop = w->strides[WIDTH] * p->pitches[WIDTH];
    Pixel pixel = pixel_at(w->out_sizes, rows->first);
    for (int64_t *out = rows->offsets, *end = out + rows->count; out < end;) {
        int64_t offset = group + pixel.sample * p->sample_pitch;
        for (int axis = 0; axis < SPATIAL; axis++)
            offset += pixel.at[axis] * w->strides[axis] * p->pitches[axis];
        const int64_t count = lesser(end - out, w->out_sizes[WIDTH] - pixel.at[WIDTH]);
        fill_offsets(out, count, offset, hop);
        out += count;
        pixel.at[WIDTH] += count - 1;
        next_pixel(w->out_sizes, &pixel);
    }
    rows->part = rows->instance;
    rows->out_stride = w->out_channels;
    rows->at = rows->first * w->out_channels;
}

static Source source(const Node *node, int64_t part, int64_t segment) {
    const int64_t run = ((const GemmWeights *)node->state)->run;
    (void)part;
    return (Source){segment * run, run};
}

static nnhal_status plan_depthwise(Node *node, Context *context, nnhal_error *error) {
    QuantizedConvolution *conv = node->state;
    const Window *w = &conv->window;
    GemmWeights *f = &conv->gemm_plan.rhs;
    const OutputMode output_mode = f->epilogue.output_stage.output_mode;
    f->parts = f->groups = 1;
    f->columns = w->out_channels;
    f->column_stride = f->depth;
    if (w->out_channels != w->channels)
        conv->repeated = reserve_scratch(
            node, times(tensor_bytes(node->inputs[0]), w->out_channels / w->channels));
    const bool widens = !context->quantized->multiplies_bytes && fits_float_depthwise(w) &&
                        node->inputs[0]->count &&
                        (output_mode == OUTPUT_BYTES || output_mode == OUTPUT_FLOATS);
    conv->method = widens || f->dynamic.count ? METHOD_FLOAT_DEPTHWISE : METHOD_INTEGER_DEPTHWISE;
    return (conv->method == METHOD_FLOAT_DEPTHWISE ? plan_float_depthwise
                                                   : plan_integer_depthwise)(node, context, error);
}

static nnhal_status plan_convolution(Node *node, Context *context, nnhal_error *error) {
    QuantizedConvolution *conv = node->state;
    if (conv->depthwise)
        return plan_depthwise(node, context, error);
    const Window *w = &conv->window;
    GemmPlan *p = &conv->gemm_plan;
    GemmWeights *f = &p->rhs;
    f->parts = f->groups = p->instances = w->groups;
    f->columns = w->out_channels / w->groups;
    f->run = w->channels / w->groups;
    f->column_stride = f->depth;
    f->depth_stride = 1;
    f->source = source;
    p->batch = w->batch;
    p->channels = w->channels;
    for (int axis = 0; axis < SPATIAL; axis++) {
        p->sizes[axis] = w->sizes[axis];
        p->before[axis] = w->before[axis];
        p->padded[axis] = w->before[axis] + w->sizes[axis] + w->after[axis];
        p->taps[axis] = w->taps[axis];
        p->gaps[axis] = w->dilations[axis];
    }
    if (uses_integer_winograd(node, context)) {
        conv->method = METHOD_WINOGRAD;
        return plan_integer_winograd(node, context, error);
    }
    p->dense_rows =
        w->groups == 1 && product(w->taps, SPATIAL) == 1 && product(w->strides, SPATIAL) == 1;
    /* Neighbouring taps make one run, which fills its steps even with three channels. */
    if (w->groups == 1 && w->dilations[WIDTH] == 1) {
        f->run *= w->taps[WIDTH];
        p->taps[WIDTH] = 1;
    }
    p->rows = out_pixels(w);
    p->shares_rows = true;
    p->locate = locate;
    return plan_integer_gemm(node, context, error);
}

static nnhal_status run_convolution(const Call *call) {
    const QuantizedConvolution *conv = call->node->state;
    const Window *w = &conv->window;
    const Tensor *tensor = call->node->inputs[0];
    const char *x = input(call, 0);
    if (!conv->depthwise)
        return (conv->method == METHOD_WINOGRAD ? run_integer_winograd : run_integer_gemm)(call);
    pack_runtime_weights(call);
    compute_dynamic_params(call);
    if (w->out_channels != w->channels) {
        copy_strided(call, dtype_size(tensor->dtype), 2,
                     (int64_t[]){tensor->count, w->out_channels / w->channels},
                     call->scratch + conv->repeated, NULL, x, (int64_t[]){1, 0});
        x = call->scratch + conv->repeated;
    }
    (conv->method == METHOD_FLOAT_DEPTHWISE ? run_float_depthwise : run_integer_depthwise)(call, x);
    return NNHAL_OK;
}

const Operator quantized_convolution_operators[] = {
    {NNHAL_OP_CONV, 2, 3, 1, FLOATS, .flags = MIXES_SIGNS | HAS_EPILOGUE,
     .state_size = sizeof(QuantizedConvolution), .check = check_convolution,
     .plan = plan_convolution, .run = run_convolution},
    {NNHAL_OP_DYNAMIC_CONV, 2, 3, 1, FLOATS, .flags = FUSES_ACTIVATION,
     .state_size = sizeof(QuantizedConvolution), .check = check_convolution,
     .plan = plan_convolution, .run = run_convolution},
    {0}};
