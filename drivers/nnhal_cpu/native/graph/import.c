#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "graph/graph.h"

#define EXPECT(condition, ...)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return fail(error, NNHAL_INVALID_GRAPH, __VA_ARGS__);                                  \
    } while (0)

/* Until it is known to be a constant, an input or a result. */
#define SLOT_UNDEFINED UINT32_MAX

static bool zero_point_fits(nnhal_dtype dtype, int32_t zero_point) {
    const int64_t span = (int64_t)1 << 8 * lesser(dtype_size(dtype), 4);
    const int64_t low = dtype >= NNHAL_UINT8 ? 0 : -span / 2;
    return zero_point >= low && zero_point < low + span;
}

static nnhal_status import_quantization(Graph *graph, uint32_t index, const nnhal_quantization *q,
                                        nnhal_error *error) {
    Tensor *tensor = &graph->tensors[index];
    EXPECT(NNHAL_HAS(nnhal_quantization, q, zero_points) && q->axis >= -1 &&
               q->axis < tensor->rank &&
               q->count == (q->axis < 0 ? 1 : (uint64_t)tensor->shape[q->axis]) &&
               (!q->count || (q->scales && q->zero_points)) && DTYPE_BIT(tensor->dtype) & INTEGERS,
           "the quantization of tensor %u does not fit it", index);
    for (uint64_t i = 0; i < q->count; i++)
        EXPECT(isfinite(q->scales[i]) && q->scales[i] > 0 &&
                   zero_point_fits(tensor->dtype, q->zero_points[i]),
               "tensor %u has the scale %g and the zero point %d", index, q->scales[i],
               q->zero_points[i]);
    nnhal_quantization *copy = region_copy(&graph->region, q, 1, sizeof *q);
    if (!copy || !(copy->scales = region_copy(&graph->region, q->scales, q->count, 4)) ||
        !(copy->zero_points = region_copy(&graph->region, q->zero_points, q->count, 4)))
        return out_of_memory(error, "the graph");
    tensor->quantization = copy;
    return NNHAL_OK;
}

static nnhal_status import_tensor(Graph *graph, uint32_t index, const nnhal_tensor *source,
                                  nnhal_error *error) {
    EXPECT(source && NNHAL_HAS(nnhal_tensor, source, data_size) && source->rank <= 1024 &&
               (source->shape || !source->rank),
           "tensor %u is incomplete", index);
    Tensor *tensor = &graph->tensors[index];
    tensor->dtype = source->dtype > 0 && source->dtype < DTYPE_END ? source->dtype : 0;
    tensor->rank = (int)source->rank;
    tensor->owner = tensor;
    tensor->slot = SLOT_UNDEFINED;
    if (!(tensor->shape = region_copy(&graph->region, source->shape, source->rank, 8)))
        return out_of_memory(error, "the graph");
    int64_t extent = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        extent = times(extent, greater(tensor->shape[axis], 1));
        EXPECT(tensor->shape[axis] >= 0 && extent <= MAX_ELEMENTS,
               "tensor %u cannot have the size %" PRId64 " on axis %d", index, tensor->shape[axis],
               axis);
    }
    tensor->count = product(tensor->shape, tensor->rank);
    if (source->constant_id) {
        EXPECT(!tensor->dtype || (source->data_size == (uint64_t)tensor_bytes(tensor) &&
                                  (source->data || !tensor->count)),
               "constant %u has %" PRIu64 " bytes, but needs %" PRId64, index,
               source->data ? source->data_size : 0, tensor_bytes(tensor));
        tensor->constant_id = source->constant_id;
        tensor->constant = source->data;
        tensor->mapped = NNHAL_HAS(nnhal_tensor, source, mapped) && source->mapped;
        tensor->slot = SLOT_ABSOLUTE;
        tensor->offset = (uintptr_t)source->data;
    }
    return source->quantization && tensor->dtype
               ? import_quantization(graph, index, source->quantization, error)
               : NNHAL_OK;
}

/* With room for one more, which a residual may take. */
static nnhal_status import_list(Graph *graph, const uint32_t *indices, uint32_t count,
                                Tensor ***list, nnhal_error *error) {
    EXPECT(indices || !count, "a list of tensors is missing");
    if (!(*list = region_take(&graph->region, (int64_t)count + 1, sizeof **list)))
        return out_of_memory(error, "the graph");
    for (uint32_t i = 0; i < count; i++) {
        EXPECT(indices[i] < graph->tensor_count, "there is no tensor %u", indices[i]);
        (*list)[i] = &graph->tensors[indices[i]];
    }
    return NNHAL_OK;
}

static bool is_complete(const nnhal_attribute *attribute) {
    if (!attribute || !NNHAL_HAS(nnhal_attribute, attribute, string) || !attribute->name)
        return false;
    switch (attribute->kind) {
    case NNHAL_ATTRIBUTE_INTS:
        return attribute->ints || !attribute->count;
    case NNHAL_ATTRIBUTE_FLOATS:
        return attribute->floats || !attribute->count;
    case NNHAL_ATTRIBUTE_STRING:
        return attribute->string;
    default:
        return true;
    }
}

static nnhal_status import_node(Graph *graph, uint32_t index, const nnhal_operation *source,
                                nnhal_error *error) {
    EXPECT(source && NNHAL_HAS(nnhal_operation, source, attributes) &&
               (source->attributes || !source->attribute_count),
           "the operation is incomplete");
    for (uint32_t i = 0; i < source->attribute_count; i++)
        EXPECT(is_complete(source->attributes[i]), "attribute %u is incomplete", i);
    Node *node = graph->steps[index] = &graph->nodes[index];
    node->number = source->number;
    node->index = node->step = index;
    node->input_count = source->input_count;
    node->output_count = source->output_count;
    TRY(import_list(graph, source->inputs, source->input_count, &node->inputs, error));
    TRY(import_list(graph, source->outputs, source->output_count, &node->outputs, error));
    for (uint32_t i = 0; i < node->input_count; i++) {
        EXPECT(node->inputs[i]->slot != SLOT_UNDEFINED, "tensor %u is read before it has a value",
               source->inputs[i]);
        node->inputs[i]->readers++;
    }
    for (uint32_t i = 0; i < node->output_count; i++) {
        EXPECT(node->outputs[i]->slot == SLOT_UNDEFINED, "tensor %u already has a value",
               source->outputs[i]);
        node->outputs[i]->slot = SLOT_ARENA;
        node->outputs[i]->producer = node;
    }
    return NNHAL_OK;
}

nnhal_status graph_import(Graph *graph, const nnhal_graph *source, nnhal_error *error) {
    *graph = (Graph){0};
    EXPECT(source && NNHAL_HAS(nnhal_graph, source, outputs) &&
               (source->tensors || !source->tensor_count) &&
               (source->operations || !source->operation_count),
           "the graph is incomplete");
    graph->tensor_count = source->tensor_count;
    graph->node_count = graph->step_count = source->operation_count;
    graph->input_count = source->input_count;
    graph->output_count = source->output_count;
    if (!(graph->tensors = region_take(&graph->region, graph->tensor_count, sizeof(Tensor))) ||
        !(graph->nodes = region_take(&graph->region, graph->node_count, sizeof(Node))) ||
        !(graph->steps = region_take(&graph->region, graph->node_count, sizeof(Node *))))
        return out_of_memory(error, "the graph");
    for (uint32_t i = 0; i < graph->tensor_count; i++)
        TRY(import_tensor(graph, i, source->tensors[i], error));
    TRY(import_list(graph, source->inputs, graph->input_count, &graph->inputs, error));
    TRY(import_list(graph, source->outputs, graph->output_count, &graph->outputs, error));
    for (uint32_t i = 0; i < graph->input_count; i++) {
        EXPECT(graph->inputs[i]->slot == SLOT_UNDEFINED, "input %u is a constant or repeated", i);
        graph->inputs[i]->slot = SLOT_BUFFERS + i;
    }
    for (uint32_t i = 0; i < graph->node_count; i++)
        TRY(tag_error(error, i, import_node(graph, i, source->operations[i], error)));
    for (uint32_t i = 0; i < graph->output_count; i++) {
        EXPECT(graph->outputs[i]->slot == SLOT_ARENA,
               "output %u is repeated, or not the result of an operation", i);
        graph->outputs[i]->slot = SLOT_BUFFERS + graph->input_count + i;
        graph->outputs[i]->readers++;
    }
    for (uint32_t i = 0; i < graph->tensor_count; i++)
        EXPECT(graph->tensors[i].slot != SLOT_UNDEFINED, "tensor %u never gets a value", i);
    return NNHAL_OK;
}
