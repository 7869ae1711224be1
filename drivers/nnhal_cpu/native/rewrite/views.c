#include "operators/operator.h"
#include "rewrite/rewrite.h"

static void gather_layout(Graph *graph) {
    for (uint32_t i = 0; i < graph->output_count; i++)
        graph->outputs[i]->layout = LAYOUT_DENSE;
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        for (uint32_t i = 0; node && i < read_count(node); i++) {
            bool lenient = node->op->required_layout && i < node->input_count;
            Layout layout = lenient ? node->op->required_layout(node, i) : LAYOUT_DENSE;
            if (layout > node->inputs[i]->layout)
                node->inputs[i]->layout = layout;
        }
    }
}

/* Whether the axes before the last follow each other as in a dense tensor whose rows have `pitch`.
 */
static bool has_pitch(const Tensor *tensor, const int64_t *strides, int64_t pitch) {
    for (int axis = tensor->rank - 2; axis >= 0; pitch *= tensor->shape[axis--])
        if (tensor->shape[axis] != 1 && strides[axis] != pitch)
            return false;
    return true;
}

static Layout layout_of(const Tensor *tensor, const int64_t *strides) {
    if (!tensor->rank)
        return LAYOUT_DENSE;
    const int64_t row = last_size(tensor), step = row == 1 ? 1 : strides[tensor->rank - 1];
    if (step != 1)
        return step == 0 ? LAYOUT_RUNS : LAYOUT_ANY;
    Tensor view = *tensor;
    view.strides = strides;
    const int64_t pitch = pitch_of(&view, row);
    if (pitch < row || !has_pitch(tensor, strides, pitch))
        return LAYOUT_ROWS;
    return pitch == row ? LAYOUT_DENSE : LAYOUT_PITCHED;
}

/* Has the producer of a Transpose's input write it in the transposed order, if it can. */
static nnhal_status write_transposed(Graph *graph, const Node *node, nnhal_error *error) {
    Tensor *x = node->inputs[0], *y = node->outputs[0];
    if (node->number != NNHAL_OP_TRANSPOSE || x->readers != 1 || !x->producer || !x->rank ||
        !(x->producer->op->flags & WRITES_STRIDED))
        return NNHAL_OK;
    const int64_t *perm = node->state;
    if (perm[x->rank - 1] != x->rank - 1)
        return NNHAL_OK;
    int64_t dense[MAX_RANK], *strides = region_take(&graph->region, x->rank, sizeof *strides);
    if (!strides)
        return out_of_memory(error, "the graph");
    dense_strides(y->rank, y->shape, dense);
    for (int axis = 0; axis < y->rank; axis++)
        strides[perm[axis]] = dense[axis];
    x->strides = strides;
    return NNHAL_OK;
}

static nnhal_status form_view(Graph *graph, const Node *node, nnhal_error *error) {
    Tensor *x = node->inputs[0], *y = node->outputs[0];
    int64_t strides[MAX_RANK], start = 0;
    TRY(write_transposed(graph, node, error));
    if (!node->op->view(node, strides, &start))
        return NNHAL_OK;
    const Layout layout = layout_of(y, strides);
    if (layout < y->layout)
        return NNHAL_OK;
    if (y->slot != SLOT_ARENA) {
        /* An output of the graph is free only if all of its owner can live in its buffer. */
        if (x->owner->slot != SLOT_ARENA || x->owner->count != y->count)
            return NNHAL_OK;
        x->owner->slot = y->slot;
    }
    if (layout != LAYOUT_DENSE && !(y->strides = region_copy(&graph->region, strides, y->rank, 8)))
        return out_of_memory(error, "the graph");
    y->owner = x->owner;
    y->start = x->start + start * dtype_size(y->dtype);
    graph->steps[node->step] = NULL;
    return NNHAL_OK;
}

nnhal_status form_views(Graph *graph, nnhal_error *error) {
    gather_layout(graph);
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        if (node && node->op->view && node->outputs[0]->count)
            TRY(form_view(graph, node, error));
    }
    return NNHAL_OK;
}
