/* What the convolutions share that slide a window along a row. */
#pragma once

#include "kernels/declarations.h"

/* Neighbouring outputs that are computed together, so that each input is loaded once. */
enum { RUN = 8, WIDEST_WINDOW = 7 };

INLINE void init_sums(const SlidingRow *d, Vec *sums, int64_t channel, int n) {
    const Vec bias = d->bias ? v_load_part(d->bias + channel, n) : v_zero();
    UNROLL for (int o = 0; o < RUN; o++) sums[o] = bias;
}

INLINE void store_sums(const SlidingRow *d, Vec *sums, int64_t x, int count, int64_t channel,
                       int n) {
    const int64_t offset = x * d->out_pitch + channel, pitch = d->out_pitch;
    if (d->residual)
        UNROLL for (int o = 0; o < RUN; o++) {
            if (o < count)
                sums[o] += v_load_part(d->residual + offset + o * pitch, n);
        }
    if (d->activation.function == FUNCTION_CLAMP) {
        const Vec low = v_set(d->activation.a), high = v_set(d->activation.b);
        UNROLL for (int o = 0; o < RUN; o++) sums[o] = v_clamp(sums[o], low, high);
    }
    float *out = d->out + offset;
    UNROLL for (int o = 0; o < RUN; o++, out += pitch) {
        if (o < count)
            v_store_part(out, sums[o], n);
    }
}

/* Applies a function that the sums did not take to some channels of the outputs from `done` to
 * `end`, once they are many or the last. Gives the first that it has left. */
INLINE int64_t activate_outputs(const SlidingRow *d, int64_t done, int64_t end, int64_t channel,
                                int64_t channels) {
    const Activation activation = d->activation;
    if (activation.function <= FUNCTION_CLAMP || (end < d->end && (end - done) * channels < 2048))
        return done;
    float *out = d->out + done * d->out_pitch + channel;
    KERNEL(activate)(&activation, out, out, end - done, channels, d->out_pitch);
    return end;
}

/* Adds the input in one column of a run to the outputs whose windows hold it. */
INLINE void add_column(Vec *sums, Vec value, const Vec *weights, int column, int window,
                       int stride) {
    UNROLL for (int t = column % stride; t < window; t += stride) {
        const int o = (column - t) / stride;
        if (t <= column && o < RUN)
            sums[o] = v_fma(value, weights[t], sums[o]);
    }
}

/* A bit for each input column from `first` on that is not padding. */
INLINE uint32_t columns_inside(const SlidingRow *d, int64_t first) {
    return ((1u << clamped(d->width - first, 0, 31)) - 1) & ~0u << clamped(-first, 0, 31);
}
