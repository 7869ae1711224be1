#include <math.h>

#include "kernels/quantized/load_store.h"

INLINE Vec load_plane(Storage storage, const Plane *plane, int64_t row, int64_t column, int count) {
    if (plane->repeats)
        return v_set(load_steps(storage, &plane->quant, plane->data, row * plane->stride, 1)[0]);
    return load_steps(storage, &plane->quant, plane->data, row * plane->stride + column, count);
}

INLINE void store_plane(Storage storage, const Plane *plane, int64_t row, int64_t column, Vec steps,
                        int count) {
    store_steps(storage, &plane->quant, plane->data, row * plane->stride + column, steps, count);
}

/* Floats are divided by the scale: its reciprocal would move results that lie halfway. */
INLINE void requantize_as(Storage to, Storage from, Plane out, Plane x, int64_t rows,
                          int64_t columns) {
    const float ratio = scale_ratio(&x.quant, &out.quant);
    for (int64_t row = 0; row < rows; row++)
        EACH_VECTOR(columns, Vec steps = load_plane(from, &x, row, i, n);
                    steps = from == STORAGE_FLOAT ? steps / out.quant.scale : steps * ratio;
                    store_plane(to, &out, row, i, steps, n));
}

static void quantize_bytes(Plane out, Plane x, int64_t rows, int64_t columns) {
    const Vec high = v_set(UINT8_MAX - out.quant.zero);
    const int64_t whole = columns / (4 * LANES) * (4 * LANES);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < whole; i += 4 * LANES) {
            Vec steps[4];
            UNROLL for (int v = 0; v < 4; v++) {
                const Vec real = v_load((const float *)x.data + row * x.stride + i + v * LANES);
                steps[v] = v_select(v_equal(real, real), real, v_zero()) / out.quant.scale;
                steps[v] = v_min(steps[v], high);
            }
            b_store(out.data + row * out.stride + i,
                    narrow(steps, out.quant.zero, 0) ^ (uint8_t)out.quant.flip, 0, 4, 4 * LANES);
        }
    }
    out.data += whole;
    x.data += whole * FLOAT_BYTES;
    requantize_as(STORAGE_BYTE, STORAGE_FLOAT, out, x, rows, columns - whole);
}

void KERNEL(requantize)(const Plane *out, const Plane *x, int64_t rows, int64_t columns) {
    const Storage to = out->quant.storage, from = x->quant.storage;
    if (to == STORAGE_BYTE && from == STORAGE_FLOAT && !x->repeats)
        quantize_bytes(*out, *x, rows, columns);
    else if (to == STORAGE_FLOAT && from == STORAGE_BYTE)
        requantize_as(STORAGE_FLOAT, STORAGE_BYTE, *out, *x, rows, columns);
    else if (to == STORAGE_FLOAT && from == STORAGE_INT32)
        requantize_as(STORAGE_FLOAT, STORAGE_INT32, *out, *x, rows, columns);
    else
        requantize_as(to, from, *out, *x, rows, columns);
}

INLINE Vec apply(Binary binary, Vec a, Vec b) {
    switch (binary) {
    case BINARY_ADD:
        return a + b;
    case BINARY_SUB:
        return a - b;
    case BINARY_MAXIMUM:
        return v_maximum(a, b);
    case BINARY_MINIMUM:
        return v_minimum(a, b);
    case BINARY_MUL:
        return a * b;
    case BINARY_DIV:
        return a / b;
    default:
        return v_select(v_less(a, v_zero()), a * b, a);
    }
}

/* The output's scale is folded into those of the operands. */
static void combine_any(Binary binary, Plane out, Plane a, Plane b, int64_t rows, int64_t columns) {
    const float a_scale = scale_ratio(&a.quant, &out.quant);
    const float b_scale = binary < BINARY_MUL ? scale_ratio(&b.quant, &out.quant) : b.quant.scale;
    for (int64_t row = 0; row < rows; row++)
        EACH_VECTOR(columns, const Vec x = load_plane(a.quant.storage, &a, row, i, n) * a_scale;
                    const Vec y = load_plane(b.quant.storage, &b, row, i, n) * b_scale;
                    store_plane(out.quant.storage, &out, row, i, apply(binary, x, y), n));
}

/* For sums and products of bytes whose scales cannot make NaN. */
typedef struct ByteTerms {
    QuantParams a, b, out;
    float a_scale, b_scale;
} ByteTerms;

/* `vectors` vectors from `at` on, of which the last has `count` elements. */
INLINE void combine_vectors(const ByteTerms *t, bool adds, char *out, const char *a, const char *b,
                            int64_t at, int vectors, int count) {
    Vec steps[4] = {0};
    UNROLL for (int v = 0; v < vectors; v++) {
        const int n = v < vectors - 1 ? LANES : count;
        const Vec x = load_steps(STORAGE_BYTE, &t->a, a, at + v * LANES, n);
        const Vec y = load_steps(STORAGE_BYTE, &t->b, b, at + v * LANES, n);
        steps[v] = adds ? v_fma(x, v_set(t->a_scale), y * t->b_scale) : x * y * t->a_scale;
        steps[v] = v_min(steps[v], v_set(UINT8_MAX - t->out.zero));
    }
    b_store(out + at, narrow(steps, t->out.zero, 0) ^ (uint8_t)t->out.flip, 0, vectors,
            (vectors - 1) * LANES + count);
}

INLINE void combine_bytes(ByteTerms t, bool adds, Plane out, Plane a, Plane b, int64_t rows,
                          int64_t columns) {
    for (; rows > 0; rows--, out.data += out.stride, a.data += a.stride, b.data += b.stride) {
        int64_t i = 0;
        for (; i + 4 * LANES <= columns; i += 4 * LANES)
            combine_vectors(&t, adds, out.data, a.data, b.data, i, 4, LANES);
        for (; i + 2 * LANES <= columns; i += 2 * LANES)
            combine_vectors(&t, adds, out.data, a.data, b.data, i, 2, LANES);
        for (; i < columns; i += LANES)
            combine_vectors(&t, adds, out.data, a.data, b.data, i, 1,
                            (int)lesser(LANES, columns - i));
    }
}

static bool is_byte_runs(const Plane *plane) {
    return plane->quant.storage == STORAGE_BYTE && !plane->repeats;
}

void KERNEL(combine_planes)(Binary binary, const Plane *out, const Plane *a, const Plane *b,
                            int64_t rows, int64_t columns) {
    ByteTerms terms = {a->quant, b->quant, out->quant, scale_ratio(&a->quant, &out->quant),
                       scale_ratio(&b->quant, &out->quant)};
    if (binary == BINARY_SUB)
        terms.b_scale = -terms.b_scale;
    if (binary == BINARY_MUL)
        terms.a_scale *= b->quant.scale;
    const bool bytes = is_byte_runs(out) && is_byte_runs(a) && is_byte_runs(b) &&
                       isfinite((terms.a_scale + fabsf(terms.b_scale)) * UINT8_MAX);
    if (bytes && (binary == BINARY_ADD || binary == BINARY_SUB))
        combine_bytes(terms, true, *out, *a, *b, rows, columns);
    else if (bytes && binary == BINARY_MUL)
        combine_bytes(terms, false, *out, *a, *b, rows, columns);
    else
        combine_any(binary, *out, *a, *b, rows, columns);
}
