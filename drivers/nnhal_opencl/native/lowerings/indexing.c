/* Gathers and scatters. One kernel checks the indices and turns them into offsets. */
#include "lowerings/lowerings.h"

Storage *ocl_resolve(Node *node, Operand *indices, int depth, const int64_t *sizes,
                     const int64_t *strides) {
    Plan *plan = node->plan;
    int32_t axes[MAX_RANK][2];
    const char *listed = "";
    for (int i = 0; i < depth; i++) {
        axes[i][0] = sizes[i], axes[i][1] = strides[i];
        listed = ocl_text(plan, "%s%s%d", listed, i ? ", " : "", axes[i][0]);
    }
    const char *range = ocl_text(plan, " is out of range for %s %s",
                                 depth > 1 ? "axes of the sizes" : "an axis of size", listed);
    Storage *offsets = ocl_scratch(plan, indices->count / depth, NNHAL_INT32);
    ocl_each(plan, KERNEL("indexing", "resolve", indices->dtype), indices->count / depth,
             ARGUMENTS(integer(depth), buffer(ocl_table(plan, axes, depth * sizeof *axes)),
                       integer(ocl_int(node, "wrap_negative") != 0), ocl_data(plan, indices),
                       buffer(offsets), buffer(ocl_fault(plan, "index ", range)),
                       integer(plan->operation)));
    return offsets;
}

static Storage *resolve_axes(Node *node, int first, int depth) {
    const Operand *x = node->inputs[0];
    const Axes strides = ocl_dense(x->rank, x->shape);
    return ocl_resolve(node, node->inputs[1], depth, x->shape + first, strides.at + first);
}

/* Whether the axes of `whole` from `*at` on are these, which it then steps over. */
static bool continues_with(const Operand *whole, int *at, const int64_t *sizes, int count) {
    for (int i = 0; i < count; i++, ++*at)
        if (*at >= whole->rank || whole->shape[*at] != sizes[i])
            return false;
    return true;
}

void ocl_gather(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *indices = node->inputs[1], *y = node->outputs[0];
    const int axis = ocl_axis(node, x), after = x->rank - axis - 1;
    int at = 0;
    REQUIRE(node,
            after >= 0 && continues_with(y, &at, x->shape, axis) &&
                continues_with(y, &at, indices->shape, indices->rank) &&
                continues_with(y, &at, x->shape + axis + 1, after) && at == y->rank,
            "the output's shape does not fit the indices");
    const int64_t inner = product(x->shape + axis + 1, after);
    Storage *offsets = resolve_axes(node, axis, 1);
    ocl_take_slices(plan, y->dtype, ocl_storage(plan, x), product(x->shape, axis),
                    x->shape[axis] * inner, offsets, indices->count, inner, ocl_storage(plan, y));
}

/* Rows of indices, and the slices that they name. */
typedef struct Slices {
    Storage *offsets;
    int64_t count, size;
} Slices;

static void resolve_rows(Node *node, const Operand *named, Slices *slices) {
    const Operand *x = node->inputs[0], *indices = node->inputs[1];
    const int64_t depth = indices->rank ? indices->shape[indices->rank - 1] : 0;
    int at = 0;
    REQUIRE(node,
            depth >= 1 && depth <= x->rank &&
                continues_with(named, &at, indices->shape, indices->rank - 1) &&
                continues_with(named, &at, x->shape + depth, x->rank - depth) && at == named->rank,
            "an operand's shape does not fit the indices");
    *slices = (Slices){resolve_axes(node, 0, depth), indices->count / depth,
                       product(x->shape + depth, x->rank - depth)};
}

void ocl_gather_nd(Node *node) {
    Plan *plan = node->plan;
    Operand *y = node->outputs[0];
    Slices slices = {0};
    resolve_rows(node, y, &slices);
    ocl_take_slices(plan, y->dtype, ocl_storage(plan, node->inputs[0]), 1, 0, slices.offsets,
                    slices.count, slices.size, ocl_storage(plan, y));
}

/* `named` has an element for each index. */
static void check_by_element(Node *node, const Operand *named, int axis) {
    const Operand *x = node->inputs[0], *indices = node->inputs[1];
    REQUIRE_SHAPE(node, named, indices->rank, indices->shape);
    REQUIRE(node, indices->rank == x->rank, "the indices have another rank than the input");
    for (int i = 0; i < x->rank; i++)
        REQUIRE(node, i == axis || indices->shape[i] <= x->shape[i],
                "the indices are longer than the input on axis %d", i);
}

void ocl_gather_elements(Node *node) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    const int axis = ocl_axis(node, x);
    check_by_element(node, y, axis);
    if (has_failed(plan))
        return;
    Storage *offsets = resolve_axes(node, axis, 1);
    Axes from = ocl_dense(x->rank, x->shape), own = ocl_dense(y->rank, y->shape);
    from.at[axis] = 0;
    ocl_each(plan, KERNEL("movement", "take", bits_of(y->dtype)), y->count,
             ARGUMENTS(WALK(plan, y->rank, y->shape, {from.at, own.at}), buffer(offsets),
                       ocl_data(plan, x), ocl_data(plan, y)));
}

/* Each position of `lines` has `length` updates that may meet, `step` apart. */
static void scatter(Node *node, Storage *offsets, Walk lines, int64_t length, Argument step) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    const nnhal_operator combination = ocl_combination(node);
    REQUIRE_SHAPE(node, y, x->rank, x->shape);
    ocl_copy_whole(plan, x, ocl_storage(plan, y));
    ocl_each(plan, KERNEL("indexing", "scatter", combination ? y->dtype : bits_of(y->dtype)),
             length ? product(lines.shape, lines.rank) : 0,
             ARGUMENTS(integer(combination), ocl_walk(plan, lines), integer(length), step,
                       buffer(offsets), ocl_data(plan, node->inputs[2]), ocl_data(plan, y)));
}

void ocl_scatter_elements(Node *node) {
    const Operand *x = node->inputs[0], *updates = node->inputs[2];
    const int axis = ocl_axis(node, x);
    check_by_element(node, updates, axis);
    if (has_failed(node->plan))
        return;
    Axes others = ocl_shape_of(updates);
    others.at[axis] = 1;
    const Axes to = ocl_dense(x->rank, x->shape), own = ocl_dense(x->rank, updates->shape);
    scatter(node, resolve_axes(node, axis, 1),
            (Walk){x->rank, others.at, .strides = {to.at, own.at, own.at}}, updates->shape[axis],
            pair(own.at[axis], own.at[axis]));
}

void ocl_scatter_nd(Node *node) {
    Slices slices = {0};
    resolve_rows(node, node->inputs[2], &slices);
    scatter(node, slices.offsets, (Walk){1, &slices.size, .strides = {SIZES(1), NULL, SIZES(1)}},
            slices.count, pair(1, slices.size));
}
