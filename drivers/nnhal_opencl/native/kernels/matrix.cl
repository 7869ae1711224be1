/* Weights `[outputs, depth]` as the model has them: floats of any width, or codes in blocks. Every
 * kernel reads this one copy, so tied weights are on the device once. */

/* `bits` is 0 for floats of `type`. `zero_step` is 0 if all blocks share a zero point. Where each
 * eight weights are aligned and in one block, `block_shift` divides by the block's size; else it is
 * -1. */
typedef struct {
    int depth, type, bits, block_size, block_shift, blocks, scale_type, zero_type, zero_step;
} Format;

#define MATRIX_ARGUMENTS                                                                           \
    constant Format *format, global const uchar *codes, global const uchar *scales,                \
        global const uchar *zero_points
#define MATRIX format, codes, scales, zero_points

float2 scale_and_zero(MATRIX_ARGUMENTS, int row, int block) {
    int at = row * format->blocks + block;
    return (float2)(load_stored(scales, format->scale_type, at),
                    load_stored(zero_points, format->zero_type, at * format->zero_step));
}

float weight_at(MATRIX_ARGUMENTS, int row, int k) {
    uint at = (uint)row * format->depth + k;
    if (!format->bits) {
        return load_stored(codes, format->type, at);
    }
    float code = format->bits == 8 ? codes[at] : codes[at / 2] >> at % 2 * 4 & 15;
    float2 block = scale_and_zero(MATRIX, row, k / format->block_size);
    return (code - block.y) * block.x;
}

/* Those from `k` on, a multiple of eight inside the row, with zeros past its end. */
float8 eight_weights(MATRIX_ARGUMENTS, int row, int k) {
    if (format->block_shift < 0) {
        float each[8];
        for (int j = 0; j < 8; j++) {
            each[j] = k + j < format->depth ? weight_at(MATRIX, row, k + j) : 0;
        }
        return vload8(0, each);
    }
    uint at = ((uint)row * format->depth + k) / 8;
    if (!format->bits) {
        return load_eight_stored(codes, format->type, at);
    }
    int8 steps;
    if (format->bits == 8) {
        steps = convert_int8(((global const uchar8 *)codes)[at]);
    } else {
        steps = (int8)(((global const int *)codes)[at]) >> (int8)(0, 4, 8, 12, 16, 20, 24, 28) & 15;
    }
    float2 block = scale_and_zero(MATRIX, row, k >> format->block_shift);
    return (convert_float8(steps) - block.y) * block.x;
}
