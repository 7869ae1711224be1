/* A register tile of sums, and what is done with them. */
#pragma once

#include "kernels/quantized/declarations.h"

/* The heights of tiles of TILE_VECTORS, and of fewer. */
enum { FULL_ROWS = 6, TALL_ROWS = 8 };

enum { VECTOR_BYTES = sizeof(Vec) };

typedef Ints Sums[TALL_ROWS][TILE_VECTORS];

/* In functions whose `rows` and `vectors` are constants once they are inlined. */
#define EACH_SUM UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)

/* Runs the statement with `vectors` as the constant that `columns` of a panel need. */
#define FOR_WIDTH(columns, ...)                                                                    \
    UNROLL for (int vectors = 1; vectors <= TILE_VECTORS;                                          \
                vectors++) if (((columns) - 1) / LANES == vectors - 1) __VA_ARGS__

/* `block`, narrowed to the panel that starts at `column`. */
INLINE Block panel_of(const Block *block, int64_t column) {
    Block panel = *block;
    panel.columns = lesser(PANEL, block->columns - column);
    panel.panels += column * (TERM_ROWS + block->segments * block->steps) * STEP;
    panel.out += column * storage_size(block->output_stage->storage);
    panel.residual = block->residual ? block->residual + column : NULL;
    return panel;
}

INLINE int lanes_used(int columns, int v, int vectors) {
    return v < vectors - 1 ? LANES : columns - v * LANES;
}

/* What a tile's sums are, and what becomes of them. Sums of FORM_FLOATS are floats. */
typedef struct TileEpilogue {
    const OutputStage *output_stage;
    OutputMode output_mode;
    Form form;
    bool takes_residual;
    const DynamicParams *dynamic; /* optional: that of the tile's first row */
    int dynamic_stride;
} TileEpilogue;

INLINE Vec term(const Block *block, int index, int v, int vectors) {
    return v_load((const float *)block->panels + (index * vectors + v) * LANES);
}

INLINE Vec scaled(Ints sums, Form form, Vec scale, const Block *block, int v, int vectors) {
    return v_fma(form == FORM_FLOATS ? (Vec)sums : to_floats(sums), scale,
                 term(block, TERM_OFFSET, v, vectors));
}

INLINE void store_sums(Sums sums, const Block *block, const TileEpilogue *epilogue, int64_t row,
                       int rows, int vectors) {
    const int64_t stride = block->out_stride;
    const int columns = (int)block->columns;
    float *out = (float *)block->out + row * stride;
    if (epilogue->dynamic) {
        EACH_SUM {
            const DynamicParams *dynamic_params = epilogue->dynamic + r * epilogue->dynamic_stride;
            Bits sum = (Bits)sums[r][v];
            if (epilogue->form == FORM_BYTES)
                sum += (Bits)term(block, TERM_START, v, vectors) *
                       (uint32_t)(dynamic_params->zero - BYTE_SIGN - 1);
            const Vec scale = term(block, TERM_SCALE, v, vectors) * dynamic_params->scale;
            sums[r][v] = (Ints)scaled((Ints)sum, epilogue->form, scale, block, v, vectors);
        }
    } else if (epilogue->output_mode == OUTPUT_FLOATS) {
        EACH_SUM sums[r][v] = (Ints)scaled(sums[r][v], epilogue->form,
                                           term(block, TERM_SCALE, v, vectors), block, v, vectors);
    }
    EACH_SUM v_store_part(out + r * stride + v * LANES, (Vec)sums[r][v],
                          lanes_used(columns, v, vectors));
}

/* The product is rounded before the residual is added, as it would be if it were stored. */
INLINE Vec with_residual(const OutputStage *output_stage, Vec own, const uint8_t *residual,
                         int count) {
    own = v_clamp(own, v_set(output_stage->own.low - output_stage->own.zero),
                  v_set(output_stage->own.high - output_stage->own.zero));
    const Vec other =
        v_fma(to_floats(i_load_bytes(residual, count) ^ output_stage->residual_flip),
              v_set(output_stage->residual_scale), v_set(output_stage->residual_offset));
    return v_fma((own + WHOLE) - WHOLE, v_set(output_stage->own_scale), other);
}

/* Four vectors are narrowed together, so those of a narrow tile come from several rows. */
INLINE void store_bytes(Sums sums, const Block *block, const TileEpilogue *epilogue, int64_t row,
                        bool adds, int rows, int vectors) {
    const OutputStage *output_stage = epilogue->output_stage;
    const int quarters = vectors == 3 ? 4 : vectors, columns = (int)block->columns;
    const int together = 4 / quarters;
    const int64_t stride = block->out_stride;
    const Levels levels = adds ? output_stage->sum : output_stage->own;
    const uint8_t *residual = adds ? block->residual + row * stride : NULL;
    char *out = block->out + row * stride;
    UNROLL for (int first = 0; first < rows; first += together) {
        Vec steps[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const int r = first + i / quarters, v = i % quarters;
            steps[i] = v_zero();
            if (r >= rows || v >= vectors)
                continue;
            Vec x = scaled(sums[r][v], epilogue->form, term(block, TERM_SCALE, v, vectors), block,
                           v, vectors);
            if (adds)
                x = with_residual(output_stage, x, residual + r * stride + v * LANES,
                                  lanes_used(columns, v, vectors));
            steps[i] = v_min(x, v_set(levels.high - levels.zero));
        }
        const Bytes bytes = narrow(steps, levels.zero, levels.low) ^ (uint8_t)output_stage->flip;
        UNROLL for (int i = 0; i < together; i++) {
            if (first + i < rows)
                b_store(out + (first + i) * stride, bytes, i * quarters, quarters, columns);
        }
    }
}

INLINE void store_tile(Sums sums, const Block *block, const TileEpilogue *epilogue, int64_t row,
                       int rows, int vectors) {
    if (epilogue->output_mode != OUTPUT_BYTES)
        store_sums(sums, block, epilogue, row, rows, vectors);
    else if (epilogue->takes_residual && block->residual)
        store_bytes(sums, block, epilogue, row, true, rows, vectors);
    else
        store_bytes(sums, block, epilogue, row, false, rows, vectors);
}

/* As store_tile, for `count` rows of sums in memory, each of TILE_VECTORS. */
void KERNEL(store_rows)(const Ints *sums, const Block *block, const TileEpilogue *epilogue,
                        int64_t row, int64_t count);
