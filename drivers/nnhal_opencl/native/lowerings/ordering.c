/* Running totals and sorting. */
#include "lowerings/lowerings.h"

/* The sizes before, of and after an axis, and the walk to the start of each line along it. */
typedef struct Lines {
    int64_t outer, length, inner;
    Argument walk;
} Lines;

static Lines lines_along(Plan *plan, const Operand *x, int axis) {
    const int64_t outer = product(x->shape, axis), length = x->shape[axis];
    const int64_t inner = product(x->shape + axis + 1, x->rank - axis - 1);
    return (Lines){outer, length, inner,
                   WALK(plan, 2, SIZES(outer, inner), {SIZES(length * inner, 1)})};
}

void ocl_cumulative(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    const int axis = ocl_axis(node, x);
    const nnhal_operator combination = ocl_combination(node);
    REQUIRE(node, combination, "combine=replace gives no running total");
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    const Lines lines = lines_along(plan, x, axis);
    ocl_each(plan, KERNEL("ordering", "accumulate", x->dtype),
             y->count ? lines.outer * lines.inner : 0,
             ARGUMENTS(integer(combination), lines.walk, integer(lines.length),
                       integer(lines.inner), ocl_data(plan, x), ocl_data(plan, y)));
}

void ocl_top_k(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *values = node->outputs[0], *indices = node->outputs[1];
    const int axis = ocl_axis(node, x);
    const int64_t k = ocl_int(node, "k"), largest = ocl_int(node, "largest") != 0;
    Axes shape = ocl_shape_of(x);
    REQUIRE(node, k <= shape.at[axis], "k is more than the axis holds");
    shape.at[axis] = k;
    REQUIRE_SHAPE(node, values, x->rank, shape.at);
    REQUIRE_SHAPE(node, indices, x->rank, shape.at);
    const Lines lines = lines_along(plan, x, axis);
    const int64_t length = lines.length, inner = lines.inner;
    Storage *order = ocl_scratch(plan, x->count, NNHAL_INT32);
    /* A bitonic network that sorts every run upward: a mirror, then halving distances. */
    for (int level = 0; level < greater(bit_length(length - 1), 1) && k; level++)
        for (int bit = level; bit >= 0; bit--)
            ocl_each(plan, KERNEL("ordering", "sort_round", x->dtype), x->count,
                     ARGUMENTS(lines.walk, integer(length), integer(inner), integer(largest),
                               integer(bit == level ? (2LL << level) - 1 : 1 << bit),
                               integer(level == 0), ocl_data(plan, x), buffer(order)));
    const Argument walk = WALK(plan, 3, SIZES(lines.outer, k, inner),
                               {SIZES(length * inner, 0, 1), SIZES(length * inner, 1, length)});
    ocl_each(plan, KERNEL("ordering", "take_sorted", x->dtype), values->count,
             ARGUMENTS(walk, integer(inner), ocl_data(plan, x), buffer(order),
                       ocl_data(plan, values), ocl_data(plan, indices)));
}
