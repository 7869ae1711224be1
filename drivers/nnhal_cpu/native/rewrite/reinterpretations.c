/* A graph gives bytes another quantization, or none, by way of float32: see Builder.reinterpret. */
#include <math.h>

#include "operators/quantized/quant_params.h"
#include "rewrite/rewrite.h"

enum { LONGEST_DETOUR = 6 };

static bool is_bytes(const Tensor *tensor) {
    return DTYPE_BIT(tensor->dtype) & BYTE_TYPES &&
           (!tensor->quantization || tensor->quantization->axis < 0);
}

static bool is_float_number(const Tensor *tensor) {
    return tensor->constant && tensor->count == 1 && tensor->dtype == NNHAL_FLOAT32;
}

/* Whether the node is arithmetic on its first input, with at most one other number. */
static bool is_arithmetic(const Node *node) {
    switch (node->number) {
    case NNHAL_OP_ADD:
    case NNHAL_OP_SUB:
    case NNHAL_OP_MUL:
    case NNHAL_OP_DIV:
        return is_float_number(node->inputs[1]) && node->inputs[0]->dtype == NNHAL_FLOAT32;
    default:
        return node->number == NNHAL_OP_ROUND && node->inputs[0]->dtype == NNHAL_FLOAT32;
    }
}

static float apply(const Node *node, float x) {
    if (node->number == NNHAL_OP_ROUND)
        return rintf(x);
    const float y = *(const float *)node->inputs[1]->constant;
    return node->number == NNHAL_OP_ADD   ? x + y
           : node->number == NNHAL_OP_SUB ? x - y
           : node->number == NNHAL_OP_MUL ? x * y
                                          : x / y;
}

/* `detour` lists the arithmetic between the two tensors, from the last to the first. */
static bool keeps_every_byte(const Tensor *from, const Tensor *to, Node *const *detour, int count) {
    const nnhal_quantization *in = from->quantization, *out = to->quantization;
    const int lowest = from->dtype == NNHAL_INT8 ? INT8_MIN : 0;
    for (int byte = lowest; byte < lowest + 256; byte++) {
        float x = in ? (float)(byte - in->zero_points[0]) * in->scales[0] : (float)byte;
        for (int i = count; i-- > 0;)
            x = apply(detour[i], x);
        if (!(out ? fabs((double)x / out->scales[0] + out->zero_points[0] - byte) < 0.25
                  : x == (float)byte))
            return false;
    }
    return true;
}

static void shorten(Graph *graph, Node *last) {
    Node *detour[LONGEST_DETOUR], *first = NULL;
    int count = 0;
    for (const Tensor *x = last->inputs[0];; x = (detour[count++] = first)->inputs[0]) {
        first = x->producer;
        if (!first || x->readers != 1 || x->dtype != NNHAL_FLOAT32 || count == LONGEST_DETOUR)
            return;
        if (!is_arithmetic(first))
            break;
    }
    if (first->number != NNHAL_OP_CAST && first->number != NNHAL_OP_DEQUANTIZE)
        return;
    Tensor *from = first->inputs[0];
    const Tensor *to = last->outputs[0];
    if (!is_bytes(from) || from->dtype != to->dtype || !keeps_every_byte(from, to, detour, count))
        return;
    graph->steps[first->step] = NULL;
    while (count > 0)
        graph->steps[detour[--count]->step] = NULL;
    last->op = plain_operator(last->number = NNHAL_OP_RESHAPE);
    last->inputs[0] = from;
    last->overwrites = 0;
}

void shorten_reinterpretations(Graph *graph) {
    for (uint32_t step = 0; step < graph->step_count; step++) {
        Node *node = graph->steps[step];
        if ((node->number == NNHAL_OP_CAST || node->number == NNHAL_OP_QUANTIZE) &&
            is_bytes(node->outputs[0]))
            shorten(graph, node);
    }
}
