#include "operators/concat_pad.h"
#include "operators/quantized/quant_params.h"
#include "operators/windows.h"
#include "rewrite/rewrite.h"

static bool can_write_pitched(const Tensor *part, const Tensor *whole, const bool *viewed) {
    const Node *source = part->producer;
    return part->owner == part && !*viewed && part->layout <= LAYOUT_PITCHED &&
           source->op->flags & WRITES_PITCHED && !source->has_residual &&
           ((const Window *)source->state)->out_channels == last_size(part) &&
           last_size(part) < last_size(whole);
}

static bool can_move(const Tensor *part, const Tensor *whole) {
    const Tensor *owner = part->owner;
    return owner->slot == SLOT_ARENA && owner->owner == owner && owner->count == part->count &&
           part->count && !part->strides && !owner->strides &&
           owner->producer->number != NNHAL_OP_CONCAT &&
           !(owner->producer->op->flags & WRITES_IN_PLACE) && part->dtype == whole->dtype &&
           (part->quantization || whole->quantization ? same_quant_params(part, whole) : true);
}

static nnhal_status place_parts(Graph *graph, const Node *node, const bool *viewed,
                                nnhal_error *error) {
    Tensor *whole = node->outputs[0];
    const int axis = ((const Concat *)node->state)->axis;
    const AxisSplit sizes = ((const Concat *)node->state)->sizes;
    int64_t dense[MAX_RANK], start = 0;
    dense_strides(whole->rank, whole->shape, dense);
    for (uint32_t i = 0; i < node->input_count; start += node->inputs[i++]->shape[axis]) {
        Tensor *part = node->inputs[i], *owner = part->owner;
        if (!can_move(part, whole))
            continue;
        if (sizes.outer > 1) {
            if (!can_write_pitched(part, whole, &viewed[part - graph->tensors]))
                continue;
            if (!(part->strides = region_copy(&graph->region, dense, whole->rank, sizeof *dense)))
                return out_of_memory(error, "the graph");
        }
        owner->owner = whole;
        owner->start = start * sizes.inner * dtype_size(whole->dtype);
    }
    return NNHAL_OK;
}

nnhal_status concatenate_in_place(Graph *graph, nnhal_error *error) {
    Tensor *const tensors = graph->tensors, *const end = tensors + graph->tensor_count;
    bool *viewed = region_take(&graph->region, graph->tensor_count, sizeof *viewed);
    if (!viewed)
        return out_of_memory(error, "the graph");
    for (const Tensor *view = tensors; view < end; view++)
        viewed[view->owner - tensors] |= view->owner != view;
    for (uint32_t step = 0; step < graph->step_count; step++)
        if (graph->steps[step]->number == NNHAL_OP_CONCAT)
            TRY(place_parts(graph, graph->steps[step], viewed, error));
    for (Tensor *view = tensors; view < end; view++) {
        if (view->owner->owner != view->owner) {
            view->start += view->owner->start;
            view->owner = view->owner->owner;
        }
    }
    return NNHAL_OK;
}
