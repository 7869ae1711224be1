/* Quantize and Dequantize, for every type: nothing is left for the host to turn them into. */
#include "operators/quantized/elementwise.h"
#include "operators/quantized/families.h"

static nnhal_status check_conversion(Check *check) {
    const Tensor *x = check->node->inputs[0];
    check->node->overwrites = 1;
    return require_result(check, x->rank, x->shape);
}

/* How many neighbouring elements share a scale. */
static int64_t run_length(const Tensor *tensor) {
    const nnhal_quantization *q = tensor->quantization;
    return q && q->axis >= 0 ? split_at_axis(tensor, q->axis).inner : tensor->count;
}

static int64_t channel_at(const Tensor *tensor, int64_t index) {
    const nnhal_quantization *q = tensor->quantization;
    return q && q->axis >= 0 ? index / run_length(tensor) % (int64_t)q->count : 0;
}

/* Subtracting a zero point could overflow int32. */
static bool has_kernel(const Tensor *x, const Tensor *y, int64_t channel) {
    return DTYPE_BIT(x->dtype) & READ_TYPES && DTYPE_BIT(y->dtype) & WRITTEN_TYPES &&
           (x->dtype != NNHAL_INT32 || !quant_params_at(x, channel).zero);
}

static void convert_elements(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Tensor *x = call->node->inputs[0], *y = call->node->outputs[0];
    const int64_t run = lesser(run_length(x), run_length(y));
    (void)worker;
    for (int64_t stop; begin < end; begin = stop) {
        const int64_t from = channel_at(x, begin), to = channel_at(y, begin);
        stop = lesser(end, (begin / run + 1) * run);
        if (has_kernel(x, y, from)) {
            const Plane source = {(char *)input(call, 0) + begin * dtype_size(x->dtype),
                                  .quant = quant_params_at(x, from)};
            const Plane target = {(char *)output(call, 0) + begin * dtype_size(y->dtype),
                                  .quant = quant_params_at(y, to)};
            call->context->quantized->requantize(&target, &source, 1, stop - begin);
        } else {
            for (int64_t i = begin; i < stop; i++)
                store_real(y, output(call, 0), i, to, load_real(x, input(call, 0), i, from));
        }
    }
}

static nnhal_status run_conversion(const Call *call) {
    const Tensor *x = call->node->inputs[0], *y = call->node->outputs[0];
    if (is_per_tensor(x, READ_TYPES) && is_per_tensor(y, WRITTEN_TYPES) && has_kernel(x, y, 0))
        requantize_rows(call, plane_of(y, output(call, 0), 0), plane_of(x, input(call, 0), 0), 1,
                        x->count);
    else
        parallel_for(call->threads, x->count, 4, convert_elements, call);
    return NNHAL_OK;
}

const Operator quantized_conversion_operators[] = {
    {NNHAL_OP_QUANTIZE, 1, 1, 1, DTYPE_BIT(NNHAL_FLOAT32), .flags = MIXES_SIGNS | IS_ELEMENTWISE,
     .state_size = sizeof(QuantizedElementwise), .check = check_conversion, .run = run_conversion},
    {NNHAL_OP_DEQUANTIZE, 1, 1, 1, DTYPE_BIT(NNHAL_FLOAT32), .flags = MIXES_SIGNS,
     .check = check_conversion, .run = run_conversion},
    {0}};
