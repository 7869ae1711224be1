/* One row times weights that are stored as floats of any size, straight from the model's own. */
#include "kernels/declarations.h"
#include "simd/stored.h"
#include "simd/totals.h"

enum { ROWS = 4 };

INLINE void multiply(float *out, const Matrix *b, const float *x, nnhal_dtype type) {
    const int64_t depth = b->depth, size = stored_size(type);
    for (int64_t first = 0; first < b->columns;) {
        const bool full = first + ROWS <= b->columns;
        const int64_t stride = full ? depth : 0;
        const char *weights = (const char *)b->data + first * depth * size;
        const uintptr_t ahead = (uintptr_t)weights + ROWS * depth * size + WEIGHTS_AHEAD;
        Vec totals[ROWS] = {{0}};
        for (int64_t k = 0; k < depth; k += DEPTH_BLOCK * LANES) {
            Vec sums[ROWS] = {{0}};
            EACH_VECTOR(lesser(DEPTH_BLOCK * LANES, depth - k), {
                prefetch_span(ahead + ROWS * (k + i) * size, ROWS * LANES * size);
                const Vec input = v_load_part(x + k + i, n);
                UNROLL for (int r = 0; r < ROWS; r++) sums[r] =
                    v_fma(v_load_stored(type, weights, r * stride + k + i, n), input, sums[r]);
            });
            UNROLL for (int r = 0; r < ROWS; r++) totals[r] += sums[r];
        }
        v_store_some_totals(out + first, totals, full);
        first += full ? ROWS : 1;
    }
}

void KERNEL(gemv)(float *out, const Matrix *b, const float *x) {
    WITH_STORED_TYPE(b->dtype, multiply(out, b, x, type));
}
