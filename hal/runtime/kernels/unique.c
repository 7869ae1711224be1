#include "kernels/kernels.h"

enum { SLICES, FIRSTS, INVERSE, COUNTS, OUTPUT_COUNT };

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* NaN sorts last. Two of them are in no order, but clear `*equal`. */
static int compare_elements(const KernelInput *x, int64_t i, int64_t j, bool *equal) {
    if (x->dtype == NNHAL_UINT64)
        return ORDER(((const uint64_t *)x->data)[i], ((const uint64_t *)x->data)[j]);
    if (!is_float(x->dtype)) {
        const int64_t a = integer_at(x, i), b = integer_at(x, j);
        return ORDER(a, b);
    }
    const double a = real_at(x, i), b = real_at(x, j);
    if (a == a && b == b)
        return ORDER(a, b);
    *equal = false;
    return (a != a) - (b != b);
}

static int compare_slices(const KernelInput *x, int64_t a, int64_t b, bool *equal) {
    const int64_t width = x->count / x->shape[0];
    int order = 0;
    for (int64_t i = 0; i < width && !order; i++)
        order = compare_elements(x, a * width + i, b * width + i, equal);
    *equal &= !order;
    return order;
}

static bool sorts_before(const KernelCall *call, int64_t a, int64_t b) {
    bool equal = true;
    return compare_slices(&call->inputs[0], a, b, &equal) < 0;
}

/* Numbers the groups of `inverse` anew, by their first occurrence. */
static void renumber(int64_t *inverse, int64_t length, int64_t *numbers, int64_t groups) {
    for (int64_t group = 0; group < groups; group++)
        numbers[group] = -1;
    for (int64_t i = 0, next = 0; i < length; i++) {
        if (numbers[inverse[i]] < 0)
            numbers[inverse[i]] = next++;
        inverse[i] = numbers[inverse[i]];
    }
}

static nnhal_status unique(KernelCall *call) {
    const KernelInput *x = &call->inputs[0];
    if (!x->rank)
        return NNHAL_INVALID_GRAPH;
    const int64_t length = x->shape[0];
    int64_t *order = call->allocate(call, KERNEL_SCRATCH, length, sizeof *order);
    int64_t *inverse = call->allocate(call, INVERSE, length, sizeof *inverse);
    if (!order || !inverse)
        return NNHAL_OUT_OF_MEMORY;
    for (int64_t i = 0; i < length; i++)
        order[i] = i;
    const nnhal_status status = sort_indices(call, order, inverse, length, sorts_before);
    if (status != NNHAL_OK)
        return status;
    int64_t groups = 0;
    for (int64_t i = 0; i < length; i++) {
        bool equal = i > 0;
        if (equal)
            compare_slices(x, order[i - 1], order[i], &equal);
        groups += !equal;
        inverse[order[i]] = groups - 1;
    }
    if (!call->attribute)
        renumber(inverse, length, order, groups);

    const size_t bytes = length ? x->count / length * nnhal_dtype_size(x->dtype) : 0;
    char *slices = call->allocate(call, SLICES, groups, bytes);
    int64_t *firsts = call->allocate(call, FIRSTS, groups, sizeof *firsts);
    int64_t *counts = call->allocate(call, COUNTS, groups, sizeof *counts);
    if (!slices || !firsts || !counts)
        return NNHAL_OUT_OF_MEMORY;
    memset(counts, 0, groups * sizeof *counts);
    for (int64_t i = 0; i < length; i++)
        if (!counts[inverse[i]]++) {
            firsts[inverse[i]] = i;
            memcpy(slices + inverse[i] * bytes, (const char *)x->data + i * bytes, bytes);
        }
    call->rows = groups;
    return NNHAL_OK;
}

const Kernel unique_kernel = {unique, 1, OUTPUT_COUNT, false};
