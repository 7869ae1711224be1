/* Vectors from and to stored elements. `storage` is apart from `quant` so that it can be a
 * constant. */
#pragma once

#include "kernels/quantized/declarations.h"

INLINE Ints load_bits(Storage storage, const char *x, int64_t index, int count) {
    return storage == STORAGE_BYTE   ? i_load_bytes(x + index, count)
           : storage == STORAGE_WORD ? i_load_words(x + 2 * index, count)
                                     : (Ints)v_load_part((const float *)x + index, count);
}

INLINE void store_bits(Storage storage, char *out, int64_t index, Ints bits, int count) {
    if (storage == STORAGE_BYTE)
        i_store_bytes(out + index, bits, count);
    else if (storage == STORAGE_WORD)
        i_store_words(out + 2 * index, bits, count);
    else
        v_store_part((float *)out + index, (Vec)bits, count);
}

/* In steps from the zero point. */
INLINE Vec load_steps(Storage storage, const QuantParams *quant, const char *x, int64_t index,
                      int count) {
    const Ints bits = load_bits(storage, x, index, count);
    return storage == STORAGE_FLOAT ? (Vec)bits : to_floats((bits ^ quant->flip) - quant->zero);
}

/* Rounds and saturates. NaN gives the zero point. */
INLINE void store_steps(Storage storage, const QuantParams *quant, char *out, int64_t index,
                        Vec steps, int count) {
    Ints bits = (Ints)steps;
    if (storage != STORAGE_FLOAT) {
        const int32_t top = storage == STORAGE_BYTE ? UINT8_MAX : UINT16_MAX;
        steps = v_select(v_equal(steps, steps), steps, v_zero());
        steps = v_clamp(steps, v_set(-quant->zero), v_set(top - quant->zero));
        bits = (to_nearest(steps) + quant->zero) ^ quant->flip;
    }
    store_bits(storage, out, index, bits, count);
}

INLINE float scale_ratio(const QuantParams *from, const QuantParams *to) {
    return from->scale / to->scale;
}
