/* Turns functions of bytes into tables, and moves those and additions into integer products. Every
 * tensor that this removes is still rounded as if it were stored. */
#include <string.h>

#include "operators/quantized/elementwise.h"
#include "operators/quantized/gemm_weights.h"
#include "rewrite/rewrite.h"

enum { BYTE_LEVELS = 256 };

/* Beyond this ratio of scales, the fused addition would lose a noticeable part of a step. */
static const float GREATEST_RATIO = 256;

static bool is_bytes(const Tensor *tensor) { return is_per_tensor(tensor, BYTE_TYPES); }

static uint8_t *levels_of(const Node *node) {
    return ((QuantizedElementwise *)node->state)->table.levels;
}

static Node *table_before(const Tensor *tensor) {
    return tensor->producer && tensor->producer->op == &table_operator ? tensor->producer : NULL;
}

static Tensor *root_of(Tensor *tensor) {
    return table_before(tensor) ? tensor->producer->inputs[0] : tensor;
}

static bool is_scalar(const Tensor *tensor) { return tensor->constant_id && tensor->count == 1; }

/* The tensor of bytes that the node is a function of, perhaps through other tables, or NULL. */
static Tensor *sole_argument(const Node *node) {
    Tensor *root = NULL;
    if (!(node->op->flags & IS_ELEMENTWISE) || !is_bytes(node->outputs[0]))
        return NULL;
    for (uint32_t i = 0; i < node->input_count; i++) {
        Tensor *x = node->inputs[i];
        if (is_scalar(x))
            continue;
        if (!is_bytes(x) || (root && root_of(x) != root))
            return NULL;
        root = root_of(x);
    }
    return root;
}

static void tabulate(Graph *graph, Node *node, Tensor *root) {
    uint8_t identity[BYTE_LEVELS];
    for (int level = 0; level < BYTE_LEVELS; level++)
        identity[level] = (uint8_t)level;
    Plane planes[3] = {plane_of(node->outputs[0], levels_of(node), 0)};
    planes[0].quant.flip = 0;
    for (uint32_t i = 0; i < node->input_count; i++) {
        Tensor *x = node->inputs[i];
        const Node *before = table_before(x);
        Plane *plane = &planes[1 + i];
        *plane = plane_of(x, is_scalar(x) ? x->constant : before ? levels_of(before) : identity, 0);
        plane->repeats = is_scalar(x);
        plane->quant.flip = is_scalar(x) ? plane->quant.flip : 0;
        if (!--x->readers && before) {
            graph->steps[before->step] = NULL;
            root->readers--;
        }
    }
    map_planes(node, &kernels_scalar, &quantized_scalar, planes, 1, BYTE_LEVELS);
    node->op = &table_operator;
    node->input_count = node->overwrites = 1;
    node->inputs[0] = root;
    root->readers++;
}

/* The product that computes `tensor` for its one reader, if its epilogue is not yet closed. */
static Node *open_product(const Tensor *tensor) {
    Node *source = tensor->producer;
    if (!source || tensor->readers != 1 || !(source->op->flags & HAS_EPILOGUE))
        return NULL;
    return ((const Epilogue *)source->state)->has_table ? NULL : source;
}

/* `source` takes the place and the output of `reader`: a residual may not be ready any sooner. */
static void take_over(Graph *graph, Node *source, const Node *reader) {
    graph->steps[source->step] = NULL;
    graph->steps[source->step = reader->step] = source;
    source->outputs[0] = reader->outputs[0];
    source->outputs[0]->producer = source;
}

static bool is_clamp(const uint8_t *levels) {
    for (int level = 0; level < BYTE_LEVELS; level++)
        if (levels[level] != clamped(level, levels[0], levels[BYTE_LEVELS - 1]))
            return false;
    return levels[0] <= levels[BYTE_LEVELS - 1];
}

static void fuse_table(Graph *graph, const Node *table) {
    Node *source = open_product(table->inputs[0]);
    if (!source)
        return;
    Epilogue *epilogue = source->state;
    const uint8_t *levels = levels_of(table);
    if (is_clamp(levels)) {
        Levels *range =
            source->has_residual ? &epilogue->output_stage.sum : &epilogue->output_stage.own;
        range->low = levels[range->low];
        range->high = levels[range->high];
    } else {
        epilogue->has_table = true;
        memcpy(epilogue->table.levels, levels, BYTE_LEVELS);
    }
    take_over(graph, source, table);
}

static void fuse_addition(Graph *graph, const Node *add) {
    const Tensor *y = add->outputs[0];
    Node *best = NULL;
    int side = 0;
    if (!is_bytes(y))
        return;
    const QuantParams sum = quant_params_of(y);
    for (int i = 0; i < 2; i++) {
        const Tensor *x = add->inputs[i];
        if (!is_bytes(x) || x->count != y->count ||
            quant_params_of(x).scale > GREATEST_RATIO * sum.scale)
            return;
        Node *source = open_product(x);
        if (source && ((const Epilogue *)source->state)->takes_residual &&
            (!best || source->step > best->step)) {
            best = source;
            side = i;
        }
    }
    if (!best)
        return;
    Epilogue *epilogue = best->state;
    OutputStage *output_stage = &epilogue->output_stage;
    const QuantParams own = quant_params_of(add->inputs[side]),
                      other = quant_params_of(add->inputs[1 - side]);
    output_stage->sum = (Levels){sum.zero, 0, UINT8_MAX};
    output_stage->own_scale = own.scale / sum.scale;
    output_stage->residual_scale = other.scale / sum.scale;
    /* A fused clamp may have left the levels as they were and given them another zero point. */
    output_stage->residual_offset =
        (float)(output_stage->own.zero - own.zero) * output_stage->own_scale -
        (float)other.zero * output_stage->residual_scale;
    epilogue->takes_residual = false;
    best->has_residual = true;
    best->inputs[best->input_count] = add->inputs[1 - side];
    best->overwrites |= 1u << best->input_count;
    take_over(graph, best, add);
}

void fuse_quantized_epilogues(Graph *graph) {
    for (uint32_t step = 0; step < graph->step_count; step++) {
        Node *node = graph->steps[step];
        Tensor *root = node ? sole_argument(node) : NULL;
        if (root)
            tabulate(graph, node, root);
    }
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        if (node && node->op == &table_operator)
            fuse_table(graph, node);
        else if (node && node->op->flags & IS_ELEMENTWISE && node->number == NNHAL_OP_ADD)
            fuse_addition(graph, node);
    }
}
