/* Brings inputs and weights into the forms that products take. */
#include "kernels/quantized/coding.h"

/* Words are multiplied as int16, so they go back from levels to signed numbers. */
INLINE int32_t word_flip(const Coding *coding) {
    return coding->storage == STORAGE_WORD ? coding->flip ^ 0x8000 : coding->flip;
}

void KERNEL(stage)(Form form, void *out, const void *x, int64_t count, const Coding *coding) {
    const int32_t flip = word_flip(coding);
    if (form == FORM_BYTES) {
        for (int64_t i = 0; i < count; i += sizeof(Bytes)) {
            const int n = (int)lesser(sizeof(Bytes), count - i);
            b_store((char *)out + i, b_load((const char *)x + i, n) ^ (uint8_t)flip, 0, 4, n);
        }
    } else if (coding->storage == STORAGE_BYTE) {
        EACH_VECTOR(count,
                    store_bits(STORAGE_WORD, out, i, load_bits(STORAGE_BYTE, x, i, n) ^ flip, n));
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
        zip->rows[r] ? b_load(zip->rows[r] + at, count) ^ (uint8_t)zip->coding.flip
                     : (Bytes){0} + (uint8_t)zip->coding.zero;
    zip_bytes(steps, rows);
    UNROLL for (int i = 0; i < 4; i++) i_store(out + i * LANES, steps[i]);
}
#endif

INLINE void zip_two(const Zip *zip, Storage storage, uint32_t *out, int64_t at, int count) {
    const Ints padding = i_set(zip->coding.zero ^ zip->coding.flip);
    Bits rows[2];
    UNROLL for (int r = 0; r < 2; r++) rows[r] =
        (Bits)(zip->rows[r] ? load_bits(storage, zip->rows[r], at, count) : padding);
    i_store(out, (Ints)((rows[0] | rows[1] << 16) ^ word_flip(&zip->coding) * 0x10001u));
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
        if (zip.coding.storage == STORAGE_BYTE)
            EACH_VECTOR(zip.count, zip_two(&zip, STORAGE_BYTE, out + i, at + i, n));
        else
            EACH_VECTOR(zip.count, zip_two(&zip, STORAGE_WORD, out + i, at + i, n));
    }
}

enum { PACK_CHUNK = 512 };

int64_t KERNEL(pack_run)(Form form, char *out, int64_t pitch, const uint8_t *weights,
                         int64_t stride, int64_t count, const Coding *coding) {
    const uint8_t flip = (uint8_t)coding->flip;
    const int32_t zero = coding->zero;
    int64_t total = -count * zero;
    for (int64_t first = 0; first < count; first += PACK_CHUNK) {
        const int n = (int)lesser(PACK_CHUNK, count - first);
        uint8_t levels[PACK_CHUNK + STEP];
        int16_t words[PACK_CHUNK + STEP];
        int32_t sum = 0;
        if (stride == 1)
            for (int i = 0; i < n; i++)
                sum += levels[i] = weights[first + i] ^ flip;
        else
            for (int i = 0; i < n; i++)
                sum += levels[i] = weights[(first + i) * stride] ^ flip;
        total += sum;
        if (form == FORM_BYTES) {
            memset(levels + n, 0x80, STEP);
            for (int i = 0; i < n; i += STEP, out += pitch) {
                uint32_t step;
                memcpy(&step, levels + i, STEP);
                *(uint32_t *)out = step ^ 0x80808080u;
            }
        } else {
            for (int i = 0; i < n; i++)
                words[i] = (int16_t)(levels[i] - zero);
            words[n] = 0;
            for (int i = 0; i < n; i += 2, out += pitch)
                memcpy(out, words + i, STEP);
        }
    }
    return total;
}
