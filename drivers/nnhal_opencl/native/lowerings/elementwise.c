/* Arithmetic, functions, activations, logic and conversions. */
#include "lowerings/lowerings.h"

/* Checks that the inputs broadcast to the output, and gives the walk over them. */
static Argument broadcast_walk(Node *node) {
    const Operand *y = node->outputs[0];
    if (!ocl_is_broadcast(y, node->inputs, node->input_count, 0))
        ocl_fail(node->plan, NNHAL_INVALID_GRAPH, "the inputs do not broadcast to the output");
    Axes strides[3];
    Walk walk = {.rank = y->rank, .shape = y->shape};
    for (int i = 0; i < node->input_count; i++) {
        strides[i] = ocl_broadcast(node->plan, node->inputs[i], y->rank, y->shape);
        walk.strides[i] = strides[i].at;
    }
    return ocl_walk(node->plan, walk);
}

/* As `a` and `b` of `activations.cl`. */
static void read_attributes(Node *node, double *a, double *b) {
    *a = *b = 0;
    switch (node->number) {
    case NNHAL_OP_CLAMP:
        *a = ocl_element(node, "low");
        *b = ocl_element(node, "high");
        REQUIRE(node, *a <= *b, "low is not at most high");
        break;
    case NNHAL_OP_HARD_SIGMOID:
        *b = ocl_float(node, "beta");
        /* fall through */
    case NNHAL_OP_LEAKY_RELU:
    case NNHAL_OP_ELU:
        *a = ocl_float(node, "alpha");
        break;
    case NNHAL_OP_GELU:
        *a = ocl_int(node, "approximate");
    }
}

void ocl_unary(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    double a, b;
    read_attributes(node, &a, &b);
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    if (!ocl_fuse_activation(node, a, b))
        ocl_each(plan, KERNEL("arithmetic", "unary", y->dtype), y->count,
                 ARGUMENTS(integer(node->number), ocl_real(y->dtype, a), ocl_real(y->dtype, b),
                           ocl_data(plan, x), ocl_data(plan, y)));
}

void ocl_binary(Node *node) {
    Plan *plan = node->plan;
    Operand *y = node->outputs[0];
    const Argument walk = broadcast_walk(node);
    if (has_failed(plan) || ocl_fuse_binary(node))
        return;
    const bool divides = node->number == NNHAL_OP_DIV || node->number == NNHAL_OP_REM;
    Storage *fault =
        divides && !is_real(y->dtype) ? ocl_fault(plan, "integer division by zero", NULL) : NULL;
    ocl_each(plan, KERNEL("arithmetic", "binary", y->dtype), y->count,
             ARGUMENTS(integer(node->number), walk, ocl_data(plan, node->inputs[0]),
                       ocl_data(plan, node->inputs[1]), ocl_data(plan, y), buffer(fault),
                       integer(plan->operation)));
}

void ocl_function(Node *node) {
    Plan *plan = node->plan;
    Operand *y = node->outputs[0];
    if (!is_real(y->dtype)) {
        ocl_binary(node);
        return;
    }
    double a, b;
    read_attributes(node, &a, &b);
    const Argument walk = broadcast_walk(node);
    if (has_failed(plan) || ocl_fuse_activation(node, a, b))
        return;
    /* OpenCL has most of them under the operator's name. */
    char built_in[32] = {0};
    for (int i = 0; node->name[i]; i++)
        built_in[i] = node->name[i] + (node->name[i] >= 'A' && node->name[i] <= 'Z') * ('a' - 'A');
    const char *macros = ocl_text(plan, " -DOP=OP_%s -DBUILT_IN=%s", node->name, built_in);
    ocl_each(plan, KERNEL("functions", "function", y->dtype, .macros = macros), y->count,
             ARGUMENTS(ocl_real(y->dtype, a), walk, ocl_data(plan, node->inputs[0]),
                       ocl_data(plan, node->inputs[node->input_count - 1]), ocl_data(plan, y)));
}

void ocl_compare(Node *node) {
    Plan *plan = node->plan;
    Operand **x = node->inputs, *y = node->outputs[0];
    ocl_each(plan, KERNEL("arithmetic", "compare", x[0]->dtype), y->count,
             ARGUMENTS(integer(node->number), broadcast_walk(node), ocl_data(plan, x[0]),
                       ocl_data(plan, x[1]), ocl_data(plan, y)));
}

void ocl_select(Node *node) {
    Plan *plan = node->plan;
    Operand **x = node->inputs, *y = node->outputs[0];
    ocl_each(plan, KERNEL("movement", "choose", bits_of(y->dtype)), y->count,
             ARGUMENTS(broadcast_walk(node), ocl_data(plan, x[0]), ocl_data(plan, x[1]),
                       ocl_data(plan, x[2]), ocl_data(plan, y)));
}

void ocl_convert(Plan *plan, Operand *x, Operand *y) {
    const char kind = y->dtype == NNHAL_BOOL       ? 'b'
                      : y->dtype == NNHAL_BFLOAT16 ? 'B'
                      : is_real(y->dtype)          ? 'f'
                      : y->dtype >= NNHAL_UINT8    ? 'u'
                                                   : 'i';
    ocl_each(plan, KERNEL("conversion", "cast", is_half(x->dtype) ? NNHAL_FLOAT32 : x->dtype),
             y->count,
             ARGUMENTS(integer(x->dtype), integer(kind), integer(nnhal_dtype_size(y->dtype)),
                       ocl_data(plan, x), ocl_data(plan, y)));
}

void ocl_cast(Node *node) {
    Operand *x = node->inputs[0], *y = node->outputs[0];
    REQUIRE(node, ocl_int(node, "dtype") == y->dtype, "the output has not the type `dtype`");
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    if (x->dtype == y->dtype)
        y->storage = ocl_storage(node->plan, x);
    else
        ocl_convert(node->plan, x, y);
}

static bool stands_for_float32(const Operand *x) {
    return x->tensor->quantization ? x->dtype >= NNHAL_INT8 && x->dtype <= NNHAL_UINT64
                                   : x->dtype == NNHAL_FLOAT32;
}

void ocl_retype(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    const nnhal_quantization *from = x->tensor->quantization, *to = y->tensor->quantization;
    REQUIRE(node, stands_for_float32(x) && stands_for_float32(y), "an operand is not float32");
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    ONLY_IF(node, !from || !to, "there is no kernel from one quantized type to another");
    ONLY_IF(node, !to || nnhal_dtype_size(y->dtype) < 4,
            "the steps of quantized int32 are too fine for float32");
    const nnhal_quantization *steps = from ? from : to;
    if (!steps || !y->count) {
        y->storage = ocl_storage(plan, x);
        return;
    }
    Axes strides = {{0}};
    if (steps->axis >= 0)
        strides.at[steps->axis] = 1;
    ocl_each(plan, KERNEL("conversion", from ? "dequantize" : "quantize", (from ? x : y)->dtype),
             y->count,
             ARGUMENTS(WALK(plan, y->rank, y->shape, {strides.at}),
                       buffer(ocl_table(plan, steps->scales, steps->count * sizeof(float))),
                       buffer(ocl_table(plan, steps->zero_points, steps->count * sizeof(int32_t))),
                       ocl_data(plan, x), ocl_data(plan, y)));
}
