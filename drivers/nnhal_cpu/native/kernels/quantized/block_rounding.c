/* Inputs on their way to the codes of weights in blocks, and such weights on their way to floats.
 */
#include "kernels/quantized/declarations.h"
#include "simd/totals.h"

/* Four runs are staged together. */
enum { RUN_VECTORS = RUN / LANES, VECTORS = LONGEST_PAIRS / LANES };

#define EACH_PART                                                                                  \
    UNROLL for (int r = 0; r < 4; r++)                                                             \
        UNROLL for (int v = r * RUN_VECTORS; v < (r + 1) * RUN_VECTORS; v++)

INLINE void round_runs(int8_t *levels, float *steps, float *sums, const float *x) {
    Vec most[4], totals[4] = {{0}}, whole[VECTORS];
    UNROLL for (int r = 0; r < 4; r++) most[r] = v_set(1e-30f);
    EACH_PART most[r] = v_max(v_abs(v_load(x + v * LANES)), most[r]);
    float reach[4], gains[4], counts[4];
    v_store_across(reach, most, true);
    for (int r = 0; r < 4; r++)
        gains[r] = 127 / reach[r];
    EACH_PART totals[r] += whole[v] = (v_load(x + v * LANES) * gains[r] + WHOLE) - WHOLE;
    UNROLL for (int v = 0; v < VECTORS; v += 4)
        i_store(levels + v * LANES, (Ints)(narrow(whole + v, 0x80, 0) ^ 0x80));
    v_store_totals(counts, totals);
    /* An element that is not finite has made its count NaN. */
    for (int r = 0; r < 4; r++)
        reach[r] = reach[r] / 127 + counts[r] * 0;
    memcpy(steps, reach, sizeof reach);
    for (int r = 0; r < 4; r++)
        counts[r] *= reach[r];
    memcpy(sums, counts, sizeof counts);
}

INLINE void split_pairs(int8_t *restrict out, const int8_t *restrict x, int group) {
    for (int at = 0; at < LONGEST_PAIRS; at += group) {
        for (int i = 0; i < group / 2; i++) {
            out[at + i] = x[at + 2 * i];
            out[at + group / 2 + i] = x[at + 2 * i + 1];
        }
    }
}

static void spread_floats(float *out, float *sums, const float *x, int codes_in_lane) {
    Vec totals[4] = {{0}};
    EACH_PART totals[r] += v_load(x + v * LANES);
    v_store_totals(sums, totals);
    for (int at = 0; at < LONGEST_PAIRS; at += codes_in_lane * LANES)
        for (int code = 0; code < codes_in_lane; code++)
            UNROLL for (int i = 0; i < LANES; i++) *out++ = x[at + i * codes_in_lane + code];
}

void KERNEL(stage_row)(Staging staging, void *out, const float *x, int64_t depth) {
    float *steps = (float *)((char *)out + steps_offset(staging, depth));
    float *sums = steps + padded_runs(depth);
    for (int64_t at = 0; at < depth; at += LONGEST_PAIRS, steps += 4, sums += 4) {
        float last[LONGEST_PAIRS];
        const float *part = x + at;
        for (int i = 0; at + LONGEST_PAIRS > depth && i < LONGEST_PAIRS; i += LANES, part = last) {
            const int n = (int)lesser(LANES, depth - at - i);
            v_store(last + i, n > 0 ? v_load_part(x + at + i, n) : v_zero());
        }
        if (!has_levels(staging)) {
            spread_floats((float *)out + at, sums, part, staging == FLOATS_BY_NIBBLE ? 8 : 4);
            continue;
        }
        int8_t in_order[LONGEST_PAIRS], *levels = (int8_t *)out + at;
        round_runs(staging == LEVELS ? levels : in_order, steps, sums, part);
        if (staging == LEVELS_BY_RUN)
            split_pairs(levels, in_order, RUN);
        else if (staging == LEVELS_BY_VECTOR)
            split_pairs(levels, in_order, 2 * sizeof(Bytes));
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
