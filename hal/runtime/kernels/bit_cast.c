#include <string.h>

#include "kernels/kernels.h"

static nnhal_status bit_cast(KernelCall *call) {
    const KernelInput *x = &call->inputs[0];
    const size_t size = nnhal_dtype_size(x->dtype);
    void *bytes = call->allocate(call, 0, x->count, size);
    if (!bytes)
        return NNHAL_OUT_OF_MEMORY;
    memcpy(bytes, x->data, x->count * size);
    return NNHAL_OK;
}

const Kernel bit_cast_kernel = {bit_cast, 1, 1, false};
