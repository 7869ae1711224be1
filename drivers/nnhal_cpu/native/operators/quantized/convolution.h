#pragma once

#include "operators/quantized/gemm.h"

typedef enum Method {
    METHOD_DIRECT,
    METHOD_WINOGRAD,
    METHOD_INTEGER_DEPTHWISE,
    METHOD_FLOAT_DEPTHWISE
} Method;

/* The state of Conv and DynamicConv. */
typedef struct QuantizedConvolution {
    GemmPlan gemm_plan; /* a depthwise one uses only its weights and segment_offsets */
    Window window;
    bool depthwise;
    Method method;

    /* A piece of a depthwise convolution has at most so many channels, and pixels in bands or along
     * each axis of a patch. */
    int64_t channel_block, pixel_block, patch[SPATIAL];
    int64_t band_steps; /* what a band of its input takes, once it is zipped */
    int64_t repeated;   /* where in scratch the input is, with a channel for each of the output's */
} QuantizedConvolution;

/* Whether it is a convolution of two axes at most. */
static inline bool is_flat(const Window *w) {
    return w->sizes[DEPTH] == 1 && w->before[DEPTH] + w->after[DEPTH] == 0;
}

/* It is planned once the GemmPlan is described as for the direct method. */
bool uses_integer_winograd(const Node *node, const Context *context);
nnhal_status plan_integer_winograd(Node *node, Context *context, nnhal_error *error);
nnhal_status run_integer_winograd(const Call *call);

/* The two depthwise methods. Their `x` has a channel for each of the output's. */
nnhal_status plan_integer_depthwise(Node *node, Context *context, nnhal_error *error);
void run_integer_depthwise(const Call *call, const char *x);

bool fits_float_depthwise(const Window *w);
nnhal_status plan_float_depthwise(Node *node, Context *context, nnhal_error *error);
void run_float_depthwise(const Call *call, const char *x);
