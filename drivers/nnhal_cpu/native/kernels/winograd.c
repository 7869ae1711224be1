/* The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3). The latter's points are 0, ±P, ±Q and
 * infinity: they lose less precision than the customary ±1 and ±2, and are still exact in binary.
 */
#include "kernels/declarations.h"

#define P 0.625f
#define Q 1.5f

enum { MOST = WINOGRAD_MOST_SPAN };

INLINE Vec scaled_plus(Vec x, float factor, Vec addend) { return v_fma(x, v_set(factor), addend); }

INLINE void transform_taps(int side, Vec *out, Vec g0, Vec g1, Vec g2) {
    if (side == 2) {
        out[0] = g0;
        out[1] = (g0 + g2 + g1) * 0.5f;
        out[2] = (g0 + g2 - g1) * 0.5f;
        out[3] = g2;
        return;
    }
    const float at_p = 1 / (2 * P * P * (P * P - Q * Q)), at_q = 1 / (2 * Q * Q * (Q * Q - P * P));
    const Vec even_p = scaled_plus(g2, P * P, g0), even_q = scaled_plus(g2, Q * Q, g0);
    out[0] = g0 / (P * P * Q * Q);
    out[1] = scaled_plus(g1, P, even_p) * at_p;
    out[2] = scaled_plus(g1, -P, even_p) * at_p;
    out[3] = scaled_plus(g1, Q, even_q) * at_q;
    out[4] = scaled_plus(g1, -Q, even_q) * at_q;
    out[5] = g2;
}

void KERNEL(winograd_weights)(int side, float *panels, const float *weights, int64_t columns,
                              int64_t channels) {
    const int64_t width = round_up(columns, LANES), span = side + 2;
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t first = 0; first < channels; first += LANES) {
            Vec taps[9][LANES];
            Matrix part = {NULL,
                           lesser(LANES, channels - first),
                           lesser(LANES, columns - column),
                           1,
                           9 * channels,
                           0};
            for (int tap = 0; tap < 9; tap++) {
                part.data = weights + (column * 9 + tap) * channels + first;
                KERNEL(pack_panel)((float *)taps[tap], &part);
            }
            for (int64_t c = 0; c < part.depth; c++) {
                Vec down[3][MOST], row[MOST];
                for (int x = 0; x < 3; x++)
                    transform_taps(side, down[x], taps[x][c], taps[3 + x][c], taps[6 + x][c]);
                for (int y = 0; y < span; y++) {
                    transform_taps(side, row, down[0][y], down[1][y], down[2][y]);
                    for (int x = 0; x < span; x++)
                        v_store(panels + ((y * span + x) * channels + first + c) * width + column,
                                row[x]);
                }
            }
        }
    }
}

INLINE void transform_inputs(int side, Vec *out, const Vec *d) {
    if (side == 2) {
        out[0] = d[0] - d[2];
        out[1] = d[1] + d[2];
        out[2] = d[2] - d[1];
        out[3] = d[3] - d[1];
        return;
    }
    const Vec even_p = scaled_plus(d[2], -Q * Q, d[4]), odd_p = scaled_plus(d[1], -Q * Q, d[3]);
    const Vec even_q = scaled_plus(d[2], -P * P, d[4]), odd_q = scaled_plus(d[1], -P * P, d[3]);
    out[0] = scaled_plus(d[0], P * P * Q * Q, scaled_plus(d[2], -(P * P + Q * Q), d[4]));
    out[1] = scaled_plus(odd_p, P, even_p);
    out[2] = scaled_plus(odd_p, -P, even_p);
    out[3] = scaled_plus(odd_q, Q, even_q);
    out[4] = scaled_plus(odd_q, -Q, even_q);
    out[5] = scaled_plus(d[1], P * P * Q * Q, scaled_plus(d[3], -(P * P + Q * Q), d[5]));
}

/* For each lane, the greatest scaled magnitude in a tile, and in each of its four middle pixels. */
typedef struct Magnitudes {
    Vec tile, middle[4];
} Magnitudes;

INLINE void input_vector(int side, float *out, int64_t stride, const float *const *pixels,
                         const float *gains, Magnitudes *sizes, int64_t channel, int n) {
    const int span = side + 2;
    const Vec gain = v_load(gains + channel);
    Vec across[MOST][MOST], line[MOST], result[MOST], greatest = v_zero();
    UNROLL for (int y = 0; y < span; y++) {
        UNROLL for (int x = 0; x < span; x++) {
            line[x] = v_kept(v_load_part(pixels[y * span + x] + channel, n));
            const Vec size = v_abs(line[x]);
            const unsigned row = y - side / 2, column = x - side / 2;
            if (row < 2 && column < 2)
                sizes->middle[2 * row + column] =
                    v_max(size * gain, sizes->middle[2 * row + column]);
            greatest = v_max(size, greatest);
        }
        transform_inputs(side, across[y], line);
    }
    sizes->tile = v_max(greatest * gain, sizes->tile);
    UNROLL for (int x = 0; x < span; x++) {
        UNROLL for (int y = 0; y < span; y++) line[y] = across[y][x];
        transform_inputs(side, result, line);
        UNROLL for (int y = 0; y < span; y++) v_store(out + (y * span + x) * stride, result[y]);
    }
}

/* The greater of the two halves of `a`, in the even lanes, and of `b`, in the odd ones. */
INLINE Vec halved(Vec a, Vec b) { return v_max(v_zip_low(a, b), v_zip_high(a, b)); }

/* Every window holds one of the middle pixels. */
bool KERNEL(winograd_input)(int side, float *out, int64_t stride, const float *const *pixels,
                            const float *gains, int64_t channels) {
    Magnitudes sizes = {0};
    if (side == 2)
        EACH_VECTOR(channels, input_vector(2, out + i, stride, pixels, gains, &sizes, i, n));
    else
        EACH_VECTOR(channels, input_vector(4, out + i, stride, pixels, gains, &sizes, i, n));
    Vec middle =
        halved(halved(sizes.middle[0], sizes.middle[1]), halved(sizes.middle[2], sizes.middle[3]));
    UNROLL for (int each = 1; each < LANES / 4; each *= 2) middle = halved(middle, middle);
    UNROLL for (int each = 1; each < LANES; each *= 2) sizes.tile = halved(sizes.tile, sizes.tile);
    bool even = true;
    UNROLL for (int i = 0; i < 4; i++) even &=
        middle[i * LANES / 4] * WINOGRAD_RANGE >= sizes.tile[0];
    return even;
}

float KERNEL(greatest_scaled)(const float *x, const float *gains, int64_t channels) {
    Vec sizes = v_zero();
    EACH_VECTOR(channels, sizes = v_max(v_abs(v_load_part(x + i, n)) * v_load(gains + i), sizes));
    UNROLL for (int each = 1; each < LANES; each *= 2) sizes = halved(sizes, sizes);
    return sizes[0];
}

float KERNEL(raise_gains)(float *gains, int64_t *used, const float *filter, int64_t channels) {
    Vec sizes = v_zero();
    Ints counts = {0};
    EACH_VECTOR(9 * channels, const Vec size = v_abs(v_load_part(filter + i, n));
                sizes = v_max(size, sizes); counts -= (Ints)size != 0);
    *used = 0;
    for (int i = 0; i < LANES; i++)
        *used += counts[i];
    const float greatest = v_greatest(sizes);
    EACH_VECTOR(channels, {
        Vec size = v_zero();
        UNROLL for (int tap = 0; tap < 9; tap++) size =
            v_max(v_abs(v_load_part(filter + tap * channels + i, n)), size);
        v_store(gains + i, v_max(size / greatest, v_load(gains + i)));
    });
    return greatest;
}

INLINE void transform_products(int side, Vec *out, const Vec *m) {
    if (side == 2) {
        out[0] = m[0] + m[1] + m[2];
        out[1] = m[1] - m[2] + m[3];
        return;
    }
    const Vec even_p = m[1] + m[2], odd_p = m[1] - m[2], even_q = m[3] + m[4], odd_q = m[3] - m[4];
    out[0] = m[0] + even_p + even_q;
    out[1] = scaled_plus(odd_p, P, odd_q * Q);
    out[2] = scaled_plus(even_p, P * P, even_q * (Q * Q));
    out[3] = scaled_plus(odd_p, P * P * P, scaled_plus(odd_q, Q * Q * Q, m[5]));
}

/* Gives the sum of the results before their epilogue, which is finite only if they all are. */
INLINE Vec output_vector(int side, const WinogradTile *tile, int64_t column, int n) {
    const int span = side + 2;
    Vec down[MOST][MOST], line[MOST], result[MOST], total = v_zero();
    UNROLL for (int x = 0; x < span; x++) {
        UNROLL for (int y = 0; y < span; y++) {
            line[y] = v_load(tile->products + (y * span + x) * tile->product_stride + column);
        }
        transform_products(side, down[x], line);
    }
    const Vec bias = tile->bias ? v_load_part(tile->bias + column, n) : v_zero();
    const Vec low = v_set(tile->low), high = v_set(tile->high);
    UNROLL for (int y = 0; y < side; y++) {
        UNROLL for (int x = 0; x < span; x++) line[x] = down[x][y];
        transform_products(side, result, line);
        total += (result[0] + result[1]) + (side == 2 ? v_zero() : result[2] + result[3]);
        UNROLL for (int x = 0; x < side; x++) {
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

bool KERNEL(winograd_output)(int side, const WinogradTile *tile) {
    Vec total = v_zero();
    if (side == 2)
        EACH_VECTOR(tile->columns, total += output_vector(2, tile, i, n));
    else
        EACH_VECTOR(tile->columns, total += output_vector(4, tile, i, n));
    return v_total(total * 0) == 0;
}
