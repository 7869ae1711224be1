/* What every C driver needs: reporting an error, reading a graph, and checking one.
 *
 * These are inline functions over driver.h, and no part of the ABI. A driver may do without them.
 */
#ifndef NNHAL_AIDS_H
#define NNHAL_AIDS_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* Fills `error` in the manner of printf, and returns `code`. `operation` is an index, or -1. */
__attribute__((format(printf, 4, 5))) static inline nnhal_status
nnhal_fail(nnhal_error *error, nnhal_status code, int32_t operation, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->code = code;
    error->operation = operation;
    return code;
}

/* In bytes, or 0 for a type that this header does not know. */
static inline uint64_t nnhal_dtype_size(nnhal_dtype dtype) {
    static const uint8_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8};
    return dtype >= 0 && dtype <= NNHAL_FLOAT64 ? sizes[dtype] : 0;
}

/* nnhal_check_graph makes sure that neither this nor the size in bytes overflows. */
static inline uint64_t nnhal_element_count(const nnhal_tensor *tensor) {
    uint64_t count = 1;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        count *= (uint64_t)tensor->shape[axis];
    return count;
}

static inline uint64_t nnhal_byte_size(const nnhal_tensor *tensor) {
    return nnhal_element_count(tensor) * nnhal_dtype_size(tensor->dtype);
}

static inline bool nnhal_has_shape(const nnhal_tensor *tensor, uint32_t rank,
                                   const int64_t *shape) {
    return tensor->rank == rank && (!rank || !memcmp(tensor->shape, shape, rank * sizeof *shape));
}

/* The size of the axis that is `back` places before the last one; 1 if there is none. */
static inline int64_t nnhal_trailing_size(const nnhal_tensor *tensor, uint32_t back) {
    return back < tensor->rank ? tensor->shape[tensor->rank - 1 - back] : 1;
}

/* Whether `result` has the shape that `x` and `y` broadcast to. */
static inline bool nnhal_is_broadcast(const nnhal_tensor *result, const nnhal_tensor *x,
                                      const nnhal_tensor *y) {
    for (uint32_t back = 0; back < result->rank; back++) {
        int64_t a = nnhal_trailing_size(x, back), b = nnhal_trailing_size(y, back);
        if ((a != b && a != 1 && b != 1) || nnhal_trailing_size(result, back) != (a == 1 ? b : a))
            return false;
    }
    return result->rank == (x->rank > y->rank ? x->rank : y->rank);
}

/* The attribute `name` if it is there and of this kind, else NULL. */
static inline const nnhal_attribute *nnhal_find_attribute(const nnhal_operation *operation,
                                                          const char *name,
                                                          nnhal_attribute_kind kind) {
    for (uint32_t i = 0; i < operation->attribute_count; i++)
        if (operation->attributes[i]->kind == kind && !strcmp(operation->attributes[i]->name, name))
            return operation->attributes[i];
    return NULL;
}

/* Copies the attribute `name`. False unless it holds exactly `count` integers. */
static inline bool nnhal_read_ints(const nnhal_operation *operation, const char *name,
                                   uint64_t count, int64_t *values) {
    const nnhal_attribute *found = nnhal_find_attribute(operation, name, NNHAL_ATTRIBUTE_INTS);
    if (!found || found->count != count)
        return false;
    for (uint64_t i = 0; i < count; i++)
        values[i] = found->ints[i];
    return true;
}

/* Copies the attribute `name`. False unless it holds exactly one float. */
static inline bool nnhal_read_float(const nnhal_operation *operation, const char *name,
                                    double *value) {
    const nnhal_attribute *found = nnhal_find_attribute(operation, name, NNHAL_ATTRIBUTE_FLOATS);
    if (!found || found->count != 1)
        return false;
    *value = found->floats[0];
    return true;
}

/* Names that end in an underscore are private to this header. */

static inline const char *nnhal_tensor_flaw_(const nnhal_tensor *tensor) {
    const nnhal_quantization *scales = tensor->quantization;
    uint64_t room = INT64_MAX / 16;
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0 || (uint64_t)tensor->shape[axis] > room)
            return "a tensor's size is negative or too large";
        room /= tensor->shape[axis] ? (uint64_t)tensor->shape[axis] : 1;
    }
    if (tensor->constant_id && nnhal_dtype_size(tensor->dtype) &&
        tensor->data_size != nnhal_byte_size(tensor))
        return "a constant's data does not fit its shape";
    if (scales && (scales->axis < -1 || scales->axis >= (int64_t)tensor->rank ||
                   scales->count != (scales->axis < 0 ? 1 : (uint64_t)tensor->shape[scales->axis])))
        return "a tensor's scales do not fit its shape";
    return NULL;
}

enum { NNHAL_UNSET_, NNHAL_GIVEN_, NNHAL_COMPUTED_, NNHAL_RETURNED_ };

/* Moves each listed tensor from one state to another. False if one is not in the first. */
static inline bool nnhal_advance_(const nnhal_graph *graph, uint8_t *states, const uint32_t *listed,
                                  uint32_t count, uint8_t from, uint8_t to) {
    for (uint32_t i = 0; i < count; i++) {
        if (listed[i] >= graph->tensor_count || states[listed[i]] != from)
            return false;
        states[listed[i]] = to;
    }
    return true;
}

static inline const char *nnhal_graph_flaw_(const nnhal_graph *graph, uint8_t *states) {
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const char *flaw = nnhal_tensor_flaw_(graph->tensors[i]);
        if (flaw)
            return flaw;
        states[i] = graph->tensors[i]->constant_id ? NNHAL_GIVEN_ : NNHAL_UNSET_;
    }
    if (!nnhal_advance_(graph, states, graph->inputs, graph->input_count, NNHAL_UNSET_,
                        NNHAL_GIVEN_))
        return "the graph's inputs are not distinct variables";
    for (uint32_t i = 0; i < graph->operation_count; i++) {
        const nnhal_operation *operation = graph->operations[i];
        for (uint32_t k = 0; k < operation->input_count; k++)
            if (operation->inputs[k] >= graph->tensor_count || !states[operation->inputs[k]])
                return "a tensor is read before it is computed";
        if (!nnhal_advance_(graph, states, operation->outputs, operation->output_count,
                            NNHAL_UNSET_, NNHAL_COMPUTED_))
            return "a tensor is defined twice";
    }
    if (!nnhal_advance_(graph, states, graph->outputs, graph->output_count, NNHAL_COMPUTED_,
                        NNHAL_RETURNED_))
        return "the graph's outputs are not distinct results of operations";
    return NULL;
}

/* Checks the indices, the order and the sizes of tensors. Whether an operation's operands and
 * attributes fit each other is left to the driver. */
static inline nnhal_status nnhal_check_graph(const nnhal_graph *graph, nnhal_error *error) {
    uint8_t *states = (uint8_t *)malloc((size_t)graph->tensor_count + 1);
    if (!states)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory to check the graph");
    const char *flaw = nnhal_graph_flaw_(graph, states);
    free(states);
    return flaw ? nnhal_fail(error, NNHAL_INVALID_GRAPH, -1, "%s", flaw) : (nnhal_status)NNHAL_OK;
}

/* Checks that a buffer of an execution is `size` bytes of host memory. */
static inline nnhal_status nnhal_check_buffer(const nnhal_buffer *buffer, uint64_t size,
                                              nnhal_error *error) {
    if (buffer->memory == NNHAL_MEMORY_HOST && buffer->size == size)
        return NNHAL_OK;
    return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                      "a tensor's shape needs %llu bytes of host memory, and its buffer has %llu",
                      (unsigned long long)size, (unsigned long long)buffer->size);
}

#endif
