/* Positions in a cache: one int32 or int64 for all, or one for each batch. */
#pragma once

#include "operators/checks.h"

nnhal_status require_positions(Check *check, const Tensor *positions, int64_t batch,
                               const char *role);

static inline int64_t position_of(const Call *call, const Tensor *positions, int64_t batch) {
    const void *data = address(call, positions);
    const int64_t at = positions->rank ? batch : 0;
    return positions->dtype == NNHAL_INT32 ? ((const int32_t *)data)[at]
                                           : ((const int64_t *)data)[at];
}
