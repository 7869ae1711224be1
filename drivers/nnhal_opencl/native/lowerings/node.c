#include "lowerings/node.h"

#include <nnhal/half.h>

Axes ocl_shape_of(const Operand *x) {
    Axes shape = {{0}};
    for (int axis = 0; axis < x->rank; axis++)
        shape.at[axis] = x->shape[axis];
    return shape;
}

Axes ocl_dense(int rank, const int64_t *shape) {
    Axes strides = {{0}};
    dense_strides(rank, shape, strides.at);
    return strides;
}

Axes ocl_broadcast(Plan *plan, const Operand *x, int rank, const int64_t *shape) {
    const Axes own = ocl_dense(x->rank, x->shape);
    Axes strides = {{0}};
    for (int axis = 0, target = rank - x->rank; axis < x->rank; axis++, target++) {
        if (target < 0 || (x->shape[axis] != 1 && x->shape[axis] != shape[target]))
            ocl_fail(plan, NNHAL_INVALID_GRAPH, "an input does not broadcast to the result");
        else if (x->shape[axis] != 1)
            strides.at[target] = own.at[axis];
    }
    return strides;
}

bool ocl_is_broadcast(const Operand *result, Operand *const *inputs, int count, int kept) {
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank = greater(rank, inputs[i]->rank);
    for (int back = kept; back < rank; back++) {
        const int64_t size = nnhal_trailing_size(result->tensor, back);
        bool reached = size == 1;
        for (int i = 0; i < count; i++) {
            const int64_t own = nnhal_trailing_size(inputs[i]->tensor, back);
            if (own != 1 && own != size)
                return false;
            reached |= own == size;
        }
        if (!reached)
            return false;
    }
    return result->rank == rank;
}

Storage *ocl_storage(Plan *plan, Operand *x) {
    if (!x->storage || x->storage == &plan->spare_storage)
        x->storage = x->tensor->constant_id ? ocl_constant(plan, x->tensor, x->dtype, 1, x->count)
                                            : ocl_scratch(plan, x->count, x->dtype);
    return x->storage;
}

Argument ocl_data(Plan *plan, Operand *x) { return buffer(x ? ocl_storage(plan, x) : NULL); }

const nnhal_attribute *ocl_attribute(Node *node, const char *name, nnhal_attribute_kind kind) {
    static const nnhal_attribute empty = {.string = ""};
    const nnhal_attribute *found = nnhal_find_attribute(node->operation, name, kind);
    for (uint32_t i = 0; i < node->operation->attribute_count && i < 64; i++)
        node->attributes_read |= (uint64_t)(node->operation->attributes[i] == found) << i;
    if (!found)
        ocl_fail(node->plan, NNHAL_INVALID_GRAPH, "the attribute %s is missing", name);
    return found ? found : &empty;
}

Axes ocl_ints(Node *node, const char *name, int count) {
    Axes values = {{0}};
    ocl_attribute(node, name, NNHAL_ATTRIBUTE_INTS);
    if (!nnhal_read_ints(node->operation, name, count, values.at))
        ocl_fail(node->plan, NNHAL_INVALID_GRAPH, "%s must have %d entries", name, count);
    return values;
}

int64_t ocl_int(Node *node, const char *name) { return ocl_ints(node, name, 1).at[0]; }

double ocl_float(Node *node, const char *name) {
    double value = 0;
    ocl_attribute(node, name, NNHAL_ATTRIBUTE_FLOATS);
    if (!nnhal_read_float(node->operation, name, &value))
        ocl_fail(node->plan, NNHAL_INVALID_GRAPH, "%s must be one number", name);
    return value;
}

int ocl_axis(Node *node, const Operand *x) {
    const int64_t axis = ocl_int(node, "axis");
    if (axis >= 0 && axis < x->rank)
        return axis;
    ocl_fail(node->plan, NNHAL_INVALID_GRAPH, "axis=%lld is out of range", (long long)axis);
    return 0;
}

int ocl_choice(Node *node, const char *name, const char *const *choices) {
    const char *given = ocl_attribute(node, name, NNHAL_ATTRIBUTE_STRING)->string;
    for (int i = 0; choices[i]; i++)
        if (!strcmp(choices[i], given))
            return i;
    ocl_fail(node->plan, NNHAL_UNSUPPORTED, "there is no kernel for %s=%.60s", name, given);
    return 0;
}

nnhal_operator ocl_combination(Node *node) {
    static const char *const names[] = {"replace", "add", "mul", "max", "min", NULL};
    static const nnhal_operator numbers[] = {0, NNHAL_OP_ADD, NNHAL_OP_MUL, NNHAL_OP_MAXIMUM,
                                             NNHAL_OP_MINIMUM};
    return numbers[ocl_choice(node, "combine", names)];
}

double ocl_element(Node *node, const char *name) {
    const double value = ocl_float(node, name);
    const nnhal_dtype dtype = node->outputs[0]->tensor->dtype;
    return dtype == NNHAL_FLOAT16    ? nnhal_from_half(nnhal_to_half(value))
           : dtype == NNHAL_BFLOAT16 ? nnhal_from_bfloat16(nnhal_to_bfloat16(value))
                                     : value;
}
