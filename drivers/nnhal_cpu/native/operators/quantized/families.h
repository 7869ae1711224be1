/* The operators for nodes that have a quantized input or output. */
#pragma once

#include "operators/quantized/quant_params.h"

extern const Operator quantized_matrix_operators[], quantized_convolution_operators[],
    quantized_transposed_convolution_operators[], quantized_elementwise_operators[],
    quantized_conversion_operators[], quantized_concat_operators[], quantized_reduction_operators[],
    quantized_softmax_operators[], quantized_resizing_operators[], quantized_moving_operators[],
    quantized_arg_max_operators[];

/* Whether the node only moves stored values, which its plain operator does. */
bool ignores_quantization(const Node *node);
