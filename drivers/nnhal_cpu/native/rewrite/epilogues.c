#include "operators/operator.h"
#include "rewrite/rewrite.h"

static bool is_private_float(const Tensor *tensor) {
    return tensor->producer && tensor->readers == 1 && tensor->dtype == NNHAL_FLOAT32;
}

/* The node that computes `tensor`, perhaps under another shape, for its one reader. */
static Node *sole_source(const Tensor *tensor, uint32_t ability) {
    while (is_private_float(tensor) && tensor->producer->number == NNHAL_OP_RESHAPE)
        tensor = tensor->producer->inputs[0];
    if (!is_private_float(tensor))
        return NULL;
    Node *source = tensor->producer;
    return source->op->flags & ability && source->activation.function == FUNCTION_NONE ? source
                                                                                       : NULL;
}

/* `source` takes the place and the output of `reader`: a residual may not be ready any sooner. */
static void absorb(Graph *graph, Node *source, Node *reader, const Tensor *operand) {
    for (; operand->producer != source; operand = operand->producer->inputs[0])
        graph->steps[operand->producer->step] = NULL;
    graph->steps[source->step] = NULL;
    graph->steps[source->step = reader->step] = source;
    source->outputs[0] = reader->outputs[0];
    source->outputs[0]->producer = source;
}

static void fuse_addition(Graph *graph, Node *add) {
    const int64_t count = add->outputs[0]->count;
    if (add->inputs[0]->count != count || add->inputs[1]->count != count)
        return;
    Node *best = NULL;
    int side = 0;
    for (int i = 0; i < 2; i++) {
        Node *source = sole_source(add->inputs[i], FUSES_RESIDUAL);
        if (source && !source->has_residual && (!best || source->step > best->step)) {
            best = source;
            side = i;
        }
    }
    if (!best)
        return;
    best->has_residual = true;
    best->inputs[best->input_count] = add->inputs[1 - side];
    best->overwrites |= 1u << best->input_count;
    absorb(graph, best, add, add->inputs[side]);
}

static void fuse_activation(Graph *graph, Node *function) {
    Node *source = sole_source(function->inputs[0], FUSES_ACTIVATION);
    if (source) {
        source->activation = function->activation;
        absorb(graph, source, function, function->inputs[0]);
    }
}

void fuse_epilogues(Graph *graph) {
    for (uint32_t step = 0; step < graph->step_count; step++) {
        Node *node = graph->steps[step];
        if (!node || node->outputs[0]->dtype != NNHAL_FLOAT32)
            continue;
        if (node->number == NNHAL_OP_ADD && node->inputs[0]->dtype == node->inputs[1]->dtype)
            fuse_addition(graph, node);
        else if (node->activation.function != FUNCTION_NONE)
            fuse_activation(graph, node);
    }
}
