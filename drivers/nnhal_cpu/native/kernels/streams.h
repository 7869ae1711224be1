/* For kernels that go through STREAMS parts of their weights side by side. */
#pragma once

#include "kernels/kernels.h"
#include "simd/totals.h"

/* For each step of `bytes` along streams that lie `apart`. */
INLINE void fetch_ahead(uintptr_t at, int64_t apart, int64_t bytes) {
    if ((int64_t)(at % CACHE_LINE) < bytes)
        UNROLL for (int s = 0; s < STREAMS; s++)
            __builtin_prefetch((const void *)(at + s * apart + STREAM_AHEAD));
}
