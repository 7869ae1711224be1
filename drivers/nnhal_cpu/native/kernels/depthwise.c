#include "kernels/sliding.h"
#include "simd/long_sum.h"

/* Adds `window` taps from `tap` on, in all rows. The first meets the input `first` elements into a
 * row, and `inside` has a bit for each column from there that is not padding. */
INLINE void add_taps(const SlidingRow *d, Vec *sums, uintptr_t first, uintptr_t pitch,
                     uint32_t inside, int64_t channel, int n, int64_t tap, int window, int stride) {
    for (int64_t row = 0; row < d->row_count; row++) {
        Vec weights[WIDEST_WINDOW];
        UNROLL for (int t = 0; t < window; t++) {
            weights[t] = v_load(d->weights[row] + (tap + t) * d->weight_pitch + channel);
        }
        uintptr_t pixel = (uintptr_t)d->rows[row] + (first + channel) * FLOAT_BYTES;
        UNROLL for (int column = 0; column < (RUN - 1) * stride + window; column++) {
            if (__builtin_expect(inside >> column & 1, 1))
                add_column(sums, v_kept(v_load_part((const float *)pixel, n)), weights, column,
                           window, stride);
            pixel += pitch * FLOAT_BYTES;
            OPAQUE(pixel);
        }
    }
}

INLINE void slide(const SlidingRow *d, int64_t x, int count, uint32_t inside, int64_t channel,
                  int n, int window, int stride) {
    Vec sums[RUN];
    init_sums(d, sums, channel, n);
    add_taps(d, sums, (uintptr_t)(x * stride - d->before) * d->pitch, d->pitch, inside, channel, n,
             0, window, stride);
    store_sums(d, sums, x, count, channel, n);
}

/* Runs that meet no padding have code of their own, without a branch for each column. */
INLINE void slide_row(SlidingRow d, int window, int stride) {
    const int span = (RUN - 1) * stride + window;
    for (int64_t x = d.begin, done = x; x < d.end; x += RUN) {
        const int64_t first = x * stride - d.before;
        const int count = (int)lesser(RUN, d.end - x);
        const uint32_t inside = columns_inside(&d, first);
        /* A last vector overlaps the one before, so as to be whole. */
        const int64_t last = d.channels - LANES;
        if (last < 0)
            slide(&d, x, count, inside, 0, (int)d.channels, window, stride);
        else if (count == RUN && first >= 0 && first + span <= d.width)
            for (int64_t i = 0; i < d.channels; i += LANES)
                slide(&d, x, RUN, ~0u, lesser(i, last), LANES, window, stride);
        else
            for (int64_t i = 0; i < d.channels; i += LANES)
                slide(&d, x, count, inside, lesser(i, last), LANES, window, stride);
        done = activate_outputs(&d, done, x + count, 0, d.channels);
    }
}

#define SLIDING(window, stride)                                                                    \
    static void run_##window##_##stride(const SlidingRow *d) { slide_row(*d, window, stride); }
SLIDING(3, 1)
SLIDING(3, 2)
SLIDING(5, 1)
SLIDING(5, 2)
SLIDING(7, 1)

/* As add_taps, from the input's `column` on, of which it reads every `hop`th. */
INLINE void add_piece(const SlidingRow *d, Vec *sums, int64_t column, int64_t hop, int64_t channel,
                      int64_t tap, int window, int stride) {
    const uintptr_t first = (uintptr_t)column * d->pitch, pitch = (uintptr_t)hop * d->pitch;
    if (column >= 0 && column + ((RUN - 1) * stride + window - 1) * hop < d->width) {
        add_taps(d, sums, first, pitch, ~0u, channel, LANES, tap, window, stride);
        return;
    }
    uint32_t inside = hop == 1 ? columns_inside(d, column) : 0;
    for (int i = 0; hop != 1 && i < RUN; i++)
        inside |= ((uint64_t)(column + i * hop) < (uint64_t)d->width) << i;
    add_taps(d, sums, first, pitch, inside, channel, LANES, tap, window, stride);
}

/* Any other window goes in pieces: of three taps where they share their inputs, and else of one. */
static void run_in_pieces(const SlidingRow *given) {
    const SlidingRow d = *given;
    const int64_t sliding = d.dilation == 1 && d.stride <= 2 ? d.window / 3 * 3 : 0;
    for (int64_t x = d.begin, done = x; x < d.end; x += RUN) {
        const int64_t first = x * d.stride - d.before;
        const int count = (int)lesser(RUN, d.end - x);
        for (int64_t i = 0; i < d.channels; i += LANES) {
            const int64_t channel = lesser(i, d.channels - LANES);
            int64_t tap = 0;
            Vec sums[RUN];
            init_sums(&d, sums, channel, LANES);
            for (; tap < sliding && d.stride == 1; tap += 3)
                add_piece(&d, sums, first + tap, 1, channel, tap, 3, 1);
            for (; tap < sliding; tap += 3)
                add_piece(&d, sums, first + tap, 1, channel, tap, 3, 2);
            for (; tap < d.window; tap++)
                add_piece(&d, sums, first + tap * d.dilation, d.stride, channel, tap, 1, 1);
            store_sums(&d, sums, x, count, channel, LANES);
        }
        done = activate_outputs(&d, done, x + count, 0, d.channels);
    }
}

static bool is_long(const SlidingRow *d) { return d->row_count * d->window > DEPTH_BLOCK; }

/* With `in_blocks`, the sums move to doubles after every DEPTH_BLOCK taps. */
INLINE void gather(const SlidingRow *d, int64_t x, int count, bool in_blocks) {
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
                const Vec weight = v_load(d->weights[row] + t * d->weight_pitch + channel);
                int64_t column = x * d->stride + t * d->dilation - d->before;
                UNROLL for (int o = 0; o < RUN; o++, column += d->stride) {
                    if ((uint64_t)column < (uint64_t)d->width) {
                        const float *pixel = d->rows[row] + column * d->pitch + channel;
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

static void run_any(const SlidingRow *d) {
    for (int64_t x = d->begin, done = x; x < d->end; x += RUN) {
        const int count = (int)lesser(RUN, d->end - x);
        if (is_long(d))
            gather(d, x, count, true);
        else
            gather(d, x, count, false);
        done = activate_outputs(d, done, x + count, 0, d->channels);
    }
}

void KERNEL(depthwise)(const SlidingRow *d) {
    static __typeof__(run_any) *const sliding[WIDEST_WINDOW + 1][3] = {
        [3] = {NULL, run_3_1, run_3_2}, [5] = {NULL, run_5_1, run_5_2}, [7] = {NULL, run_7_1}};
    __typeof__(run_any) *run = is_long(d) || d->channels < LANES ? run_any : run_in_pieces;
    if (d->dilation == 1 && d->window <= WIDEST_WINDOW && d->stride <= 2 && !is_long(d) &&
        sliding[d->window][d->stride])
        run = sliding[d->window][d->stride];
    run(d);
}
