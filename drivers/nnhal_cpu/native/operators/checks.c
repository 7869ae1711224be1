#include "operators/checks.h"

#include <stdio.h>
#include <string.h>

#include "operators/custom.h"

nnhal_status read_list(Check *check, const char *name, nnhal_attribute_kind kind,
                       const nnhal_attribute **attribute) {
    const nnhal_operation *operation = check->operation;
    uint32_t i = 0;
    while (i < operation->attribute_count && strcmp(operation->attributes[i]->name, name) != 0)
        i++;
    REQUIRE(i < operation->attribute_count, "the attribute %s is missing", name);
    *attribute = operation->attributes[i];
    REQUIRE((*attribute)->kind == kind || (kind != NNHAL_ATTRIBUTE_STRING && !(*attribute)->count),
            "the attribute %s is of the wrong kind", name);
    check->read |= (uint64_t)1 << i;
    return NNHAL_OK;
}

nnhal_status read_ints(Check *check, const char *name, int count, int64_t *values) {
    const nnhal_attribute *attribute;
    TRY(read_list(check, name, NNHAL_ATTRIBUTE_INTS, &attribute));
    REQUIRE(attribute->count == (uint64_t)count, "%s has %" PRIu64 " entries, but needs %d", name,
            attribute->count, count);
    for (int i = 0; i < count; i++)
        values[i] = attribute->ints[i];
    return NNHAL_OK;
}

nnhal_status read_int(Check *check, const char *name, int64_t low, int64_t high, int64_t *value) {
    TRY(read_ints(check, name, 1, value));
    REQUIRE(low <= *value && *value <= high, "%s=%" PRId64 " is out of range", name, *value);
    return NNHAL_OK;
}

nnhal_status read_bool(Check *check, const char *name, bool *value) {
    int64_t number;
    TRY(read_int(check, name, 0, 1, &number));
    *value = number;
    return NNHAL_OK;
}

nnhal_status read_float(Check *check, const char *name, double *value) {
    const nnhal_attribute *attribute;
    TRY(read_list(check, name, NNHAL_ATTRIBUTE_FLOATS, &attribute));
    REQUIRE(attribute->count == 1, "%s must be one number", name);
    *value = attribute->floats[0];
    return NNHAL_OK;
}

nnhal_status read_axis(Check *check, int *axis) {
    int64_t number;
    TRY(read_int(check, "axis", 0, check->node->inputs[0]->rank - 1, &number));
    *axis = (int)number;
    return NNHAL_OK;
}

nnhal_status read_choice(Check *check, const char *name, const char *const *choices, int *choice) {
    const nnhal_attribute *attribute;
    TRY(read_list(check, name, NNHAL_ATTRIBUTE_STRING, &attribute));
    for (*choice = 0; choices[*choice]; ++*choice)
        if (strcmp(choices[*choice], attribute->string) == 0)
            return NNHAL_OK;
    return fail(check->error, NNHAL_UNSUPPORTED, "%s=%.40s is not known", name, attribute->string);
}

typedef struct ShapeText {
    char text[96];
} ShapeText;

static ShapeText shape_text(int rank, const int64_t *shape) {
    ShapeText result = {""};
    for (int axis = 0, used = 0; axis < rank && used < LENGTH(result.text); axis++)
        used += snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                         axis ? ", " : "", shape[axis]);
    return result;
}

nnhal_status require_dtype(Check *check, const Tensor *tensor, uint32_t dtypes, const char *role) {
    REQUIRE(DTYPE_BIT(real_dtype(tensor)) & dtypes, "%s cannot be %s", role,
            dtype_name(real_dtype(tensor)));
    return NNHAL_OK;
}

nnhal_status require_same_dtype(Check *check, uint32_t first) {
    Tensor *const *inputs = check->node->inputs;
    for (uint32_t i = first + 1; i < check->node->input_count; i++)
        REQUIRE(real_dtype(inputs[i]) == real_dtype(inputs[first]),
                "the element types %s and %s differ", dtype_name(real_dtype(inputs[first])),
                dtype_name(real_dtype(inputs[i])));
    return NNHAL_OK;
}

nnhal_status require_shape(Check *check, const Tensor *tensor, int rank, const int64_t *shape,
                           const char *role) {
    REQUIRE(tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0,
            "%s must have the shape [%s], but has [%s]", role, shape_text(rank, shape).text,
            shape_text(tensor->rank, tensor->shape).text);
    return NNHAL_OK;
}

nnhal_status require_broadcasts_to(Check *check, const Tensor *tensor, int rank,
                                   const int64_t *shape, const char *role) {
    bool fits = tensor->rank <= rank;
    for (int axis = 0; fits && axis < tensor->rank; axis++)
        fits = tensor->shape[axis] == 1 || tensor->shape[axis] == shape[rank - tensor->rank + axis];
    REQUIRE(fits, "%s [%s] does not broadcast to [%s]", role,
            shape_text(tensor->rank, tensor->shape).text, shape_text(rank, shape).text);
    return NNHAL_OK;
}

nnhal_status broadcast_with(Check *check, int *rank, int64_t *shape, int count,
                            const int64_t *sizes) {
    if (count > *rank) {
        memmove(shape + count - *rank, shape, *rank * sizeof *shape);
        for (int axis = 0; axis < count - *rank; axis++)
            shape[axis] = 1;
        *rank = count;
    }
    for (int axis = 0; axis < count; axis++) {
        int64_t *size = &shape[*rank - count + axis];
        REQUIRE(*size == 1 || sizes[axis] == 1 || *size == sizes[axis],
                "the sizes %" PRId64 " and %" PRId64 " do not broadcast", *size, sizes[axis]);
        *size = *size == 1 ? sizes[axis] : *size;
    }
    return NNHAL_OK;
}

nnhal_status require_output(Check *check, uint32_t index, nnhal_dtype dtype, int rank,
                            const int64_t *shape) {
    TRY(require_dtype(check, check->node->outputs[index], DTYPE_BIT(dtype), "the output"));
    return require_shape(check, check->node->outputs[index], rank, shape, "the output");
}

nnhal_status require_result(Check *check, int rank, const int64_t *shape) {
    return require_output(check, 0, real_dtype(check->node->inputs[0]), rank, shape);
}

static nnhal_status check_tensors(Check *check, Tensor *const *tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        SUPPORT_ONLY(tensors[i]->dtype, "an element type is not known");
        SUPPORT_ONLY(tensors[i]->rank <= MAX_RANK, "rank %d, at most %d is supported",
                     tensors[i]->rank, MAX_RANK);
    }
    return NNHAL_OK;
}

nnhal_status check_node(Graph *graph, Node *node, const nnhal_operation *operation,
                        nnhal_error *error) {
    Check *check = &(Check){node, operation, 0, error};
    TRY(check_tensors(check, node->inputs, node->input_count));
    TRY(check_tensors(check, node->outputs, node->output_count));
    if (node->number == NNHAL_OP_CUSTOM)
        return check_custom(graph, check);
    const Operator *op = node->op = find_operator(node);
    SUPPORT_ONLY(op, "operator not implemented for these tensors");
    REQUIRE(op->least_inputs <= node->input_count && node->input_count <= op->most_inputs &&
                node->output_count == op->outputs,
            "the operator cannot have %u inputs and %u outputs", node->input_count,
            node->output_count);
    SUPPORT_ONLY(operation->attribute_count < 64, "too many attributes");
    TRY(require_dtype(check, node->inputs[0], op->dtypes, "the first input"));
    if (!(node->state = region_take(&graph->region, 1, op->state_size)))
        return out_of_memory(error, "the graph");
    TRY(op->check(check));
    const nnhal_dtype dtype = real_dtype(node->inputs[0]);
    SUPPORT_ONLY(!(DTYPE_BIT(dtype) & op->refused), "no kernel for %s", dtype_name(dtype));
    for (uint32_t i = 0; i < operation->attribute_count; i++)
        SUPPORT_ONLY(check->read >> i & 1, "the attribute %.40s is not known",
                     operation->attributes[i]->name);
    return NNHAL_OK;
}
