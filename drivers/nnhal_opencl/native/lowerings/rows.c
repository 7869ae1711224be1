/* Reductions, softmax and normalisation: the kernels in which work-items share a row. */
#include "lowerings/lowerings.h"

/* How many elements a lane should have to itself before more lanes pay off, and how many
 * work-items keep a GPU busy. */
enum { PER_LANE = 8, ENOUGH_ITEMS = 1 << 14 };

/* The walk over the axes whose bits are set, and how many positions it has. */
static Argument walk_over(Plan *plan, Walk walk, uint32_t axes, int64_t *count) {
    Axes shape;
    for (int axis = 0; axis < walk.rank; axis++)
        shape.at[axis] = axes >> axis & 1 ? walk.shape[axis] : 1;
    walk.shape = shape.at;
    *count = product(shape.at, walk.rank);
    return ocl_walk(plan, walk);
}

void ocl_over_rows(Plan *plan, const char *kernel, nnhal_dtype dtype, Walk walk, uint32_t along,
                   Arguments arguments) {
    const Axes strides = ocl_dense(walk.rank, walk.shape);
    walk.strides[0] = strides.at;
    int64_t count, length;
    const Argument rows = walk_over(plan, walk, ~along, &count);
    const Argument elements = walk_over(plan, walk, along, &length);
    const bool adjacent = along && strides.at[bit_length(along) - 1] == 1;
    /* Where rows lie side by side, one lane each reads memory best, if there are enough of them. */
    const bool spread = adjacent || count < ENOUGH_ITEMS;
    const int64_t most = !spread ? 1 : plan->limits->is_cpu && length <= 4096 ? 4 : 64;
    const Launch launch = KERNEL(
        "rows", kernel, dtype,
        .grid = {GRID_LANES, count, .lanes = lesser(power_of_two(length / PER_LANE), most)},
        .problem = ocl_text(plan, "2^%d 2^%d %d", bit_length(count), bit_length(length), adjacent),
        .work = count * length);
    const Arguments layout =
        ARGUMENTS(integer(count), lane_count(), rows, elements, integer(length));
    ocl_add_step(plan, launch, (Arguments[]){layout, arguments}, 2);
}

static Walk whole(const Operand *x) { return (Walk){.rank = x->rank, .shape = x->shape}; }

static void require_reduced(Node *node, uint32_t along) {
    const Operand *x = node->inputs[0];
    const bool keeps = ocl_int(node, "keep_dims");
    Axes shape;
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (keeps || !(along >> axis & 1))
            shape.at[rank++] = along >> axis & 1 ? 1 : x->shape[axis];
    REQUIRE_SHAPE(node, node->outputs[0], rank, shape.at);
}

void ocl_reduce(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0];
    const nnhal_attribute *axes = ocl_attribute(node, "axes", NNHAL_ATTRIBUTE_INTS);
    uint32_t along = 0;
    for (uint64_t i = 0; i < axes->count; along |= 1 << axes->ints[i++])
        REQUIRE(node,
                axes->ints[i] >= 0 && axes->ints[i] < x->rank && !(along >> axes->ints[i] & 1),
                "an axis is out of range, or repeated");
    require_reduced(node, along);
    const nnhal_operator combination = node->number == NNHAL_OP_REDUCE_PROD  ? NNHAL_OP_MUL
                                       : node->number == NNHAL_OP_REDUCE_MAX ? NNHAL_OP_MAXIMUM
                                       : node->number == NNHAL_OP_REDUCE_MIN ? NNHAL_OP_MINIMUM
                                                                             : NNHAL_OP_ADD;
    ocl_over_rows(plan, "reduce", x->dtype, whole(x), along,
                  ARGUMENTS(integer(combination), integer(node->number == NNHAL_OP_REDUCE_MEAN),
                            ocl_data(plan, x), ocl_data(plan, node->outputs[0])));
}

void ocl_arg_extreme(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0];
    const int axis = ocl_axis(node, x);
    require_reduced(node, 1 << axis);
    REQUIRE(node, x->rank && x->shape[axis], "the axis is empty");
    ocl_over_rows(plan, "arg_extreme", x->dtype, whole(x), 1 << axis,
                  ARGUMENTS(integer(node->number == NNHAL_OP_ARG_MAX), ocl_data(plan, x),
                            ocl_data(plan, node->outputs[0])));
}

void ocl_softmax(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    const int axis = ocl_axis(node, x), flags = node->number == NNHAL_OP_SOFTMAX ? 0 : LOGARITHM;
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    ocl_over_rows(plan, "softmax", x->dtype, whole(x), 1 << axis,
                  ARGUMENTS(integer(flags), ocl_real(x->dtype, 1), ocl_data(plan, x), buffer(NULL),
                            ocl_data(plan, y)));
}

void ocl_standardize(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *bias = optional_input(node, 2), *y = node->outputs[0];
    const bool grouped = node->number == NNHAL_OP_GROUP_NORM;
    const int64_t groups = grouped ? ocl_int(node, "groups") : 1;
    const int64_t channels = nnhal_trailing_size(x->tensor, 0);
    const double epsilon = ocl_float(node, "epsilon");
    REQUIRE(node, x->rank > grouped && epsilon >= 0 && groups > 0 && channels % groups == 0,
            "the rank, epsilon or groups is out of range");
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    for (int i = 1; i < node->input_count; i++)
        REQUIRE_SHAPE(node, node->inputs[i], 1, &channels);
    if (!y->count)
        return;
    const int64_t samples = grouped ? x->shape[0] : x->count / channels;
    const int64_t shape[] = {samples, x->count / channels / samples, groups, channels / groups};
    ocl_over_rows(plan, "standardize", x->dtype,
                  (Walk){4, shape, .strides = {NULL, SIZES(0, 0, shape[3], 1)}}, 1 << 1 | 1 << 3,
                  ARGUMENTS(integer(bias != NULL), ocl_real(x->dtype, epsilon), ocl_data(plan, x),
                            ocl_data(plan, node->inputs[1]), ocl_data(plan, bias),
                            ocl_data(plan, y)));
}
