/* Concat and Pad, which copy their inputs into parts of their output. */
#include "operators/concat_pad.h"

#include <math.h>
#include <string.h>

#include "loops/loops.h"
#include "operators/families.h"
#include "operators/iterator.h"

static nnhal_status check_concat(Check *check) {
    const Node *node = check->node;
    const int rank = node->inputs[0]->rank;
    Concat *concat = node->state;
    int *axis = &concat->axis;
    TRY(read_axis(check, axis));
    TRY(require_same_dtype(check, 0));
    int64_t shape[MAX_RANK], total = 0;
    memcpy(shape, node->inputs[0]->shape, rank * sizeof *shape);
    for (uint32_t i = 0; i < node->input_count; i++) {
        const Tensor *part = node->inputs[i];
        shape[*axis] = part->rank == rank ? part->shape[*axis] : 0;
        TRY(require_shape(check, part, rank, shape, "a part"));
        total = times(total + shape[*axis], 1);
    }
    shape[*axis] = total;
    TRY(require_result(check, rank, shape));
    concat->sizes = split_at_axis(node->outputs[0], *axis);
    return NNHAL_OK;
}

void copy_part(const Call *call, uint32_t index, char *place) {
    const Tensor *part = call->node->inputs[index], *y = call->node->outputs[0];
    const Concat *concat = call->node->state;
    const void *from = input(call, index);
    if (!part->count || (part->owner == y && from == place))
        return;
    if (concat->sizes.outer == 1 && !part->strides && tensor_bytes(part) <= SHORT_COPY) {
        memcpy(place, from, tensor_bytes(part));
        return;
    }
    int64_t strides[MAX_RANK];
    dense_strides(y->rank, y->shape, strides);
    copy_strided(call, dtype_size(y->dtype), y->rank, part->shape, place, strides, from,
                 part->strides);
}

static nnhal_status run_concat(const Call *call) {
    const Node *node = call->node;
    const Concat *concat = node->state;
    const int64_t size = dtype_size(node->outputs[0]->dtype);
    char *to = output(call, 0);
    for (uint32_t i = 0; i < node->input_count; i++) {
        copy_part(call, i, to);
        to += node->inputs[i]->shape[concat->axis] * concat->sizes.inner * size;
    }
    return NNHAL_OK;
}

static nnhal_status read_filler(Check *check, Padding *padding, nnhal_dtype dtype) {
    double stored;
    TRY(read_float(check, "value", &padding->value));
    cast_loops[NNHAL_FLOAT64][dtype](1, &padding->element, (const void *[]){&padding->value});
    cast_loops[dtype][NNHAL_FLOAT64](1, &stored, (const void *[]){&padding->element});
    REQUIRE(DTYPE_BIT(dtype) & FLOATS || stored == padding->value, "value=%g does not fit %s",
            padding->value, dtype_name(dtype));
    return NNHAL_OK;
}

static nnhal_status check_pad(Check *check) {
    static const char *const modes[] = {"constant", "edge", "reflect", "symmetric", "wrap", NULL};
    const Tensor *x = check->node->inputs[0];
    Padding *padding = check->node->state;
    int64_t after[MAX_RANK], shape[MAX_RANK];
    int mode;
    TRY(read_ints(check, "before", x->rank, padding->before));
    TRY(read_ints(check, "after", x->rank, after));
    TRY(read_choice(check, "mode", modes, &mode));
    TRY(read_filler(check, padding, real_dtype(x)));
    padding->mode = (PadMode)mode;
    for (int axis = 0; axis < x->rank; axis++) {
        REQUIRE(lesser(padding->before[axis], after[axis]) >= 0 &&
                    greater(padding->before[axis], after[axis]) <= MAX_ELEMENTS,
                "the padding of axis %d is out of range", axis);
        shape[axis] = padding->before[axis] + x->shape[axis] + after[axis];
        REQUIRE(mode == PAD_CONSTANT || x->shape[axis] || !shape[axis],
                "an empty axis cannot be padded in mode %s", modes[mode]);
    }
    return require_result(check, x->rank, shape);
}

/* The index in the input that `index`, which lies outside it, repeats. */
static int64_t repeated_index(PadMode mode, int64_t index, int64_t size) {
    if (mode == PAD_EDGE || size == 1)
        return clamped(index, 0, size - 1);
    const int64_t period = mode == PAD_WRAP ? size : mode == PAD_REFLECT ? 2 * size - 2 : 2 * size;
    const int64_t phase = (index % period + period) % period;
    return phase < size ? phase : period - phase - (mode == PAD_SYMMETRIC);
}

/* Fills the indices from `begin` to before `end` along `axis`, counted from the input's first.
 * `shape` is what is filled along the other axes, and `origin` is its corner at index 0. */
static void pad_side(const Call *call, int axis, int64_t *shape, const int64_t *strides,
                     char *origin, int64_t begin, int64_t end) {
    const Padding *padding = call->node->state;
    const Tensor *x = call->node->inputs[0];
    const int64_t size = dtype_size(x->dtype), pitch = strides[axis] * size,
                  length = x->shape[axis];
    int64_t from_strides[MAX_RANK] = {0};
    for (; begin < end; begin += shape[axis]) {
        const void *from = &padding->element;
        shape[axis] = end - begin;
        if (padding->mode != PAD_CONSTANT) {
            const int64_t first = repeated_index(padding->mode, begin, length);
            const int64_t step = repeated_index(padding->mode, begin + 1, length) - first;
            int64_t run = 1;
            while (run < shape[axis] &&
                   repeated_index(padding->mode, begin + run, length) == first + run * step)
                run++;
            shape[axis] = run;
            memcpy(from_strides, strides, x->rank * sizeof *strides);
            from_strides[axis] *= step;
            from = origin + first * pitch;
        }
        copy_strided(call, size, x->rank, shape, origin + begin * pitch, strides, from,
                     from_strides);
    }
}

static nnhal_status run_pad(const Call *call) {
    const Padding *padding = call->node->state;
    const Tensor *x = call->node->inputs[0], *y = call->node->outputs[0];
    const int64_t size = dtype_size(x->dtype);
    int64_t strides[MAX_RANK], shape[MAX_RANK];
    dense_strides(y->rank, y->shape, strides);
    char *origin = output(call, 0);
    for (int axis = 0; axis < x->rank; axis++) {
        origin += padding->before[axis] * strides[axis] * size;
        shape[axis] = x->shape[axis];
    }
    copy_strided(call, size, x->rank, shape, origin, strides, input(call, 0), x->strides);
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        const int64_t before = padding->before[axis];
        pad_side(call, axis, shape, strides, origin, -before, 0);
        pad_side(call, axis, shape, strides, origin, x->shape[axis], y->shape[axis] - before);
        origin -= before * strides[axis] * size;
        shape[axis] = y->shape[axis];
    }
    return NNHAL_OK;
}

static Layout required_layout(const Node *node, uint32_t input) {
    (void)node, (void)input;
    return LAYOUT_ANY;
}

const Operator concat_pad_operators[] = {
    {NNHAL_OP_CONCAT, 1, MANY, 1, ALL_DTYPES, .state_size = sizeof(Concat), .check = check_concat,
     .run = run_concat, .required_layout = required_layout},
    {NNHAL_OP_PAD, 1, 1, 1, ALL_DTYPES, .state_size = sizeof(Padding), .check = check_pad,
     .run = run_pad, .required_layout = required_layout},
    {0}};
