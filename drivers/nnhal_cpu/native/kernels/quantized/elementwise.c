#include "kernels/quantized/coding.h"

INLINE Vec load_plane(Storage storage, const Plane *plane, int64_t row, int64_t column, int count) {
    if (plane->repeats)
        return v_set(load_steps(storage, &plane->coding, plane->data, row * plane->stride, 1)[0]);
    return load_steps(storage, &plane->coding, plane->data, row * plane->stride + column, count);
}

INLINE void store_plane(Storage storage, const Plane *plane, int64_t row, int64_t column, Vec steps,
                        int count) {
    store_steps(storage, &plane->coding, plane->data, row * plane->stride + column, steps, count);
}

/* Floats are divided by the scale: its reciprocal would move results that lie halfway. */
INLINE void recode_as(Storage to, Storage from, Plane out, Plane x, int64_t rows, int64_t columns) {
    const float ratio = scale_ratio(&x.coding, &out.coding);
    for (int64_t row = 0; row < rows; row++)
        EACH_VECTOR(columns, Vec steps = load_plane(from, &x, row, i, n);
                    steps = from == STORAGE_FLOAT ? steps / out.coding.scale : steps * ratio;
                    store_plane(to, &out, row, i, steps, n));
}

void KERNEL(recode)(const Plane *out, const Plane *x, int64_t rows, int64_t columns) {
    const Storage to = out->coding.storage, from = x->coding.storage;
    if (to == STORAGE_BYTE && from == STORAGE_FLOAT)
        recode_as(STORAGE_BYTE, STORAGE_FLOAT, *out, *x, rows, columns);
    else if (to == STORAGE_FLOAT && from == STORAGE_BYTE)
        recode_as(STORAGE_FLOAT, STORAGE_BYTE, *out, *x, rows, columns);
    else
        recode_as(to, from, *out, *x, rows, columns);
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
INLINE void combine_as(Binary binary, bool bytes, Plane out, Plane a, Plane b, int64_t rows,
                       int64_t columns) {
#define STORAGE(plane) (bytes ? STORAGE_BYTE : plane.coding.storage)
    const float a_scale = scale_ratio(&a.coding, &out.coding);
    const float b_scale =
        binary < BINARY_MUL ? scale_ratio(&b.coding, &out.coding) : b.coding.scale;
    for (int64_t row = 0; row < rows; row++)
        EACH_VECTOR(columns, const Vec x = load_plane(STORAGE(a), &a, row, i, n) * a_scale;
                    const Vec y = load_plane(STORAGE(b), &b, row, i, n) * b_scale;
                    store_plane(STORAGE(out), &out, row, i, apply(binary, x, y), n));
}

void KERNEL(combine_planes)(Binary binary, const Plane *out, const Plane *a, const Plane *b,
                            int64_t rows, int64_t columns) {
    const bool bytes = out->coding.storage == STORAGE_BYTE && a->coding.storage == STORAGE_BYTE &&
                       b->coding.storage == STORAGE_BYTE;
    if (bytes && binary == BINARY_ADD)
        combine_as(BINARY_ADD, true, *out, *a, *b, rows, columns);
    else if (bytes && binary == BINARY_MUL)
        combine_as(BINARY_MUL, true, *out, *a, *b, rows, columns);
    else
        combine_as(binary, false, *out, *a, *b, rows, columns);
}
