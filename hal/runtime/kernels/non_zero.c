#include "kernels/kernels.h"

static nnhal_status non_zero(KernelCall *call) {
    const KernelInput *x = &call->inputs[0];
    /* The input is read once, since a caller that has given up may be changing it. */
    uint8_t *kept = call->allocate(call, KERNEL_SCRATCH, x->count, 1);
    if (!kept)
        return NNHAL_OUT_OF_MEMORY;
    const uint8_t *bytes = nnhal_dtype_size(x->dtype) == 1 ? x->data : NULL;
    int64_t rows = 0;
    for (int64_t i = 0; i < x->count; i++) {
        const nnhal_status status = i % POLL_INTERVAL ? NNHAL_OK : call->poll(call);
        if (status != NNHAL_OK)
            return status;
        rows += kept[i] = bytes ? bytes[i] != 0 : real_at(x, i) != 0;
    }
    int64_t *coordinates = call->allocate(call, 0, rows * x->rank, sizeof *coordinates);
    if (!coordinates)
        return NNHAL_OUT_OF_MEMORY;
    call->rows = rows;
    if (!x->rank || !rows)
        return NNHAL_OK;
    const int last = (int)x->rank - 1;
    int64_t position[PROGRAM_MAX_RANK] = {0};
    for (int64_t start = 0; start < x->count; start += x->shape[last]) {
        for (int64_t column = 0; column < x->shape[last]; column++)
            if (kept[start + column]) {
                for (int axis = 0; axis < last; axis++)
                    *coordinates++ = position[axis];
                *coordinates++ = column;
            }
        for (int axis = last - 1; axis >= 0 && ++position[axis] == x->shape[axis]; axis--)
            position[axis] = 0;
    }
    return NNHAL_OK;
}

const Kernel non_zero_kernel = {non_zero, 1, 1, false};
