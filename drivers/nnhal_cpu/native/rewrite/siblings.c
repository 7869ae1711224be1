#include "operators/stored_linear.h"
#include "rewrite/rewrite.h"

/* How many layers one node takes, and how many steps ahead they are looked for. */
enum { MOST_SIBLINGS = 4, REACH = 64 };

/* Whether `node` reads nothing but constants and the input of `first`, so that it can run there. */
static bool can_join(const Node *node, const Node *first) {
    if (!node || !is_stored_linear(node) || node->inputs[0] != first->inputs[0] ||
        node->has_residual)
        return false;
    for (uint32_t i = 1; i < node->input_count; i++)
        if (!node->inputs[i]->constant_id)
            return false;
    return true;
}

static Layer *source_of(Layer *first, const Tensor *tensor) {
    while (first && first->result != tensor)
        first = first->next;
    return first && tensor->readers == 1 && !first->gate && !first->node->has_residual ? first
                                                                                       : NULL;
}

/* The later of the two layers that `node` multiplies becomes the gate of the earlier. */
static bool absorb_product(Layer *first, const Node *node) {
    if (!node || node->number != NNHAL_OP_MUL || node->activation.function != FUNCTION_NONE)
        return false;
    Layer *a = source_of(first, node->inputs[0]), *b = source_of(first, node->inputs[1]);
    Tensor *result = node->outputs[0];
    if (!a || !b || result->quantization || a->result->count != result->count ||
        b->result->count != result->count || a->weights.rows != b->weights.rows)
        return false;
    Layer *kept = a->node->step < b->node->step ? a : b;
    kept->gate = kept == a ? b : a;
    kept->result = result;
    while (first->next != kept->gate)
        first = first->next;
    first->next = kept->gate->next;
    return true;
}

static nnhal_status gather_siblings(Graph *graph, Node *node, nnhal_error *error) {
    Layer *first = node->state;
    first->result = node->outputs[0];
    const int64_t end = lesser(graph->step_count, (int64_t)node->step + REACH);
    for (int64_t step = node->step + 1, count = 1; step < end; step++) {
        Node *other = graph->steps[step];
        if (count < MOST_SIBLINGS && can_join(other, node)) {
            Layer *last = first;
            while (last->next)
                last = last->next;
            last->next = other->state;
            last->next->result = other->outputs[0];
            count++;
        } else if (!absorb_product(first, other)) {
            continue;
        }
        graph->steps[step] = NULL;
    }
    if (!(node->outputs = region_take(&graph->region, MOST_SIBLINGS, sizeof *node->outputs)))
        return out_of_memory(error, "the graph");
    node->output_count = 0;
    for (const Layer *layer = first; layer; layer = layer->next) {
        node->outputs[node->output_count] = layer->result;
        node->outputs[node->output_count++]->producer = node;
    }
    return NNHAL_OK;
}

nnhal_status fuse_siblings(Graph *graph, nnhal_error *error) {
    Layer *previous = NULL;
    for (uint32_t step = 0; step < graph->step_count; step++) {
        Node *node = graph->steps[step];
        if (!node || !is_stored_linear(node))
            continue;
        TRY(gather_siblings(graph, node, error));
        if (previous)
            previous->following = node->state;
        previous = node->state;
    }
    return NNHAL_OK;
}
