/* One row times weights that are stored as floats of any size, straight from the model's own. */
#include "kernels/declarations.h"
#include "kernels/streams.h"
#include "simd/stored.h"

INLINE void multiply(float *out, const Matrix *b, int64_t apart, const float *x, nnhal_dtype type) {
    const int64_t depth = b->depth, size = stored_size(type), stride = apart * depth;
    for (int64_t column = 0; column < b->columns; column++) {
        Vec totals[STREAMS] = {{0}};
        for (int64_t k = 0; k < depth; k += DEPTH_BLOCK * LANES) {
            const void *weights = stored_at(b->data, column * depth + k, type);
            Vec sums[STREAMS] = {{0}};
            EACH_VECTOR(lesser(DEPTH_BLOCK * LANES, depth - k), {
                fetch_ahead((uintptr_t)stored_at(weights, i, type), stride * size, LANES * size);
                const Vec input = v_load_part(x + k + i, n);
                UNROLL for (int s = 0; s < STREAMS; s++) sums[s] =
                    v_fma(v_load_stored(type, weights, s * stride + i, n), input, sums[s]);
            });
            UNROLL for (int s = 0; s < STREAMS; s++) totals[s] += sums[s];
        }
        v_scatter_totals(out + column, b->columns, totals);
    }
}

void KERNEL(gemv)(float *out, const Matrix *b, int64_t apart, const float *x) {
    WITH_STORED_TYPE(b->dtype, multiply(out, b, apart, x, type));
}
