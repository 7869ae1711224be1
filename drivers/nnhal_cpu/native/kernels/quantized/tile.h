/* The register tile of integer products, and what is done with its sums. */
#pragma once

#include "kernels/quantized/declarations.h"

/* The heights of tiles of TILE_VECTORS, and of fewer. Without VNNI, products need registers too. */
#ifdef HAS_DOT_BYTES
enum { FULL_ROWS = 6, TALL_ROWS = 8 };
#else
enum { FULL_ROWS = 4, TALL_ROWS = 6 };
#endif

enum { VECTOR_BYTES = sizeof(Vec) };

typedef Ints Sums[TALL_ROWS][TILE_VECTORS];

/* All rows of a block against one panel. */
typedef struct Pass {
    Block block; /* narrowed to the panel; `panels` is at its terms */
    const char *starts, *weights;
    const Ints *zero_sums; /* optional, for each row */
    Ending ending;
} Pass;

/* In functions whose `rows` and `vectors` are constants once they are inlined. */
#define EACH_SUM UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)

INLINE Ints dot(Form form, Ints sums, Ints x, Ints weights) {
#ifdef HAS_DOT_BYTES
    if (form == FORM_BYTES)
        return dot_bytes(sums, x, weights);
#endif
    (void)form;
    return dot_words(sums, x, weights);
}

/* `ahead` runs through the next panel, a line for each step, so that it arrives in the meantime. */
INLINE void add_products(Sums sums, const Pass *pass, int64_t row, uintptr_t ahead, Form form,
                         bool by_column, int rows, int vectors) {
    const Block *block = &pass->block;
    const char *x[TALL_ROWS], *weights = pass->weights;
    UNROLL for (int r = 0; r < rows; r++) x[r] = block->x + block->row_offsets[row + r];
    int64_t segment = 0;
    do {
        int64_t at = block->segment_offsets[segment];
        const int64_t end = at + block->steps * STEP;
        do {
            Ints w[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) w[v] = i_load(weights + v * VECTOR_BYTES);
            EACH_SUM sums[r][v] =
                dot(form, sums[r][v],
                    by_column ? i_load(x[r] + at + v * VECTOR_BYTES) : i_repeat(x[r] + at), w[v]);
            weights += vectors * VECTOR_BYTES;
            if (!by_column && vectors == TILE_VECTORS) {
                __builtin_prefetch((const void *)ahead, 0, 2);
                ahead += VECTOR_BYTES;
            }
        } while (!by_column && (at += STEP) != end);
    } while (++segment < block->segments);
}

INLINE int lanes_used(int columns, int v, int vectors) {
    return v < vectors - 1 ? LANES : columns - v * LANES;
}

INLINE Vec scaled(Ints sums, const float *terms, int v, int vectors) {
    return v_fma(to_floats(sums), v_load(terms + (TERM_SCALE * vectors + v) * LANES),
                 v_load(terms + (TERM_OFFSET * vectors + v) * LANES));
}

INLINE void store_sums(Sums sums, const Block *block, int64_t row, bool scales, int rows,
                       int vectors) {
    const int64_t stride = block->out_stride;
    const int columns = (int)block->columns;
    float *out = (float *)block->out + row * stride;
    if (scales)
        EACH_SUM sums[r][v] = (Ints)scaled(sums[r][v], (const float *)block->panels, v, vectors);
    EACH_SUM v_store_part(out + r * stride + v * LANES, (Vec)sums[r][v],
                          lanes_used(columns, v, vectors));
}

/* The product is rounded before the residual is added, as it would be if it were stored. */
INLINE Vec with_residual(const Finish *finish, Vec own, const uint8_t *residual, int count) {
    own = v_clamp(own, v_set(finish->own.low - finish->own.zero),
                  v_set(finish->own.high - finish->own.zero));
    const Vec other = v_fma(to_floats(i_load_bytes(residual, count) ^ finish->residual_flip),
                            v_set(finish->residual_scale), v_set(finish->residual_offset));
    return v_fma((own + WHOLE) - WHOLE, v_set(finish->own_scale), other);
}

/* Four vectors are narrowed together, so those of a narrow tile come from several rows. */
INLINE void store_bytes(Sums sums, const Block *block, const Finish *finish, int64_t row, bool adds,
                        int rows, int vectors) {
    const int quarters = vectors == 3 ? 4 : vectors, columns = (int)block->columns;
    const int together = 4 / quarters;
    const int64_t stride = block->out_stride;
    const Levels levels = adds ? finish->sum : finish->own;
    const float *terms = (const float *)block->panels;
    const uint8_t *residual = adds ? block->residual + row * stride : NULL;
    char *out = block->out + row * stride;
    UNROLL for (int first = 0; first < rows; first += together) {
        Vec steps[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const int r = first + i / quarters, v = i % quarters;
            steps[i] = v_zero();
            if (r >= rows || v >= vectors)
                continue;
            Vec x = scaled(sums[r][v], terms, v, vectors);
            if (adds)
                x = with_residual(finish, x, residual + r * stride + v * LANES,
                                  lanes_used(columns, v, vectors));
            steps[i] = v_min(x, v_set(levels.high - levels.zero));
        }
        const Bytes bytes = narrow(steps, levels.zero, levels.low) ^ (uint8_t)finish->flip;
        UNROLL for (int i = 0; i < together; i++) {
            if (first + i < rows)
                b_store(out + (first + i) * stride, bytes, i * quarters, quarters, columns);
        }
    }
}

INLINE void run_tile(const Pass *pass, const Finish *finish, int64_t row, uintptr_t ahead,
                     Form form, bool by_column, int rows, int vectors) {
    Sums sums;
    EACH_SUM sums[r][v] = i_load(pass->starts + v * VECTOR_BYTES);
    if (form == FORM_BYTES && !by_column && pass->zero_sums)
        EACH_SUM sums[r][v] = (Ints)((Bits)sums[r][v] - (Bits)pass->zero_sums[row + r]);
    add_products(sums, pass, row, ahead, form, by_column, rows, vectors);
    if (pass->ending != ENDING_BYTES)
        store_sums(sums, &pass->block, row, pass->ending == ENDING_FLOATS, rows, vectors);
    else if (!by_column && pass->block.residual)
        store_bytes(sums, &pass->block, finish, row, true, rows, vectors);
    else
        store_bytes(sums, &pass->block, finish, row, false, rows, vectors);
}
