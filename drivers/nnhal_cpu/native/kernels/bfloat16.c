/* Rounds the operands of products to pairs of bfloat16. */
#include "kernels/declarations.h"

#ifdef HAS_BF16

/* The rows of a panel that are packed as floats at a time. */
enum { SLICE = 64 };

/* Whole vectors are stored: the zeros past the end complete the last pair, or give way to the next
 * run. */
INLINE void round_run(uint16_t *out, const float *x, int64_t count) {
    for (; count >= 2 * LANES; count -= 2 * LANES, x += 2 * LANES, out += 2 * LANES)
        v_store((float *)out, v_pack_bf16(v_load(x), v_load(x + LANES)));
    if (count > LANES)
        v_store((float *)out, v_pack_bf16(v_load(x), v_load_part(x + LANES, (int)count - LANES)));
    else if (count > 0)
        v_store((float *)out, v_pack_bf16(v_load_part(x, (int)count), v_zero()));
}

static void convert_rows(float *out, int64_t out_stride, const Gemm *gemm) {
    const int64_t rows = gemm->rows, segments = gemm->segments, run = gemm->b.depth / segments;
    const float *const *a_rows = gemm->a_rows, *a = gemm->a;
    if (!a_rows) {
        for (int64_t row = 0, stride = gemm->a_stride; row < rows; row++)
            round_run((uint16_t *)(out + row * out_stride), a + row * stride, run);
        return;
    }
    for (int64_t row = 0; row < rows; row++, out += out_stride)
        for (int64_t s = 0; s < segments; s++)
            round_run((uint16_t *)out + s * run, a_rows[s * rows + row] + gemm->a_offset, run);
}

INLINE Vec zip_to_bf16(Vec even, Vec odd) {
    return v_pack_bf16(v_zip_low(even, odd), v_zip_high(even, odd));
}

/* For a `b` with contiguous rows, which may be of any length. It may lie at `out`. */
static void pack_contiguous(float *out, const Matrix *b) {
    const int64_t columns = b->columns, width = round_up(columns, LANES), stride = b->depth_stride;
    const float *x = b->data;
    for (int64_t left = b->depth; left > 0; left -= 2, x += 2 * stride, out += width)
        EACH_VECTOR(columns, const Vec odd = left > 1 ? v_load_part(x + stride + i, n) : v_zero();
                    v_store(out + i, zip_to_bf16(v_load_part(x + i, n), odd)));
}

static void pack_bf16_panel(float *panel, const Matrix *b) {
    if (b->column_stride == 1) {
        pack_contiguous(panel, b);
        return;
    }
    const int64_t width = round_up(b->columns, LANES);
    for (int64_t k = 0; k < b->depth; k += SLICE) {
        float floats[SLICE * PANEL];
        Matrix slice = *b;
        slice.data += k * b->depth_stride;
        slice.depth = lesser(SLICE, b->depth - k);
        KERNEL(pack_panel)(floats, &slice);
        pack_contiguous(panel + k / 2 * width, &(Matrix){floats, slice.depth, width, width, 1, 0});
    }
}

const Bf16Kernels KERNEL(bf16) = {convert_rows, pack_bf16_panel};

#endif
