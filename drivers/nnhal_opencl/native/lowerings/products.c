/* Matrix products, linear layers, and attention as two products around a softmax. */
#include "lowerings/lowerings.h"

/* Up to this depth, rounding costs a sum of tiles under 2e-5 of its terms, even if all are equal.
 */
enum { LONGEST_PLAIN_SUM = 8192 };

static bool in_halves(const Plan *plan, const Product *p) {
    return plan->limits->half_math && p->dtype == NNHAL_FLOAT32 && !p->stored_weights;
}

Storage *ocl_product_weights(Plan *plan, Product *p, Operand *b, int64_t rows, int64_t columns) {
    const nnhal_tensor *tensor = b->tensor;
    p->half_weights = tensor->constant_id && (tensor->dtype == NNHAL_FLOAT16 || in_halves(plan, p));
    return p->half_weights ? ocl_constant(plan, tensor, NNHAL_FLOAT16, rows, columns)
                           : ocl_transposed(plan, b, rows, columns);
}

Step *ocl_launch_product(Plan *plan, const Product *p, Storage *a, Arguments b, Storage *c) {
    /* Signed and unsigned integers wrap around alike. */
    const nnhal_dtype dtype = is_real(p->dtype) ? p->dtype : bits_of(p->dtype);
    const int64_t count = p->rows && p->columns ? product(p->batches.shape, p->batches.rank) : 0;
    const char *macros =
        ocl_text(plan, "%s%s%s%s%s", p->half_weights ? " -DHALF_WEIGHTS" : "",
                 p->stored_weights ? " -DSTORED_WEIGHTS" : "", p->window.count ? " -DWINDOWED" : "",
                 in_halves(plan, p) ? " -DHALF_MATH" : "",
                 is_real(dtype) && p->depth > LONGEST_PLAIN_SUM ? " -DCOMPENSATED" : "");
    const Launch launch =
        KERNEL("product", "product", dtype, .macros = macros,
               .grid = {GRID_TILES, count, .rows = p->rows, .columns = p->columns},
               .problem = ocl_text(plan, "%d %d %d %d", (int)count, (int)p->rows, (int)p->columns,
                                   (int)p->depth),
               .work = times(times(count, p->rows), times(p->columns, p->depth)) / 16);
    const Epilogue epilogue = ocl_epilogue(plan, dtype, p->bias);
    const Arguments lists[] = {ARGUMENTS(ocl_walk(plan, p->batches), integer(p->rows),
                                         integer(p->columns), integer(p->depth),
                                         integer(p->c_pitch ? p->c_pitch : p->columns),
                                         integer(p->window.count ? p->columns : 0)),
                               p->window.count ? p->window : ARGUMENTS(integer(p->depth)),
                               ARGUMENTS(buffer(a)), b, ARGUMENTS(buffer(c), EPILOGUE(epilogue))};
    return ocl_add_step(plan, launch, lists, LENGTH(lists));
}

/* The strides of the matrices of `x` along the batches of `c`. */
static Axes batch_strides(Plan *plan, const Operand *x, const Operand *c) {
    Axes shape = ocl_shape_of(c);
    memcpy(shape.at + c->rank - 2, x->shape + x->rank - 2, 2 * sizeof *shape.at);
    return ocl_broadcast(plan, x, c->rank, shape.at);
}

void ocl_mat_mul(Node *node) {
    Plan *plan = node->plan;
    Operand *a = node->inputs[0], *b = node->inputs[1], *c = node->outputs[0];
    Product p = {c->dtype, nnhal_trailing_size(a->tensor, 1), nnhal_trailing_size(b->tensor, 0),
                 .depth = nnhal_trailing_size(a->tensor, 0)};
    REQUIRE(node,
            lesser(a->rank, b->rank) >= 2 && ocl_is_broadcast(c, node->inputs, 2, 2) &&
                b->shape[b->rank - 2] == p.depth && c->shape[c->rank - 2] == p.rows &&
                c->shape[c->rank - 1] == p.columns,
            "the shapes are not those of a matrix product");
    const Axes strides[] = {batch_strides(plan, a, c), batch_strides(plan, b, c),
                            ocl_dense(c->rank, c->shape)};
    if (product(b->shape, b->rank - 2) == 1)
        p.rows *= product(c->shape, c->rank - 2);
    else
        p.batches =
            (Walk){c->rank - 2, c->shape, .strides = {strides[0].at, strides[1].at, strides[2].at}};
    Storage *matrix = ocl_product_weights(plan, &p, b, 1, b->count);
    c->producer = ocl_launch_product(plan, &p, ocl_storage(plan, a), ARGUMENTS(buffer(matrix)),
                                     ocl_storage(plan, c));
}

int64_t ocl_layer_rows(Node *node, int64_t outputs, int64_t depth, const Operand *bias) {
    const Operand *x = node->inputs[0];
    const int last = greater(x->rank - 1, 0);
    Axes shape = ocl_shape_of(x);
    shape.at[last] = outputs;
    if (!x->rank || x->shape[last] != depth || !has_shape(node->outputs[0], x->rank, shape.at) ||
        (bias && !has_shape(bias, 1, &outputs)))
        ocl_fail(node->plan, NNHAL_INVALID_GRAPH, "an operand's shape does not fit the weights");
    return product(x->shape, last);
}

void ocl_linear(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *weights = node->inputs[1], *y = node->outputs[0];
    REQUIRE(node, weights->rank == 2, "the weights are no matrix");
    Product p = {y->dtype, .columns = weights->shape[0], .depth = weights->shape[1],
                 .bias = optional_input(node, 2)};
    p.rows = ocl_layer_rows(node, p.columns, p.depth, p.bias);
    if (has_failed(plan))
        return;
    Storage *matrix = ocl_product_weights(plan, &p, weights, p.columns, p.depth);
    y->producer = ocl_launch_product(plan, &p, ocl_storage(plan, x), ARGUMENTS(buffer(matrix)),
                                     ocl_storage(plan, y));
}

void ocl_check_attention(Node *node) {
    const Operand *query = node->inputs[0], *key = node->inputs[1], *value = node->inputs[2];
    REQUIRE(node, query->rank == 4 && key->rank == 4 && value->rank == 4, "a rank is not 4");
    const int64_t *q = query->shape, groups = key->shape[1], keys = key->shape[2];
    REQUIRE_SHAPE(node, key, 4, SIZES(q[0], groups, keys, q[3]));
    REQUIRE_SHAPE(node, value, 4, SIZES(q[0], groups, keys, value->shape[3]));
    REQUIRE_SHAPE(node, node->outputs[0], 4, SIZES(q[0], q[1], q[2], value->shape[3]));
    REQUIRE(node, (groups ? q[1] % groups : q[1]) == 0, "the groups do not divide the heads");
}

/* The heads of a group share its keys, so their queries are the rows of one product. */
static void multiply_heads(Node *node, int64_t columns, int64_t depth, Storage *a, Storage *b,
                           Storage *c) {
    const int64_t *query = node->inputs[0]->shape, groups = node->inputs[1]->shape[1];
    const int64_t rows = query[1] / groups * query[2];
    const Walk batches = {
        1, SIZES(query[0] * groups),
        .strides = {SIZES(rows * depth), SIZES(depth * columns), SIZES(rows * columns)}};
    const Product p = {node->inputs[0]->dtype, rows, columns, depth, .batches = batches};
    ocl_launch_product(node->plan, &p, a, ARGUMENTS(buffer(b)), c);
}

void ocl_attention(Node *node) {
    Plan *plan = node->plan;
    Operand *query = node->inputs[0], *key = node->inputs[1], *value = node->inputs[2];
    Operand *mask = optional_input(node, 3), *y = node->outputs[0];
    const double scale = ocl_float(node, "scale");
    const int flags = (ocl_int(node, "causal") ? CAUSAL : 0) |
                      (ocl_int(node, "zero_masked_rows") ? ZERO_MASKED_ROWS : 0) |
                      (!mask                       ? 0
                       : mask->dtype == NNHAL_BOOL ? BOOLEAN_MASK
                                                   : ADDED_MASK);
    ocl_check_attention(node);
    REQUIRE(node, !mask || mask->rank == 4, "the mask's rank is not 4");
    const int64_t keys = key->shape[2], depth = key->shape[3];
    const int64_t shape[] = {y->shape[0], y->shape[1], y->shape[2], keys};
    const Axes masked = mask ? ocl_broadcast(plan, mask, 4, shape) : (Axes){{0}};
    const int64_t count = y->count ? product(shape, 4) : 0;
    Storage *scores = ocl_scratch(plan, count, y->dtype);
    Storage *weights = ocl_scratch(plan, count, y->dtype);
    if (!y->count || has_failed(plan))
        return;
    multiply_heads(node, keys, depth, ocl_storage(plan, query),
                   ocl_transposed(plan, key, keys, depth), scores);
    ocl_over_rows(plan, "softmax", y->dtype,
                  (Walk){4, shape, .strides = {NULL, masked.at, SIZES(0, 0, 1, -1)}}, 1 << 3,
                  ARGUMENTS(integer(flags), ocl_real(y->dtype, scale), buffer(scores),
                            ocl_data(plan, mask), buffer(weights)));
    multiply_heads(node, y->shape[3], keys, weights, ocl_storage(plan, value),
                   ocl_storage(plan, y));
}
