/* Operators that rearrange elements. */
#include <math.h>
#include <nnhal/half.h>

#include "lowerings/lowerings.h"

Step *ocl_copy_along(Plan *plan, nnhal_dtype dtype, Walk walk, Storage *source, Storage *target) {
    return ocl_each(plan, KERNEL("movement", "copy", bits_of(dtype)),
                    product(walk.shape, walk.rank),
                    ARGUMENTS(ocl_walk(plan, walk), buffer(source), buffer(target)));
}

Step *ocl_copy_whole(Plan *plan, Operand *source, Storage *target) {
    const Walk walk = {1, &source->count, .strides = {SIZES(1), SIZES(1)}};
    return ocl_copy_along(plan, source->dtype, walk, ocl_storage(plan, source), target);
}

/* Fills the output from the input, which has these strides along it. */
static void gather_strided(Node *node, Axes strides, int64_t start) {
    Operand *y = node->outputs[0];
    const Axes own = ocl_dense(y->rank, y->shape);
    ocl_copy_along(node->plan, y->dtype, (Walk){y->rank, y->shape, {strides.at, own.at}, {start}},
                   ocl_storage(node->plan, node->inputs[0]), ocl_storage(node->plan, y));
}

/* Puts all of `x` into the output, from `start` on. */
static void place_within(Node *node, Operand *x, int64_t start) {
    Operand *y = node->outputs[0];
    const Axes from = ocl_dense(x->rank, x->shape), to = ocl_dense(y->rank, y->shape);
    ocl_copy_along(node->plan, y->dtype, (Walk){x->rank, x->shape, {from.at, to.at}, {0, start}},
                   ocl_storage(node->plan, x), ocl_storage(node->plan, y));
}

Storage *ocl_transposed(Plan *plan, Operand *x, int64_t rows, int64_t columns) {
    if (rows <= 1 || columns <= 1)
        return ocl_storage(plan, x);
    if (x->tensor->constant_id)
        return ocl_constant(plan, x->tensor, x->dtype, rows, columns);
    const int64_t size = rows * columns;
    const Walk walk = {3, SIZES(x->count / size, columns, rows),
                       .strides = {SIZES(size, 1, columns), SIZES(size, rows, 1)}};
    Storage *result = ocl_scratch(plan, x->count, x->dtype);
    ocl_copy_along(plan, x->dtype, walk, ocl_storage(plan, x), result);
    return result;
}

void ocl_take_slices(Plan *plan, nnhal_dtype dtype, Storage *x, int64_t outer, int64_t pitch,
                     Storage *offsets, int64_t count, int64_t inner, Storage *y) {
    ocl_each(
        plan, KERNEL("movement", "take", bits_of(dtype)), outer * count * inner,
        ARGUMENTS(WALK(plan, 3, SIZES(outer, count, inner), {SIZES(pitch, 0, 1), SIZES(0, 1, 0)}),
                  buffer(offsets), buffer(x), buffer(y)));
}

static void require_stated_shape(Node *node) {
    const Operand *y = node->outputs[0];
    const Axes shape = ocl_ints(node, "shape", y->rank);
    REQUIRE_SHAPE(node, y, y->rank, shape.at);
}

void ocl_reshape(Node *node) {
    Operand *x = node->inputs[0], *y = node->outputs[0];
    require_stated_shape(node);
    REQUIRE(node, x->count == y->count, "the output has another number of elements");
    y->storage = ocl_storage(node->plan, x);
    y->producer = x->readers == 1 ? x->producer : NULL;
}

void ocl_transpose(Node *node) {
    const Operand *x = node->inputs[0];
    const Axes perm = ocl_ints(node, "perm", x->rank), own = ocl_dense(x->rank, x->shape);
    Axes shape, strides = {{0}};
    for (int axis = 0, seen = 0; axis < x->rank; seen |= 1 << perm.at[axis++]) {
        const int64_t from = perm.at[axis];
        REQUIRE(node, from >= 0 && from < x->rank && !(seen >> from & 1), "perm is no permutation");
        shape.at[axis] = x->shape[from];
        strides.at[axis] = own.at[from];
    }
    REQUIRE_SHAPE(node, node->outputs[0], x->rank, shape.at);
    gather_strided(node, strides, 0);
}

void ocl_repeat(Node *node) {
    const Operand *y = node->outputs[0];
    require_stated_shape(node);
    gather_strided(node, ocl_broadcast(node->plan, node->inputs[0], y->rank, y->shape), 0);
}

void ocl_slice(Node *node) {
    const Operand *x = node->inputs[0], *y = node->outputs[0];
    const Axes starts = ocl_ints(node, "starts", x->rank), steps = ocl_ints(node, "steps", x->rank);
    require_stated_shape(node);
    REQUIRE(node, x->rank == y->rank, "the output has another rank");
    Axes strides = ocl_dense(x->rank, x->shape);
    int64_t start = 0;
    for (int axis = 0; axis < x->rank && y->count; axis++) {
        const int64_t size = x->shape[axis], first = starts.at[axis];
        const int64_t step = clamped(steps.at[axis], -size, size);
        const int64_t last = clamped(first, 0, size) + (y->shape[axis] - 1) * step;
        REQUIRE(node, step && first >= 0 && first < size && last >= 0 && last < size,
                "the slice leaves the tensor");
        start += first * strides.at[axis];
        strides.at[axis] *= step;
    }
    gather_strided(node, strides, start);
}

void ocl_concat(Node *node) {
    const Operand *y = node->outputs[0];
    const int axis = ocl_axis(node, y);
    Axes shape = ocl_shape_of(y);
    int64_t filled = 0;
    for (int i = 0; i < node->input_count; i++) {
        Operand *x = node->inputs[i];
        REQUIRE(node, x->rank == y->rank, "a part has another rank");
        shape.at[axis] = x->shape[axis];
        REQUIRE_SHAPE(node, x, y->rank, shape.at);
        place_within(node, x, filled * product(y->shape + axis + 1, y->rank - axis - 1));
        filled += x->shape[axis];
    }
    REQUIRE(node, filled == y->shape[axis], "the parts do not fill the output");
}

enum { CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP };

/* The index within `size` elements that position `at` repeats. */
static int64_t pad_source(int mode, int64_t at, int64_t size) {
    if (mode == EDGE || size == 1)
        return clamped(at, 0, size - 1);
    const int64_t period = mode == WRAP ? size : mode == REFLECT ? 2 * size - 2 : 2 * size;
    const int64_t phase = (at % period + period) % period;
    return phase < size ? phase : period - phase - (mode == SYMMETRIC);
}

static void pad_by_repeating(Node *node, int mode, const int64_t *before) {
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    Storage *storage = ocl_storage(plan, x);
    for (int axis = 0; axis < x->rank; axis++) {
        const int64_t size = x->shape[axis], count = y->shape[axis];
        const int64_t outer = product(y->shape, axis);
        const int64_t inner = product(x->shape + axis + 1, x->rank - axis - 1);
        REQUIRE(node, x->count, "an empty axis can only be padded with a constant");
        if (count == size)
            continue;
        int32_t *offsets = malloc(count * sizeof *offsets);
        FAIL_UNLESS(node, offsets, NNHAL_OUT_OF_MEMORY, "the host is out of memory");
        for (int64_t i = 0; i < count; i++)
            offsets[i] = pad_source(mode, i - before[axis], size) * inner;
        Storage *table = ocl_table(plan, offsets, count * sizeof *offsets);
        free(offsets);
        Storage *padded = ocl_scratch(plan, outer * count * inner, y->dtype);
        ocl_take_slices(plan, y->dtype, storage, outer, size * inner, table, count, inner, padded);
        storage = padded;
    }
    y->storage = storage;
}

static Storage *one_element(Plan *plan, nnhal_dtype dtype, double value) {
    Argument element = ocl_real(dtype, value);
    if (is_half(dtype))
        element.int64 = dtype == NNHAL_FLOAT16 ? nnhal_to_half(value) : nnhal_to_bfloat16(value);
    else if (!is_real(dtype) && !(value >= -0x1p63 && value < 0x1p64 && value == trunc(value)))
        ocl_fail(plan, NNHAL_INVALID_GRAPH, "the value does not fit the element type");
    else if (!is_real(dtype))
        element.int64 = value < 0 ? (int64_t)value : (int64_t)(uint64_t)value;
    return ocl_table(plan, &element.int64, nnhal_dtype_size(dtype));
}

void ocl_pad(Node *node) {
    static const char *const modes[] = {"constant", "edge", "reflect", "symmetric", "wrap", NULL};
    Plan *plan = node->plan;
    Operand *x = node->inputs[0], *y = node->outputs[0];
    const Axes before = ocl_ints(node, "before", x->rank), after = ocl_ints(node, "after", x->rank);
    const int mode = ocl_choice(node, "mode", modes);
    const double value = ocl_element(node, "value");
    REQUIRE(node, x->rank == y->rank, "the output has another rank");
    const Axes strides = ocl_dense(y->rank, y->shape);
    int64_t start = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        const int64_t added = y->shape[axis] - x->shape[axis];
        REQUIRE(node,
                before.at[axis] >= 0 && before.at[axis] <= added &&
                    after.at[axis] == added - before.at[axis],
                "the padding does not give the output's shape");
        start += before.at[axis] * strides.at[axis];
    }
    if (y->count && mode != CONSTANT) {
        pad_by_repeating(node, mode, before.at);
    } else if (y->count) {
        const Walk everywhere = {1, &y->count, .strides = {NULL, SIZES(1)}};
        ocl_copy_along(plan, y->dtype, everywhere, one_element(plan, y->dtype, value),
                       ocl_storage(plan, y));
        place_within(node, x, start);
    }
}
