/* Inputs on their way to integers, and weights in blocks on their way to floats. */
#include <math.h>

#include "kernels/quantized/declarations.h"

enum { RUN_VECTORS = RUN / LANES, ROUNDED_AT_ONCE = 4 * LONGEST_PAIRS };

INLINE void round_run(int8_t *levels, float *step, float *sum, const float *x) {
    /* As integers, magnitudes keep their order, and a NaN is above them all. */
    Ints most = (Ints)v_set(1e-30f);
    UNROLL for (int v = 0; v < RUN_VECTORS; v++) most =
        i_max(most, (Ints)v_abs(v_load(x + v * LANES)));
    UNROLL for (int round = 1; round < LANES; round *= 2) most =
        i_max((Ints)v_zip_low((Vec)most, (Vec)most), (Ints)v_zip_high((Vec)most, (Vec)most));
    const float reach = ((Vec)most)[0], gain = 127 / reach;
    Vec total = v_zero();
    UNROLL for (int v = 0; v < RUN_VECTORS; v++) {
        const Vec shifted = v_load(x + v * LANES) * gain + WHOLE;
        i_store_bytes(levels + v * LANES, (Ints)shifted, LANES);
        total += shifted - WHOLE;
    }
    *step = reach < INFINITY ? reach / 127 : NAN;
    *sum = *step * v_total(total);
}

INLINE void split_pairs(int8_t *restrict out, const int8_t *restrict x, int64_t count, int group) {
    for (; count > 0; count -= group, out += group, x += group) {
        for (int i = 0; i < group / 2; i++) {
            out[i] = x[2 * i];
            out[group / 2 + i] = x[2 * i + 1];
        }
    }
}

void KERNEL(round_row)(int8_t *out, const float *x, int64_t depth, Order order) {
    const int64_t padded = padded_runs(depth) * RUN;
    float *step = (float *)rounded_steps(out, depth), *sum = (float *)rounded_sums(out, depth);
    for (int64_t first = 0; first < padded; first += ROUNDED_AT_ONCE) {
        const int64_t count = lesser(ROUNDED_AT_ONCE, padded - first);
        int8_t in_order[ROUNDED_AT_ONCE], *levels = order == ORDER_PLAIN ? out + first : in_order;
        for (int64_t at = first; at < first + count; at += RUN, levels += RUN, step++, sum++) {
            if (at >= depth) {
                memset(levels, 0, RUN);
                *step = *sum = 0;
                continue;
            }
            float last[RUN];
            if (at + RUN > depth)
                memcpy(memset(last, 0, sizeof last), x + at, (depth - at) * sizeof *x);
            round_run(levels, step, sum, at + RUN > depth ? last : x + at);
        }
        if (order == ORDER_PAIRS_BY_RUN)
            split_pairs(out + first, in_order, count, RUN);
        else if (order == ORDER_PAIRS_BY_VECTOR)
            split_pairs(out + first, in_order, count, 2 * sizeof(Bytes));
    }
}

/* The weights from `at` to `end`, which share a block. */
INLINE void dequantize_block(float *out, const uint8_t *codes, int64_t at, int64_t end, int bits,
                             float scale, float zero) {
    for (; bits == 8 && at + LANES <= end; at += LANES)
        v_store(out + at, (to_floats(i_load_bytes(codes + at, LANES)) - zero) * scale);
    for (; bits == 4 && at % 2 == 0 && at + 2 * LANES <= end; at += 2 * LANES) {
        const Ints pairs = i_load_bytes(codes + at / 2, LANES);
        const Vec even = (to_floats(pairs & 15) - zero) * scale;
        const Vec odd = (to_floats(pairs >> 4) - zero) * scale;
        v_store(out + at, v_zip_low(even, odd));
        v_store(out + at + LANES, v_zip_high(even, odd));
    }
    for (; at < end; at++)
        out[at] = ((bits == 8 ? codes[at] : codes[at / 2] >> at % 2 * 4 & 15) - zero) * scale;
}

INLINE void dequantize(float *out, const BlockRows *w, int bits) {
    const int64_t depth = w->depth, size = w->block_size;
    for (int64_t row = 0, block = 0; row < w->rows; row++, out += depth)
        for (int64_t at = 0; at < depth; at += size, block++)
            dequantize_block(out, w->codes + row * (depth * bits / 8), at, lesser(at + size, depth),
                             bits, w->scales[block], w->zeros ? w->zeros[block] : w->zero);
}

void KERNEL(dequantize_rows)(float *out, const BlockRows *w) {
    if (w->bits == 4)
        dequantize(out, w, 4);
    else
        dequantize(out, w, 8);
}
