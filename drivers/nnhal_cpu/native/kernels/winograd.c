/* The transforms of Winograd's F(4x4, 3x3). Its points are 0, ±P, ±Q and infinity: these lose
 * several times less precision than the customary ±1 and ±2, and are still exact in binary. */
#include "kernels/declarations.h"

#define P 0.625f
#define Q 1.5f

enum { SIDE = WINOGRAD_SIDE, SPAN = WINOGRAD_SPAN };

INLINE Vec scaled_plus(Vec x, float factor, Vec addend) { return v_fma(x, v_set(factor), addend); }

INLINE void transform_taps(Vec out[SPAN], Vec g0, Vec g1, Vec g2) {
    const float at_p = 1 / (2 * P * P * (P * P - Q * Q)), at_q = 1 / (2 * Q * Q * (Q * Q - P * P));
    const Vec even_p = scaled_plus(g2, P * P, g0), even_q = scaled_plus(g2, Q * Q, g0);
    out[0] = g0 / (P * P * Q * Q);
    out[1] = scaled_plus(g1, P, even_p) * at_p;
    out[2] = scaled_plus(g1, -P, even_p) * at_p;
    out[3] = scaled_plus(g1, Q, even_q) * at_q;
    out[4] = scaled_plus(g1, -Q, even_q) * at_q;
    out[5] = g2;
}

void KERNEL(winograd_weights)(float *panels, const float *weights, int64_t columns,
                              int64_t channels) {
    const int64_t width = round_up(columns, LANES);
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t first = 0; first < channels; first += LANES) {
            Vec taps[9][LANES];
            Matrix part = {NULL, lesser(LANES, channels - first), lesser(LANES, columns - column),
                           1, 9 * channels};
            for (int tap = 0; tap < 9; tap++) {
                part.data = weights + (column * 9 + tap) * channels + first;
                KERNEL(pack_panel)((float *)taps[tap], &part);
            }
            for (int64_t c = 0; c < part.depth; c++) {
                Vec down[3][SPAN], row[SPAN];
                for (int x = 0; x < 3; x++)
                    transform_taps(down[x], taps[x][c], taps[3 + x][c], taps[6 + x][c]);
                for (int y = 0; y < SPAN; y++) {
                    transform_taps(row, down[0][y], down[1][y], down[2][y]);
                    for (int x = 0; x < SPAN; x++)
                        v_store(panels + ((y * SPAN + x) * channels + first + c) * width + column,
                                row[x]);
                }
            }
        }
    }
}

INLINE void transform_inputs(Vec out[SPAN], const Vec d[SPAN]) {
    const Vec even_p = scaled_plus(d[2], -Q * Q, d[4]), odd_p = scaled_plus(d[1], -Q * Q, d[3]);
    const Vec even_q = scaled_plus(d[2], -P * P, d[4]), odd_q = scaled_plus(d[1], -P * P, d[3]);
    out[0] = scaled_plus(d[0], P * P * Q * Q, scaled_plus(d[2], -(P * P + Q * Q), d[4]));
    out[1] = scaled_plus(odd_p, P, even_p);
    out[2] = scaled_plus(odd_p, -P, even_p);
    out[3] = scaled_plus(odd_q, Q, even_q);
    out[4] = scaled_plus(odd_q, -Q, even_q);
    out[5] = scaled_plus(d[1], P * P * Q * Q, scaled_plus(d[3], -(P * P + Q * Q), d[5]));
}

INLINE void input_vector(float *out, int64_t stride, const float *const *pixels, int64_t channel,
                         int n) {
    Vec across[SPAN][SPAN], line[SPAN], result[SPAN];
    UNROLL for (int y = 0; y < SPAN; y++) {
        UNROLL for (int x = 0; x < SPAN; x++) line[x] =
            v_load_part(pixels[y * SPAN + x] + channel, n);
        transform_inputs(across[y], line);
    }
    UNROLL for (int x = 0; x < SPAN; x++) {
        UNROLL for (int y = 0; y < SPAN; y++) line[y] = across[y][x];
        transform_inputs(result, line);
        UNROLL for (int y = 0; y < SPAN; y++) v_store(out + (y * SPAN + x) * stride, result[y]);
    }
}

void KERNEL(winograd_input)(float *out, int64_t stride, const float *const *pixels,
                            int64_t channels) {
    EACH_VECTOR(channels, input_vector(out + i, stride, pixels, i, n));
}

INLINE void transform_products(Vec out[SIDE], const Vec m[SPAN]) {
    const Vec even_p = m[1] + m[2], odd_p = m[1] - m[2], even_q = m[3] + m[4], odd_q = m[3] - m[4];
    out[0] = m[0] + even_p + even_q;
    out[1] = scaled_plus(odd_p, P, odd_q * Q);
    out[2] = scaled_plus(even_p, P * P, even_q * (Q * Q));
    out[3] = scaled_plus(odd_p, P * P * P, scaled_plus(odd_q, Q * Q * Q, m[5]));
}

/* Gives the sum of the results before their epilogue, which is finite only if they all are. */
INLINE Vec output_vector(const WinogradTile *tile, int64_t column, int n) {
    Vec down[SPAN][SIDE], line[SPAN], result[SIDE], total = v_zero();
    UNROLL for (int x = 0; x < SPAN; x++) {
        UNROLL for (int y = 0; y < SPAN; y++) {
            line[y] = v_load(tile->products + (y * SPAN + x) * tile->product_stride + column);
        }
        transform_products(down[x], line);
    }
    const Vec bias = tile->bias ? v_load_part(tile->bias + column, n) : v_zero();
    const Vec low = v_set(tile->low), high = v_set(tile->high);
    UNROLL for (int y = 0; y < SIDE; y++) {
        UNROLL for (int x = 0; x < SPAN; x++) line[x] = down[x][y];
        transform_products(result, line);
        total += (result[0] + result[1]) + (result[2] + result[3]);
        UNROLL for (int x = 0; x < SIDE; x++) {
            if (y >= tile->height || x >= tile->width)
                continue;
            const int64_t offset = y * tile->row_stride + x * tile->pixel_stride + column;
            Vec value = result[x] + bias;
            if (tile->residual)
                value += v_load_part(tile->residual + offset, n);
            v_store_part(tile->out + offset, v_clamp(value, low, high), n);
        }
    }
    return total;
}

bool KERNEL(winograd_output)(const WinogradTile *tile) {
    Vec total = v_zero();
    EACH_VECTOR(tile->columns, total += output_vector(tile, i, n));
    return v_total(total * 0) == 0;
}
