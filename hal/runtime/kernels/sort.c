#include "kernels/kernels.h"

nnhal_status sort_indices(KernelCall *call, int64_t *indices, int64_t *spare, int64_t count,
                          bool (*before)(const KernelCall *call, int64_t a, int64_t b)) {
    for (int64_t width = 1; width < count; width *= 2) {
        for (int64_t start = 0; start < count; start += 2 * width) {
            const int64_t middle = start + width < count ? start + width : count;
            const int64_t end = middle + width < count ? middle + width : count;
            for (int64_t left = start, right = middle, i = start; i < end; i++) {
                const nnhal_status status = i % POLL_INTERVAL ? NNHAL_OK : call->poll(call);
                if (status != NNHAL_OK)
                    return status;
                const bool from_right =
                    left == middle || (right < end && before(call, indices[right], indices[left]));
                spare[i] = indices[from_right ? right++ : left++];
            }
        }
        memcpy(indices, spare, count * sizeof *indices);
    }
    return NNHAL_OK;
}
