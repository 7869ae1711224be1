#include "operators/quantized/quant_params.h"
#include "rewrite/rewrite.h"

static bool is_signed_bytes(const Tensor *tensor) {
    return is_per_tensor(tensor, DTYPE_BIT(NNHAL_INT8));
}

/* An operator that moves bytes as they are ties the signs of its first input and its output. */
static void tie_signs(const Graph *graph, const Node *node, bool *fixed) {
    if (!node || node->op->flags & MIXES_SIGNS || node->inputs[0]->dtype != NNHAL_INT8)
        return;
    bool *from = &fixed[node->inputs[0] - graph->tensors];
    bool *to = &fixed[node->outputs[0] - graph->tensors];
    *from = *to = *from || *to;
}

/* A part that keeps the sign of its Concat can be computed in place. */
static void follow_concat(const Graph *graph, const Node *node, bool *fixed) {
    if (!node || node->number != NNHAL_OP_CONCAT || !fixed[node->outputs[0] - graph->tensors])
        return;
    for (uint32_t i = 0; i < node->input_count; i++)
        fixed[node->inputs[i] - graph->tensors] |=
            node->inputs[i]->readers == 1 && same_quant_params(node->inputs[i], node->outputs[0]);
}

nnhal_status convert_int8_to_uint8(Graph *graph, nnhal_error *error) {
    bool *fixed = region_take(&graph->region, graph->tensor_count, sizeof *fixed);
    if (!fixed)
        return out_of_memory(error, "the graph");
    for (uint32_t i = 0; i < graph->tensor_count; i++)
        fixed[i] = graph->tensors[i].slot != SLOT_ARENA || !graph->tensors[i].quantization;
    /* The ties form trees: one walk carries a fixed sign to the root, and one to all the leaves. */
    for (uint32_t step = graph->step_count; step-- > 0;) {
        follow_concat(graph, graph->steps[step], fixed);
        tie_signs(graph, graph->steps[step], fixed);
    }
    for (uint32_t step = 0; step < graph->step_count; step++)
        tie_signs(graph, graph->steps[step], fixed);
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        Tensor *tensor = &graph->tensors[i];
        if (fixed[i] || !is_signed_bytes(tensor))
            continue;
        const int32_t zero = quant_params_of(tensor).zero;
        nnhal_quantization *q = region_copy(&graph->region, tensor->quantization, 1, sizeof *q);
        if (!q || !(q->zero_points = region_copy(&graph->region, &zero, 1, sizeof zero)))
            return out_of_memory(error, "the graph");
        tensor->dtype = NNHAL_UINT8;
        tensor->quantization = q;
    }
    return NNHAL_OK;
}
