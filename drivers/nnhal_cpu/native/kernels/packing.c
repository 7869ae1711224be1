#include "kernels/declarations.h"
#include "simd/stored.h"

/* Rows past `rows` read as zeros, and `stored` elements of each column are written. */
INLINE void transpose_square(float *out, int64_t out_stride, const float *x, int64_t x_stride,
                             int rows, int columns, int stored) {
    Vec square[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
        square[i] = i < rows ? v_load_part(x + i * x_stride, columns) : v_zero();
    }
    v_transpose(square);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i < columns)
            v_store_part(out + i * out_stride, square[i], stored);
    }
}

static void transpose_padded(float *out, int64_t out_stride, const float *x, int64_t x_stride,
                             int64_t rows, int64_t columns, bool padded) {
    for (int64_t row = 0; row < rows; row += LANES) {
        const int height = (int)lesser(LANES, rows - row);
        for (int64_t column = 0; column < columns; column += LANES) {
            const int width = (int)lesser(LANES, columns - column);
            float *to = out + column * out_stride + row;
            const float *from = x + row * x_stride + column;
            if (height == LANES && width == LANES)
                transpose_square(to, out_stride, from, x_stride, LANES, LANES, LANES);
            else if (out_stride == rows && rows < LANES &&
                     (columns - column - LANES) * rows >= LANES)
                /* Whole vectors are stored, as the next columns cover what spills over. */
                transpose_square(to, out_stride, from, x_stride, height, LANES, LANES);
            else
                transpose_square(to, out_stride, from, x_stride, height, width,
                                 padded ? LANES : height);
        }
    }
}

/* For the planes of a picture, which would fill too little of a square. Where they lie densely, the
 * compiler has vectors for it. */
INLINE void interleave(float *restrict out, int64_t out_stride, const float *restrict x,
                       int64_t x_stride, int rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column++) {
        UNROLL for (int row = 0; row < rows; row++) {
            out[column * out_stride + row] = x[row * x_stride + column];
        }
    }
}

void KERNEL(transpose)(float *out, int64_t out_stride, const float *x, int64_t x_stride,
                       int64_t rows, int64_t columns) {
    if (rows == 2 && out_stride == 2)
        interleave(out, 2, x, x_stride, 2, columns);
    else if (rows == 3 && out_stride == 3)
        interleave(out, 3, x, x_stride, 3, columns);
    else if (rows == 4 && out_stride == 4)
        interleave(out, 4, x, x_stride, 4, columns);
    else if (rows == 2)
        interleave(out, out_stride, x, x_stride, 2, columns);
    else if (rows == 3)
        interleave(out, out_stride, x, x_stride, 3, columns);
    else
        transpose_padded(out, out_stride, x, x_stride, rows, columns, false);
}

/* For dense columns of 16 bits. Squares that are not whole are widened first. */
INLINE void pack_halves(float *panel, const Matrix *b, int64_t width, nnhal_dtype type) {
    for (int64_t column = 0; column < b->columns; column += LANES) {
        const int64_t height = lesser(LANES, b->columns - column), stride = b->column_stride;
        const void *x = stored_at(b->data, column * stride, type);
        for (int64_t k = 0; k < b->depth; k += LANES) {
            const int64_t count = lesser(LANES, b->depth - k);
            float *to = panel + k * width + column;
            if (height == LANES && count == LANES) {
                Vec square[LANES];
                UNROLL for (int i = 0; i < LANES; i++) square[i] =
                    v_load_stored(type, x, i * stride + k, LANES);
                v_transpose(square);
                UNROLL for (int i = 0; i < LANES; i++) v_store(to + i * width, square[i]);
                continue;
            }
            float floats[LANES][LANES];
            for (int i = 0; i < height; i++)
                KERNEL(widen)(floats[i], stored_at(x, i * stride + k, type), count, type);
            transpose_padded(to, width, floats[0], LANES, height, count, true);
        }
    }
}

void KERNEL(pack_panel)(float *panel, const Matrix *b) {
    const int64_t columns = b->columns, width = round_up(columns, LANES);
    if (b->dtype == NNHAL_FLOAT16) {
        pack_halves(panel, b, width, NNHAL_FLOAT16);
        return;
    }
    if (b->dtype == NNHAL_BFLOAT16) {
        pack_halves(panel, b, width, NNHAL_BFLOAT16);
        return;
    }
    if (b->depth_stride == 1 && b->column_stride != 1) {
        transpose_padded(panel, width, b->data, b->column_stride, columns, b->depth, true);
        return;
    }
    for (int64_t k = 0; k < b->depth; k++, panel += width) {
        const float *row = b->data + k * b->depth_stride;
        if (b->column_stride == 1)
            EACH_VECTOR(columns, v_store(panel + i, v_load_part(row + i, n)));
        else
            for (int64_t i = 0; i < width; i++)
                panel[i] = i < columns ? row[i * b->column_stride] : 0;
    }
}
