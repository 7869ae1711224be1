/* Convolution and pooling. */
#include "lowerings/lowerings.h"

/* Groups with fewer outputs would leave most of a tile empty. */
enum { NARROW = 8 };

/* As in `geometry.cl`. Each member has the axes from the innermost, and then the channels. */
typedef struct Geometry {
    int32_t input[4], output[4], window[4], strides[4], dilations[4], before[4];
    int32_t counted_before[4], counted_after[4];
} Geometry;

static void read_geometry(Node *node, const int64_t *window, Geometry *g) {
    const Operand *x = node->inputs[0], *y = node->outputs[0];
    const int rank = x->rank - 2;
    const Axes strides = ocl_ints(node, "strides", rank), gaps = ocl_ints(node, "dilations", rank);
    const Axes before = ocl_ints(node, "before", rank), after = ocl_ints(node, "after", rank);
    const bool counts = node->number == NNHAL_OP_AVERAGE_POOL;
    const Axes counted_before = counts ? ocl_ints(node, "counted_before", rank) : (Axes){{0}};
    const Axes counted_after = counts ? ocl_ints(node, "counted_after", rank) : (Axes){{0}};
    REQUIRE(node, y->rank == x->rank && y->shape[0] == x->shape[0], "the output has other samples");
    *g = (Geometry){{1, 1, 1, x->shape[rank + 1]},
                    {1, 1, 1, y->shape[rank + 1]},
                    {1, 1, 1},
                    {1, 1, 1},
                    .dilations = {1, 1, 1}};
    for (int axis = 0, at = rank - 1; axis < rank; axis++, at--) {
        const int64_t size = x->shape[axis + 1], stride = strides.at[axis], gap = gaps.at[axis];
        REQUIRE(node, lesser(lesser(stride, gap), window[axis]) >= 1,
                "a stride, dilation or window size is not positive");
        REQUIRE(node,
                counted_before.at[axis] >= 0 && counted_before.at[axis] <= before.at[axis] &&
                    counted_after.at[axis] >= 0 && counted_after.at[axis] <= after.at[axis],
                "padding is negative, or more is counted than there is");
        const int64_t padded =
            size + lesser(before.at[axis], INT32_MAX) + lesser(after.at[axis], INT32_MAX);
        ONLY_IF(node, padded <= MOST_ELEMENTS, "the padded input is too long");
        const int64_t reach = times(window[axis] - 1, gap) + 1;
        REQUIRE(node, reach <= padded && y->shape[axis + 1] == (padded - reach) / stride + 1,
                "the windows do not give the output's shape");
        g->input[at] = size;
        g->output[at] = y->shape[axis + 1];
        g->window[at] = window[axis];
        g->strides[at] = lesser(stride, padded);
        g->dilations[at] = lesser(gap, padded);
        g->before[at] = before.at[axis];
        g->counted_before[at] = counted_before.at[axis];
        g->counted_after[at] = counted_after.at[axis];
    }
}

#define REQUIRE_IMAGE(node, x)                                                                     \
    REQUIRE(node, (x)->rank >= 3 && (x)->rank <= 5, "the input has not one to three spatial axes")

void ocl_pool(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    REQUIRE_IMAGE(node, x);
    const Axes window = ocl_ints(node, "window", x->rank - 2);
    Geometry g = {0};
    read_geometry(node, window.at, &g);
    REQUIRE(node, g.input[3] == g.output[3], "the output has other channels");
    ocl_each(plan, KERNEL("windows", "pool", y->dtype), y->count,
             ARGUMENTS(buffer(ocl_table(plan, &g, sizeof g)),
                       integer(node->number == NNHAL_OP_MAX_POOL ? NNHAL_OP_MAXIMUM : NNHAL_OP_ADD),
                       ocl_data(plan, x), ocl_data(plan, y)));
}

/* For each weight of one output, its offset within the window and its channel. */
static Storage *taps_of(Plan *plan, const Geometry *g, int64_t terms, int64_t depth) {
    int32_t (*taps)[4] = calloc(terms + 1, sizeof *taps);
    if (!taps) {
        ocl_fail(plan, NNHAL_OUT_OF_MEMORY, "the host is out of memory");
        return NULL;
    }
    for (int32_t k = 0; k < terms; k++) {
        taps[k][3] = k % (int32_t)depth;
        for (int32_t axis = 0, rest = k / (int32_t)depth; axis < 3; rest /= g->window[axis++])
            taps[k][axis] = rest % g->window[axis] * g->dilations[axis];
    }
    Storage *table = ocl_table(plan, taps, terms * sizeof *taps);
    free(taps);
    return table;
}

/* Whether each output pixel is a product with the same input pixel alone. */
static bool is_pointwise(const Geometry *g) {
    for (int axis = 0; axis < 3; axis++)
        if (g->window[axis] > 1 || g->strides[axis] > 1 || g->input[axis] != g->output[axis])
            return false;
    return true;
}

void ocl_conv(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *weights = node->inputs[1], *y = node->outputs[0];
    Operand *bias = optional_input(node, 2);
    const int64_t groups = ocl_int(node, "groups");
    REQUIRE_IMAGE(node, x);
    REQUIRE(node, weights->rank == x->rank, "the weights have another rank than the input");
    const int64_t outputs = weights->shape[0], depth = weights->shape[x->rank - 1];
    Geometry g = {0};
    read_geometry(node, weights->shape + 1, &g);
    REQUIRE(node,
            groups > 0 && outputs % groups == 0 && g.input[3] == times(depth, groups) &&
                g.output[3] == outputs && (!bias || has_shape(bias, 1, &outputs)),
            "the channels do not fit the weights and the groups");
    if (!y->count)
        return;
    const int64_t width = outputs / groups, terms = weights->count / outputs;
    const Argument geometry = buffer(ocl_table(plan, &g, sizeof g));
    if (groups > 1 && width < NARROW) {
        const Epilogue epilogue = ocl_epilogue(plan, y->dtype, bias);
        y->producer =
            ocl_each(plan, KERNEL("windows", "narrow_convolution", y->dtype), y->count,
                     ARGUMENTS(geometry, integer(depth), integer(width), ocl_data(plan, x),
                               buffer(ocl_transposed(plan, weights, outputs, terms)),
                               ocl_data(plan, y), EPILOGUE(epilogue)));
        return;
    }
    Product p = {y->dtype, y->count / outputs, width, terms, outputs, .bias = bias};
    const int64_t steps[] = {depth, terms * width, width};
    Argument window[] = {geometry, buffer(NULL)};
    if (groups > 1 || !is_pointwise(&g)) {
        window[1] = buffer(taps_of(plan, &g, terms, depth));
        p.window = (Arguments){window, LENGTH(window)};
        p.batches = (Walk){1, &groups, .strides = {steps, steps + 1, steps + 2}};
    }
    Storage *matrix = ocl_product_weights(plan, &p, weights, width, terms);
    y->producer = ocl_launch_product(plan, &p, ocl_storage(plan, x), ARGUMENTS(buffer(matrix)),
                                     ocl_storage(plan, y));
}
