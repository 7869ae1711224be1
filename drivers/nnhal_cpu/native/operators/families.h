/* Each family is a list of operators that ends with a zeroed one. */
#pragma once

#include "operators/operator.h"

extern const Operator elementwise_operators[], view_operators[], concat_pad_operators[],
    indexing_operators[], reduction_operators[], along_axis_operators[], matrix_operators[],
    attention_operators[], softmax_operators[], normalization_operators[], convolution_operators[],
    transposed_convolution_operators[], pooling_operators[], resizing_operators[],
    recurrent_operators[], stored_linear_operators[], decoding_operators[], fourier_operators[],
    random_operators[];
