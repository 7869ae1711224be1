/* The operators whose output is their input under other strides. They run, as a copy, only where
 * their readers cannot take a view. */
#include <string.h>

#include "operators/checks.h"
#include "operators/families.h"
#include "operators/iterator.h"

static nnhal_status check_shape(Check *check) {
    int64_t shape[MAX_RANK];
    const int rank = check->node->outputs[0]->rank;
    TRY(read_ints(check, "shape", rank, shape));
    return require_result(check, rank, shape);
}

static nnhal_status check_reshape(Check *check) {
    const Tensor *x = check->node->inputs[0], *y = check->node->outputs[0];
    REQUIRE(x->count == y->count, "cannot reshape %" PRId64 " elements to %" PRId64, x->count,
            y->count);
    return check_shape(check);
}

/* Each axis of the result must lie within a run of the input's axes that is evenly spaced. */
static bool view_reshape(const Node *node, int64_t *strides, int64_t *start) {
    const Tensor *x = node->inputs[0], *y = node->outputs[0];
    int64_t from[MAX_RANK], left = 1, stride = 0;
    (void)start;
    broadcast_strides(x, x->rank, from);
    for (int axis = y->rank - 1, source = x->rank - 1; axis >= 0; axis--) {
        for (; left % y->shape[axis] != 0; source--) {
            if (x->shape[source] == 1)
                continue;
            if (left == 1)
                stride = from[source];
            else if (from[source] != stride * left)
                return false;
            left *= x->shape[source];
        }
        strides[axis] = stride;
        stride *= y->shape[axis];
        left /= y->shape[axis];
    }
    return true;
}

/* The state is the permutation. */
static nnhal_status check_transpose(Check *check) {
    const Tensor *x = check->node->inputs[0];
    int64_t *perm = check->node->state, shape[MAX_RANK];
    TRY(read_ints(check, "perm", x->rank, perm));
    for (int axis = 0, seen = 0; axis < x->rank; seen |= 1 << perm[axis++]) {
        REQUIRE(perm[axis] >= 0 && perm[axis] < x->rank && !(seen >> perm[axis] & 1),
                "perm is not a permutation");
        shape[axis] = x->shape[perm[axis]];
    }
    return require_result(check, x->rank, shape);
}

static bool view_transpose(const Node *node, int64_t *strides, int64_t *start) {
    const Tensor *x = node->inputs[0];
    const int64_t *perm = node->state;
    int64_t from[MAX_RANK];
    (void)start;
    broadcast_strides(x, x->rank, from);
    for (int axis = 0; axis < x->rank; axis++)
        strides[axis] = from[perm[axis]];
    return true;
}

static nnhal_status check_broadcast(Check *check) {
    const Tensor *y = check->node->outputs[0];
    TRY(check_shape(check));
    return require_broadcasts_to(check, check->node->inputs[0], y->rank, y->shape, "the input");
}

static bool view_broadcast(const Node *node, int64_t *strides, int64_t *start) {
    (void)start;
    broadcast_strides(node->inputs[0], node->outputs[0]->rank, strides);
    return true;
}

typedef struct Slice {
    int64_t starts[MAX_RANK], steps[MAX_RANK];
} Slice;

static nnhal_status check_slice(Check *check) {
    const Tensor *x = check->node->inputs[0], *y = check->node->outputs[0];
    Slice *slice = check->node->state;
    REQUIRE(x->rank == y->rank, "the output has rank %d, but the input %d", y->rank, x->rank);
    TRY(check_shape(check));
    TRY(read_ints(check, "starts", x->rank, slice->starts));
    TRY(read_ints(check, "steps", x->rank, slice->steps));
    for (int axis = 0; axis < x->rank; axis++) {
        const int64_t first = slice->starts[axis], size = x->shape[axis];
        int64_t span;
        REQUIRE(slice->steps[axis] != 0, "a step is 0");
        REQUIRE(!y->count ||
                    (first >= 0 && first < size &&
                     !__builtin_mul_overflow(slice->steps[axis], y->shape[axis] - 1, &span) &&
                     span >= -first && span < size - first),
                "the slice leaves the tensor on axis %d", axis);
    }
    return NNHAL_OK;
}

static bool view_slice(const Node *node, int64_t *strides, int64_t *start) {
    const Tensor *x = node->inputs[0];
    const Slice *slice = node->state;
    broadcast_strides(x, x->rank, strides);
    for (int axis = 0; axis < x->rank; axis++) {
        *start += slice->starts[axis] * strides[axis];
        strides[axis] *= node->outputs[0]->shape[axis] == 1 ? 0 : slice->steps[axis];
    }
    return true;
}

static nnhal_status run_copy(const Call *call) {
    const Node *node = call->node;
    const Tensor *x = node->inputs[0], *y = node->outputs[0];
    const int64_t size = dtype_size(x->dtype);
    int64_t strides[MAX_RANK], start = 0;
    if (node->number == NNHAL_OP_RESHAPE && !x->strides && x->count * size <= SHORT_COPY)
        memcpy(output(call, 0), input(call, 0), x->count * size);
    else if (node->op->view(node, strides, &start))
        copy_strided(call, size, y->rank, y->shape, output(call, 0), NULL,
                     (const char *)input(call, 0) + start * size, strides);
    else
        copy_strided(call, size, x->rank, x->shape, output(call, 0), NULL, input(call, 0),
                     x->strides);
    return NNHAL_OK;
}

static Layout required_layout(const Node *node, uint32_t input) {
    (void)node, (void)input;
    return LAYOUT_ANY;
}

#define VIEW(operator, name, state)                                                                \
    {operator,                                                                                     \
     1,                                                                                            \
     1,                                                                                            \
     1,                                                                                            \
     ALL_DTYPES,                                                                                   \
     .state_size = state,                                                                          \
     .check = check_##name,                                                                        \
     .run = run_copy,                                                                              \
     .required_layout = required_layout,                                                           \
     .view = view_##name}

const Operator view_operators[] = {VIEW(NNHAL_OP_RESHAPE, reshape, 0),
                                   VIEW(NNHAL_OP_TRANSPOSE, transpose, sizeof(int64_t[MAX_RANK])),
                                   VIEW(NNHAL_OP_BROADCAST, broadcast, 0),
                                   VIEW(NNHAL_OP_SLICE, slice, sizeof(Slice)),
                                   {0}};
