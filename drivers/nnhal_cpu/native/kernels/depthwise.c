#include "kernels/declarations.h"
#include "simd/long_sum.h"

/* Neighbouring outputs that are computed together, so that each input is loaded once. */
enum { RUN = 8, WIDEST_WINDOW = 7 };

INLINE void init_sums(const Depthwise *d, Vec *sums, int64_t channel, int n) {
    const Vec bias = d->bias ? v_load_part(d->bias + channel, n) : v_zero();
    UNROLL for (int o = 0; o < RUN; o++) sums[o] = bias;
}

INLINE void store_sums(const Depthwise *d, Vec *sums, int64_t x, int count, int64_t channel,
                       int n) {
    const int64_t offset = x * d->channels + channel, channels = d->channels;
    if (d->residual)
        UNROLL for (int o = 0; o < RUN; o++) {
            if (o < count)
                sums[o] += v_load_part(d->residual + offset + o * channels, n);
        }
    if (d->activation.function == FUNCTION_CLAMP) {
        const Vec low = v_set(d->activation.a), high = v_set(d->activation.b);
        UNROLL for (int o = 0; o < RUN; o++) sums[o] = v_clamp(sums[o], low, high);
    }
    float *out = d->out + offset;
    UNROLL for (int o = 0; o < RUN; o++, out += channels) {
        if (o < count)
            v_store_part(out, sums[o], n);
    }
}

INLINE void activate_run(const Depthwise *d, int64_t x, int count) {
    const Activation activation = d->activation;
    float *out = d->out + x * d->channels;
    if (activation.function > FUNCTION_CLAMP)
        KERNEL(activate)(&activation, out, out, 1, count * d->channels, 0);
}

/* `inside` has a bit for each input column of the run that is not padding. */
INLINE void slide(const Depthwise *d, int64_t x, int count, uint32_t inside, int64_t channel, int n,
                  int window, int stride) {
    const int64_t channels = d->channels, padded = round_up(channels, LANES);
    const int64_t first = (x * stride - d->before) * channels + channel;
    Vec sums[RUN];
    init_sums(d, sums, channel, n);
    for (int64_t row = 0; row < d->row_count; row++) {
        Vec weights[WIDEST_WINDOW];
        UNROLL for (int t = 0; t < window; t++) {
            weights[t] = v_load(d->weights[row] + t * padded + channel);
        }
        uintptr_t pixel = (uintptr_t)d->rows[row] + first * FLOAT_BYTES;
        UNROLL for (int column = 0; column < (RUN - 1) * stride + window; column++) {
            if (__builtin_expect(inside >> column & 1, 1)) {
                const Vec value = v_kept(v_load_part((const float *)pixel, n));
                UNROLL for (int t = column % stride; t < window; t += stride) {
                    const int o = (column - t) / stride;
                    if (t <= column && o < RUN)
                        sums[o] = v_fma(value, weights[t], sums[o]);
                }
            }
            pixel += channels * FLOAT_BYTES;
            OPAQUE(pixel);
        }
    }
    store_sums(d, sums, x, count, channel, n);
}

/* Runs that meet no padding have code of their own, without a branch for each column. */
INLINE void slide_row(Depthwise d, int window, int stride) {
    const int span = (RUN - 1) * stride + window;
    for (int64_t x = d.begin; x < d.end; x += RUN) {
        const int64_t first = x * stride - d.before;
        const int count = (int)lesser(RUN, d.end - x);
        const uint32_t inside =
            ((1u << clamped(d.width - first, 0, 31)) - 1) & ~0u << clamped(-first, 0, 31);
        if (count == RUN && first >= 0 && first + span <= d.width)
            EACH_VECTOR(d.channels, slide(&d, x, RUN, ~0u, i, n, window, stride));
        else
            EACH_VECTOR(d.channels, slide(&d, x, count, inside, i, n, window, stride));
        activate_run(&d, x, count);
    }
}

#define SLIDING(window, stride)                                                                    \
    static void run_##window##_##stride(const Depthwise *d) { slide_row(*d, window, stride); }
SLIDING(3, 1)
SLIDING(3, 2)
SLIDING(5, 1)
SLIDING(5, 2)
SLIDING(7, 1)

static bool is_long(const Depthwise *d) { return d->row_count * d->window > DEPTH_BLOCK; }

/* With `in_blocks`, the sums move to doubles after every DEPTH_BLOCK taps. */
INLINE void gather(const Depthwise *d, int64_t x, int count, bool in_blocks) {
    const int64_t padded = round_up(d->channels, LANES);
    for (int64_t channel = 0; channel < d->channels; channel += LANES) {
        const int n = (int)lesser(LANES, d->channels - channel);
        Vec sums[RUN];
        LongSum totals[RUN] = {0};
        init_sums(d, sums, channel, n);
        for (int64_t row = 0, taps = 0; row < d->row_count; row++) {
            for (int64_t t = 0; t < d->window; t++) {
                if (in_blocks && ++taps % DEPTH_BLOCK == 0)
                    UNROLL for (int o = 0; o < RUN; o++) {
                        long_sum_add(&totals[o], sums[o]);
                        sums[o] = v_zero();
                    }
                const Vec weight = v_load(d->weights[row] + t * padded + channel);
                int64_t column = x * d->stride + t * d->dilation - d->before;
                UNROLL for (int o = 0; o < RUN; o++, column += d->stride) {
                    if ((uint64_t)column < (uint64_t)d->width) {
                        const float *pixel = d->rows[row] + column * d->channels + channel;
                        sums[o] = v_fma(v_load_part(pixel, n), weight, sums[o]);
                    }
                }
            }
        }
        if (in_blocks)
            UNROLL for (int o = 0; o < RUN; o++) sums[o] += long_sum_value(&totals[o], 1);
        store_sums(d, sums, x, count, channel, n);
    }
}

static void run_any(const Depthwise *d) {
    for (int64_t x = d->begin; x < d->end; x += RUN) {
        const int count = (int)lesser(RUN, d->end - x);
        if (is_long(d))
            gather(d, x, count, true);
        else
            gather(d, x, count, false);
        activate_run(d, x, count);
    }
}

void KERNEL(depthwise)(const Depthwise *d) {
    static __typeof__(run_any) *const sliding[WIDEST_WINDOW + 1][3] = {
        [3] = {NULL, run_3_1, run_3_2}, [5] = {NULL, run_5_1, run_5_2}, [7] = {NULL, run_7_1}};
    __typeof__(run_any) *run = run_any;
    if (d->dilation == 1 && d->window <= WIDEST_WINDOW && d->stride <= 2 && !is_long(d) &&
        sliding[d->window][d->stride])
        run = sliding[d->window][d->stride];
    run(d);
}
