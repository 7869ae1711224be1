#pragma once

#include "operators/quantized/products.h"

/* The state of Conv. */
typedef struct QuantizedConvolution {
    Product product; /* a depthwise one uses only its factors and segment_offsets */
    Window window;
    bool depthwise;

    /* A piece of a depthwise convolution has at most so many pixels and channels. */
    int64_t pixel_block, channel_block;
    int64_t band_steps; /* what a band of its input takes, once it is zipped */
    int64_t repeated;   /* where in scratch the input is, with a channel for each of the output's */
} QuantizedConvolution;

nnhal_status plan_quantized_depthwise(Node *node, Context *context, nnhal_error *error);
nnhal_status run_quantized_depthwise(const Call *call);
