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

INLINE void greatest(float *out, const Taps *taps, int64_t channel, int vectors, int n) {
    Vec best[GROUP];
    UNROLL for (int v = 0; v < vectors; v++) best[v] = v_set(-INFINITY);
    EACH_TAP(UNROLL for (int v = 0; v < vectors;
                         v++) { best[v] = v_maximum(best[v], v_load_part(tap + v * LANES, n)); })
    UNROLL for (int v = 0; v < vectors; v++) v_store_part(out + channel + v * LANES, best[v], n);
}

void KERNEL(max_pool)(float *out, const Taps *taps) {
    int64_t channel = 0;
    for (; channel + GROUP * LANES <= taps->channels; channel += GROUP * LANES)
        greatest(out, taps, channel, GROUP, LANES);
    EACH_VECTOR(taps->channels - channel, greatest(out, taps, channel + i, 1, n));
}

INLINE Vec short_average(const Taps *taps, float divisor, int64_t channel, int n) {
    Vec sum = v_zero();
    EACH_TAP(sum += v_load_part(tap, n))
    return sum / divisor;
}

INLINE Vec long_average(const Taps *taps, double divisor, int64_t channel, int n) {
    LongSum sum = {0};
    EACH_TAP(long_sum_add(&sum, v_load_part(tap, n)))
    return long_sum_value(&sum, divisor);
}

void KERNEL(average_pool)(float *out, const Taps *taps, double divisor) {
    if (product(taps->counts, 3) <= SHORT_SUM)
        EACH_VECTOR(taps->channels,
                    v_store_part(out + i, short_average(taps, (float)divisor, i, n), n));
    else
        EACH_VECTOR(taps->channels, v_store_part(out + i, long_average(taps, divisor, i, n), n));
}

void KERNEL(interpolate)(float *out, const float *x, const int64_t *offsets, const float *weights,
                         int taps, int64_t count, int64_t channels) {
    for (; count > 0; count--, out += channels, offsets += taps, weights += taps)
        EACH_VECTOR(
            channels, Vec sum = v_zero(); for (int t = 0; t < taps; t++) {
                sum = v_fma(v_load_part(x + offsets[t] + i, n), v_set(weights[t]), sum);
            } v_store_part(out + i, sum, n));
}
