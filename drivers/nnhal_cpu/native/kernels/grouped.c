/* Convolution in which an output reads few channels, too few for the tiles of a matrix product. */
#include "kernels/sliding.h"

/* Unless it `permutes`, a vector of outputs lies within one group, whose inputs are broadcast. */
INLINE void slide(const SlidingRow *d, const Groups *g, Vec *sums, int64_t first, int64_t vector,
                  uint32_t inside, int window, int stride, bool permutes) {
    const int64_t depth = g->depth, pitch = d->pitch * FLOAT_BYTES;
    Ints leaders;
    UNROLL for (int i = 0; i < LANES; i++) leaders[i] = i;
    leaders &= -(int32_t)depth;
    for (int64_t row = 0; row < d->row_count; row++) {
        const float *packed = d->weights[row] + vector * g->vector_stride;
        const uintptr_t start = (uintptr_t)d->rows[row] + first * FLOAT_BYTES;
        for (int64_t k = 0; k < depth; k++, packed += LANES) {
            Vec weights[WIDEST_WINDOW];
            UNROLL for (int t = 0; t < window; t++) weights[t] = v_load(packed + t * depth * LANES);
            uintptr_t pixel = start + (permutes ? 0 : k * FLOAT_BYTES);
            UNROLL for (int column = 0; column < (RUN - 1) * stride + window; column++) {
                const float *x = (const float *)pixel;
                if (__builtin_expect(inside >> column & 1, 1))
                    add_column(
                        sums,
                        v_kept(permutes ? v_permute(v_load(x), leaders + (int32_t)k) : v_set(*x)),
                        weights, column, window, stride);
                pixel += pitch;
                OPAQUE(pixel);
            }
        }
    }
}

INLINE void slide_row(const SlidingRow *d, const Groups *g, int window, int stride, bool permutes) {
    const int64_t columns = permutes ? LANES : g->columns, depth = permutes ? LANES : g->depth;
    const int64_t vectors = ceil_div(columns, LANES);
    const uint32_t whole = (1u << ((RUN - 1) * stride + window)) - 1;
    for (int64_t x = d->begin, done = x; x < d->end; x += RUN) {
        const int64_t first = x * stride - d->before;
        const int count = (int)lesser(RUN, d->end - x);
        const uint32_t inside = columns_inside(d, first) & whole;
        for (int64_t group = g->begin, vector = group * vectors; group < g->end; group++) {
            for (int64_t column = 0; column < columns; column += LANES, vector++) {
                const int64_t channel = group * columns + column;
                const int64_t at = first * d->pitch + group * depth;
                const int n = (int)lesser(LANES, columns - column);
                Vec sums[RUN];
                init_sums(d, sums, channel, n);
                if (inside == whole)
                    slide(d, g, sums, at, vector, ~0u, window, stride, permutes);
                else
                    slide(d, g, sums, at, vector, inside, window, stride, permutes);
                if (n == LANES && count == RUN)
                    store_sums(d, sums, x, RUN, channel, LANES);
                else
                    store_sums(d, sums, x, count, channel, n);
            }
        }
        done =
            activate_outputs(d, done, x + count, g->begin * columns, (g->end - g->begin) * columns);
    }
}

#define SLIDING(name, window, stride, permutes)                                                    \
    static void name(const SlidingRow *d, const Groups *g) {                                       \
        slide_row(d, g, window, stride, permutes);                                                 \
    }
SLIDING(run_3_1, 3, 1, false)
SLIDING(run_3_2, 3, 2, false)
SLIDING(run_5_1, 5, 1, false)
SLIDING(run_5_2, 5, 2, false)
SLIDING(permute_3_1, 3, 1, true)
SLIDING(permute_3_2, 3, 2, true)

void KERNEL(grouped)(const SlidingRow *d, const Groups *g) {
    if (g->permutes)
        (d->stride == 1 ? permute_3_1 : permute_3_2)(d, g);
    else if (d->window == 3)
        (d->stride == 1 ? run_3_1 : run_3_2)(d, g);
    else
        (d->stride == 1 ? run_5_1 : run_5_2)(d, g);
}
