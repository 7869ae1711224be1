#include <math.h>

#include "kernels/declarations.h"
#include "simd/long_sum.h"

/* Runs the statement with `tap` at each tap of the window, for the channels from `channel` on. */
#define EACH_TAP(...)                                                                              \
    for (int64_t z = 0; z < taps->counts[0]; z++)                                                  \
        for (int64_t y = 0; y < taps->counts[1]; y++)                                              \
            for (int64_t x = 0; x < taps->counts[2]; x++) {                                        \
                const float *tap = (const float *)taps->first + z * taps->strides[0] +             \
                                   y * taps->strides[1] + x * taps->strides[2] + channel;          \
                __VA_ARGS__;                                                                       \
            }

enum { GROUP = 4, SHORT_SUM = 32 };

/* So many vectors, which are `step` apart in the input, and `out_step` in the output. */
INLINE void pool_vectors(float *out, int64_t out_step, const Taps *taps, int64_t channel,
                         int64_t step, int vectors, int n, bool averages, float divisor) {
    Vec results[GROUP];
    UNROLL for (int v = 0; v < vectors; v++) results[v] = v_set(averages ? 0 : -INFINITY);
    EACH_TAP(UNROLL for (int v = 0; v < vectors; v++) {
        const Vec value = v_load_part(tap + v * step, n);
        results[v] = averages ? results[v] + value : v_maximum(results[v], value);
    })
    UNROLL for (int v = 0; v < vectors; v++)
        v_store_part(out + v * out_step, averages ? results[v] / divisor : results[v], n);
}

/* The loops over the taps serve several pixels at once, or else several vectors of one. */
INLINE void pool_row(Pooled row, Taps taps, bool averages, float divisor) {
    int64_t at = 0;
    for (; row.count >= GROUP; row.count -= GROUP) {
        EACH_VECTOR(taps.channels, pool_vectors(row.out + i, row.out_pitch, &taps, at + i, row.hop,
                                                GROUP, n, averages, divisor));
        at += GROUP * row.hop;
        row.out += GROUP * row.out_pitch;
    }
    for (; row.count > 0; row.count--, at += row.hop, row.out += row.out_pitch) {
        int64_t first = 0;
        for (; first + GROUP * LANES <= taps.channels; first += GROUP * LANES)
            pool_vectors(row.out + first, LANES, &taps, at + first, LANES, GROUP, LANES, averages,
                         divisor);
        EACH_VECTOR(taps.channels - first,
                    pool_vectors(row.out + first + i, 0, &taps, at + first + i, 0, 1, n, averages,
                                 divisor));
    }
}

void KERNEL(max_pool)(const Pooled *row, const Taps *taps) { pool_row(*row, *taps, false, 0); }

INLINE Vec long_average(const Taps *taps, double divisor, int64_t channel, int n) {
    LongSum sum = {0};
    EACH_TAP(long_sum_add(&sum, v_load_part(tap, n)))
    return long_sum_value(&sum, divisor);
}

void KERNEL(average_pool)(const Pooled *row, const Taps *taps, double divisor) {
    if (product(taps->counts, 3) <= SHORT_SUM) {
        pool_row(*row, *taps, true, (float)divisor);
        return;
    }
    for (int64_t pixel = 0; pixel < row->count; pixel++)
        EACH_VECTOR(taps->channels,
                    v_store_part(row->out + pixel * row->out_pitch + i,
                                 long_average(taps, divisor, pixel * row->hop + i, n), n));
}

void KERNEL(interpolate)(float *out, const float *x, const int64_t *offsets, const float *weights,
                         int taps, int64_t count, int64_t channels) {
    for (; count > 0; count--, out += channels, offsets += taps, weights += taps)
        EACH_VECTOR(
            channels, Vec sum = v_zero(); for (int t = 0; t < taps; t++) {
                sum = v_fma(v_load_part(x + offsets[t] + i, n), v_set(weights[t]), sum);
            } v_store_part(out + i, sum, n));
}
