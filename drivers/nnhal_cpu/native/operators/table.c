#include "operators/families.h"
#include "operators/quantized/families.h"

static const Operator *const plain_families[] = {
    view_operators,        matrix_operators,
    elementwise_operators, normalization_operators,
    concat_pad_operators,  attention_operators,
    convolution_operators, transposed_convolution_operators,
    indexing_operators,    reduction_operators,
    along_axis_operators,  softmax_operators,
    pooling_operators,     resizing_operators,
    recurrent_operators,   stored_linear_operators,
    decoding_operators,    fourier_operators,
    random_operators,      NULL};

/* For nodes that have a quantized input or output. */
static const Operator *const quantized_families[] = {quantized_convolution_operators,
                                                     quantized_matrix_operators,
                                                     quantized_elementwise_operators,
                                                     quantized_conversion_operators,
                                                     quantized_concat_operators,
                                                     quantized_reduction_operators,
                                                     quantized_softmax_operators,
                                                     quantized_resizing_operators,
                                                     quantized_moving_operators,
                                                     quantized_arg_max_operators,
                                                     quantized_transposed_convolution_operators,
                                                     NULL};

static bool any_quantized(Tensor *const *tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (tensors[i]->quantization)
            return true;
    return false;
}

const Operator *find_operator(const Node *node) {
    const bool quantized = (any_quantized(node->inputs, node->input_count) ||
                            any_quantized(node->outputs, node->output_count)) &&
                           !ignores_quantization(node);
    for (const Operator *const *family = quantized ? quantized_families : plain_families; *family;
         family++)
        for (const Operator *op = *family; op->number; op++)
            if (op->number == node->number)
                return op;
    return NULL;
}
