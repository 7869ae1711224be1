/* Sums and extremes of levels. The least is found as the greatest of their complements. */
#include <math.h>

#include "kernels/quantized/load_store.h"
#include "simd/long_sum.h"

/* So many levels of a word still fit int32. */
enum { SAFE_COUNT = 1 << 15, STRIP = 4 };

INLINE int32_t complement(const ReduceParams *params) {
    return params->combine != COMBINE_MIN ? 0 : params->from.storage == STORAGE_BYTE ? 255 : 65535;
}

/* `greatest` is negative where there was nothing to compare. */
INLINE Vec extreme_steps(const ReduceParams *params, Ints greatest) {
    const Vec steps = to_floats((greatest ^ complement(params)) - params->from.zero);
    return v_select(v_less(to_floats(greatest), v_zero()),
                    v_set(params->combine == COMBINE_MIN ? INFINITY : -INFINITY), steps);
}

/* Dividing last keeps a mean that lies halfway between two steps there. */
INLINE void store_reduced(const ReduceParams *params, char *out, int64_t index, Vec steps,
                          int count) {
    steps *= scale_ratio(&params->from, &params->to);
    if (params->combine == COMBINE_ADD)
        steps /= params->divisor;
    store_steps(params->to.storage, &params->to, out, index, steps, count);
}

/* `vectors` vectors of channels from `first` on, the last of which holds `count`. */
INLINE void reduce_strip(const ReduceParams *params, Storage storage, bool adds, char *out,
                         const Taps *taps, int64_t first, int vectors, int count) {
#define EACH UNROLL for (int v = 0; v < vectors; v++)
#define COUNT (v < vectors - 1 ? LANES : count)
    const int32_t flip = params->from.flip ^ complement(params);
    LongSum totals[STRIP];
    int32_t pending = 0; /* the terms in `partial` */
    bool long_sum = false;
    Ints partial[STRIP];
    EACH totals[v] = (LongSum){0}, partial[v] = i_set(adds ? 0 : -1);
    for (int64_t z = 0; z < taps->counts[0]; z++) {
        for (int64_t y = 0; y < taps->counts[1]; y++) {
            int64_t at = first + z * taps->strides[0] + y * taps->strides[1];
            for (int64_t left = taps->counts[2]; left > 0; left -= SAFE_COUNT) {
                const int32_t run = (int32_t)lesser(left, SAFE_COUNT);
                if (adds && pending + run > SAFE_COUNT) {
                    EACH long_sum_add(&totals[v],
                                      to_floats(partial[v] - pending * params->from.zero));
                    EACH partial[v] = i_set(0);
                    pending = 0, long_sum = true;
                }
                pending += adds ? run : 0;
                for (int32_t i = 0; i < run; i++, at += taps->strides[2]) {
                    EACH {
                        const Ints x =
                            load_bits(storage, taps->first, at + v * LANES, COUNT) ^ flip;
                        partial[v] = adds ? partial[v] + x : i_max(partial[v], x);
                    }
                }
            }
        }
    }
    EACH {
        Vec steps = adds ? to_floats(partial[v] - pending * params->from.zero)
                         : extreme_steps(params, partial[v]);
        if (long_sum)
            steps += long_sum_value(&totals[v], 1);
        store_reduced(params, out, first + v * LANES, steps, COUNT);
    }
}

INLINE void reduce_channels(ReduceParams params, Storage storage, bool adds, char *out,
                            const Taps *taps) {
    int64_t first = 0;
    for (; first + STRIP * LANES <= taps->channels; first += STRIP * LANES)
        reduce_strip(&params, storage, adds, out, taps, first, STRIP, LANES);
    for (; first + 2 * LANES <= taps->channels; first += 2 * LANES)
        reduce_strip(&params, storage, adds, out, taps, first, 2, LANES);
    for (; first < taps->channels; first += LANES)
        reduce_strip(&params, storage, adds, out, taps, first, 1,
                     (int)lesser(LANES, taps->channels - first));
}

/* With nothing to rescale, bytes need not be widened. */
static void pick_bytes(const ReduceParams *params, uint8_t *out, Taps taps) {
    const uint8_t flip = (uint8_t)(params->from.flip ^ complement(params));
    const uint8_t back = (uint8_t)(params->to.flip ^ complement(params));
    for (int64_t first = 0; first < taps.channels; first += sizeof(Bytes)) {
        const int count = (int)lesser(sizeof(Bytes), taps.channels - first);
        Bytes greatest = {0};
        for (int64_t z = 0; z < taps.counts[0]; z++) {
            for (int64_t y = 0; y < taps.counts[1]; y++) {
                int64_t at = first + z * taps.strides[0] + y * taps.strides[1];
                for (int64_t x = 0; x < taps.counts[2]; x++, at += taps.strides[2])
                    greatest = b_max(greatest, b_load((const char *)taps.first + at, count) ^ flip);
            }
        }
        b_store(out + first, greatest ^ back, 0, 4, count);
    }
}

void KERNEL(reduce_taps)(const ReduceParams *params, void *out, const Taps *taps) {
    const QuantParams *from = &params->from, *to = &params->to;
    const bool adds = params->combine == COMBINE_ADD;
    if (from->storage == STORAGE_WORD)
        reduce_channels(*params, STORAGE_WORD, adds, out, taps);
    else if (!adds && to->storage == STORAGE_BYTE && to->scale == from->scale &&
             to->zero == from->zero)
        pick_bytes(params, out, *taps);
    else if (adds)
        reduce_channels(*params, STORAGE_BYTE, true, out, taps);
    else
        reduce_channels(*params, STORAGE_BYTE, false, out, taps);
}

void KERNEL(reduce_run)(const ReduceParams *params, void *out, const void *x, int64_t count) {
    const int32_t flip = params->from.flip ^ complement(params);
    int64_t total = -count * params->from.zero;
    int32_t greatest = -1;
    for (int64_t first = 0; first < count; first += SAFE_COUNT) {
        const int run = (int)lesser(SAFE_COUNT, count - first);
        int32_t sum = 0;
#define REDUCE(type)                                                                               \
    for (int i = 0; i < run; i++) {                                                                \
        const int32_t level = ((const type *)x)[first + i] ^ flip;                                 \
        sum += level;                                                                              \
        greatest = level > greatest ? level : greatest;                                            \
    }
        if (params->from.storage == STORAGE_BYTE) {
            REDUCE(uint8_t)
        } else {
            REDUCE(uint16_t)
        }
        total += sum;
    }
    const bool adds = params->combine == COMBINE_ADD;
    store_reduced(params, out, 0,
                  adds ? v_set((float)total) : extreme_steps(params, i_set(greatest)), 1);
}

/* A key is the level above the complement of its place, so the greatest is the first of equals. */
void KERNEL(find_greatest)(int64_t *out, const uint8_t *x, int64_t rows, int64_t length,
                           uint8_t flip) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int64_t row = 0; row < rows; row++, x += length) {
        int32_t best = -1;
        for (int64_t first = 0; first < length; first += SAFE_COUNT) {
            const int64_t run = lesser(SAFE_COUNT, length - first);
            Ints keys = i_set(0);
#define MEET(at, n)                                                                                \
    keys = i_max(keys, ((i_load_bytes(x + first + (at), n) ^ flip) * SAFE_COUNT |                  \
                        (SAFE_COUNT - 1 - (int32_t)(at) - i_load(lanes))) &                        \
                           (i_load(lanes) < n))
            /* The last vector may overlap the one before. */
            for (int64_t i = 0; run >= LANES && i < run; i += LANES)
                MEET(lesser(i, run - LANES), LANES);
            if (run < LANES)
                MEET(0, (int)run);
            int32_t key = 0;
            for (int lane = 0; lane < LANES; lane++)
                key = keys[lane] > key ? keys[lane] : key;
            if (key / SAFE_COUNT > best || length <= SAFE_COUNT) {
                best = key / SAFE_COUNT;
                out[row] = first + (~key & (SAFE_COUNT - 1));
            }
        }
    }
}
