#include "kernels/kernels.h"

static nnhal_status iota(KernelCall *call) {
    int64_t *numbers = call->allocate(call, 0, call->attribute, sizeof *numbers);
    if (!numbers)
        return NNHAL_OUT_OF_MEMORY;
    for (int64_t i = 0; i < call->attribute; i++)
        numbers[i] = i;
    return NNHAL_OK;
}

const Kernel iota_kernel = {iota, 0, 1, false};
