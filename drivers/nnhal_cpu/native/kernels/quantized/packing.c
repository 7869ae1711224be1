/* Brings inputs and weights into the forms that products take. */
#include "kernels/quantized/load_store.h"

/* Words are multiplied as int16, so they go back from levels to signed numbers. */
INLINE int32_t word_flip(const QuantParams *quant) {
    return quant->storage == STORAGE_WORD ? quant->flip ^ 0x8000 : quant->flip;
}

/* Compilers make whole vectors of this. */
INLINE void widen_bytes(int16_t *restrict out, const uint8_t *restrict x, int64_t count,
                        uint8_t flip) {
    for (int64_t i = 0; i < count; i++)
        out[i] = x[i] ^ flip;
}

void KERNEL(stage)(Form form, void *out, const void *x, int64_t count, const QuantParams *quant) {
    const int32_t flip = word_flip(quant);
    if (form == FORM_BYTES) {
        for (int64_t i = 0; i < count; i += sizeof(Bytes)) {
            const int n = (int)lesser(sizeof(Bytes), count - i);
            b_store((char *)out + i, b_load((const char *)x + i, n) ^ (uint8_t)(flip ^ BYTE_SIGN),
                    0, 4, n);
        }
    } else if (quant->storage == STORAGE_BYTE) {
        widen_bytes(out, x, count, (uint8_t)flip);
    } else {
        EACH_VECTOR(count,
                    store_bits(STORAGE_WORD, out, i, load_bits(STORAGE_WORD, x, i, n) ^ flip, n));
    }
}

#ifdef HAS_DOT_BYTES
INLINE void zip_four(const Zip *zip, uint32_t *out, int64_t at, int count) {
    Bytes rows[4];
    Ints steps[4];
    UNROLL for (int r = 0; r < 4; r++) rows[r] =
        zip->rows[r] ? b_load(zip->rows[r] + at, count) ^ (uint8_t)(zip->quant.flip ^ BYTE_SIGN)
                     : (Bytes){0} + (uint8_t)(zip->quant.zero ^ BYTE_SIGN);
    zip_bytes(steps, rows);
    UNROLL for (int i = 0; i < 4; i++) i_store(out + i * LANES, steps[i]);
}
#endif

INLINE void zip_two(const Zip *zip, Storage storage, uint32_t *out, int64_t at, int count) {
    const Ints padding = i_set(zip->quant.zero ^ zip->quant.flip);
    Bits rows[2];
    UNROLL for (int r = 0; r < 2; r++) rows[r] =
        (Bits)(zip->rows[r] ? load_bits(storage, zip->rows[r], at, count) : padding);
    i_store(out, (Ints)((rows[0] | rows[1] << 16) ^ word_flip(&zip->quant) * 0x10001u));
}

void KERNEL(zip_rows)(const Zip *given) {
    const Zip zip = *given;
    for (int64_t run = 0; run < zip.runs; run++) {
        uint32_t *out = zip.out + run * zip.out_stride;
        const int64_t at = run * zip.row_stride;
#ifdef HAS_DOT_BYTES
        if (zip.form == FORM_BYTES) {
            int64_t i = 0;
            for (; i + 4 * LANES <= zip.count; i += 4 * LANES)
                zip_four(&zip, out + i, at + i, 4 * LANES);
            if (i < zip.count)
                zip_four(&zip, out + i, at + i, (int)(zip.count - i));
            continue;
        }
#endif
        if (zip.quant.storage == STORAGE_BYTE)
            EACH_VECTOR(zip.count, zip_two(&zip, STORAGE_BYTE, out + i, at + i, n));
        else
            EACH_VECTOR(zip.count, zip_two(&zip, STORAGE_WORD, out + i, at + i, n));
    }
}

/* Four weights of each column from `first` on, of which `count` exist. */
INLINE Bits transform_sums(const PackArgs *p, int64_t first, int count) {
    Bits four = {0};
    for (int i = 0; i < count; i++) {
        const uint8_t *row = p->weights + (first + i) * p->depth_stride;
        uint8_t bytes[LANES] = {0};
        if (p->column_stride == 0)
            memset(bytes, *row, LANES);
        else if (p->column_stride != 1)
            for (int column = 0; column < p->columns; column++)
                bytes[column] = row[column * p->column_stride];
        four |= (Bits)i_load_bytes(p->column_stride == 1 ? row : bytes, (int)p->columns) << 8 * i;
    }
    return four;
}

/* Gives the sum of the four, less their zero point. */
INLINE Ints write_four(const PackArgs *p, Bits four, int64_t first, int count) {
    Ints centred[4];
    four ^= p->flip * 0x01010101u;
    UNROLL for (int i = 0; i < 4; i++) centred[i] =
        i < count ? (Ints)(four >> 8 * i & 0xff) - i_load(p->zeros) : i_set(0);
    if (p->form == FORM_BYTES) {
        i_store(p->out + first / 4 * p->pitch,
                (Ints)((four ^ 0x80808080u) & UINT32_MAX >> 8 * (4 - count)));
    } else {
        UNROLL for (int i = 0; i < 4; i += 2) {
            if (i < count)
                i_store(p->out + (first + i) / 2 * p->pitch,
                        (Ints)(((Bits)centred[i] & 0xffff) | (Bits)centred[i + 1] << 16));
        }
    }
    return centred[0] + centred[1] + centred[2] + centred[3];
}

void KERNEL(pack_weights)(const PackArgs *given) {
    const PackArgs p = *given;
    for (int64_t first = 0; first < p.count; first += sizeof(Bytes)) {
        const int count = (int)lesser(sizeof(Bytes), p.count - first);
        const bool transposes = p.depth_stride == 1 && p.column_stride != 1;
        Vec fours[LANES];
        if (transposes) {
            UNROLL for (int column = 0; column < LANES; column++) fours[column] =
                column < p.columns
                    ? (Vec)b_load(p.weights + column * p.column_stride + first, count)
                    : v_zero();
            v_transpose(fours);
        }
        Ints sums = i_set(0);
        for (int i = 0; i < count; i += 4) {
            const int n = (int)lesser(4, count - i);
            const Bits four = transposes ? (Bits)fours[i / 4] : transform_sums(&p, first + i, n);
            sums += write_four(&p, four, first + i, n);
        }
        for (int column = 0; column < LANES; column++)
            p.sums[column] += sums[column];
    }
}
