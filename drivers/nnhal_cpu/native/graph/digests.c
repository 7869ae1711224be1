#include "base/digest.h"
#include "graph/graph.h"

static uint64_t digest_types(uint64_t digest, const nnhal_graph *graph, const uint32_t *indices,
                             uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const nnhal_tensor *tensor = graph->tensors[indices[i]];
        const nnhal_quantization *q = tensor->quantization;
        digest = digest_word(digest, (uint64_t)tensor->dtype << 1 | (tensor->constant_id != 0));
        digest = digest_bytes(digest, tensor->shape, tensor->rank * sizeof *tensor->shape);
        if (q && tensor->dtype > 0 && tensor->dtype < DTYPE_END) {
            digest = digest_bytes(digest_word(digest, q->axis), q->scales, q->count * 4);
            digest = digest_bytes(digest, q->zero_points, q->count * 4);
        }
    }
    return digest;
}

uint64_t operation_digest(const nnhal_graph *graph, uint32_t index) {
    const nnhal_operation *operation = graph->operations[index];
    uint64_t digest = digest_word(operation->input_count, (uint64_t)operation->number << 32);
    digest = digest_types(digest, graph, operation->inputs, operation->input_count);
    digest = digest_types(digest, graph, operation->outputs, operation->output_count);
    for (uint32_t i = 0; i < operation->attribute_count; i++) {
        const nnhal_attribute *a = operation->attributes[i];
        if (a->kind == NNHAL_ATTRIBUTE_STRING)
            digest = digest_text(digest, a->string);
        else if (a->kind == NNHAL_ATTRIBUTE_INTS)
            digest = digest_bytes(digest, a->ints, a->count * sizeof *a->ints);
        else if (a->kind == NNHAL_ATTRIBUTE_FLOATS)
            digest = digest_bytes(digest, a->floats, a->count * sizeof *a->floats);
    }
    return digest;
}

uint64_t graph_digest(const nnhal_graph *graph) {
    uint64_t digest = digest_bytes(0, graph->inputs, graph->input_count * sizeof(uint32_t));
    digest = digest_bytes(digest, graph->outputs, graph->output_count * sizeof(uint32_t));
    for (uint32_t i = 0; i < graph->operation_count; i++) {
        const nnhal_operation *operation = graph->operations[i];
        digest = digest_word(digest, operation_digest(graph, i));
        digest = digest_bytes(digest, operation->inputs, operation->input_count * sizeof(uint32_t));
    }
    return digest;
}
