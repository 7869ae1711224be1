/* The epilogue for sums that lie in memory. Where registers are few, a product is faster without
 * this code in its own loop, and this is faster with its constants at hand. */
#include "kernels/quantized/tile.h"

INLINE void store_some(const Ints *stored, const Block *block, const TileEpilogue *epilogue,
                       int64_t row, int rows, int vectors) {
    Sums sums;
    EACH_SUM sums[r][v] = stored[r * TILE_VECTORS + v];
    store_tile(sums, block, epilogue, row, rows, vectors);
}

/* Gives the rows that it has done: a multiple of as many as make four vectors. */
INLINE int64_t store_whole_vectors(const Ints *sums, Block block, TileEpilogue epilogue,
                                   int64_t row, int64_t count, OutputMode output_mode, bool adds,
                                   int vectors) {
    const int rows = vectors > 2 ? 1 : 4 / vectors;
    const OutputStage output_stage = *epilogue.output_stage;
    Vec terms[TERM_ROWS * TILE_VECTORS];
    UNROLL for (int i = 0; i <= TERM_OFFSET * vectors + vectors - 1; i++) terms[i] =
        term(&block, 0, i, 0);
    block.panels = (const char *)terms;
    block.columns = vectors * LANES;
    epilogue.output_stage = &output_stage, epilogue.output_mode = output_mode,
    epilogue.takes_residual = adds;
    int64_t done = 0;
    for (; done + rows <= count; done += rows) {
        store_some(sums + done * TILE_VECTORS, &block, &epilogue, row + done, rows, vectors);
        if (output_mode != OUTPUT_BYTES && epilogue.dynamic)
            epilogue.dynamic += rows * epilogue.dynamic_stride;
    }
    return done;
}

INLINE void store_width(const Ints *sums, const Block *block, TileEpilogue epilogue, int64_t row,
                        int64_t count, int vectors) {
    int64_t done = 0;
    if (block->columns == vectors * LANES && epilogue.output_mode == OUTPUT_FLOATS) {
        done =
            store_whole_vectors(sums, *block, epilogue, row, count, OUTPUT_FLOATS, false, vectors);
    } else if (block->columns == vectors * LANES && epilogue.output_mode == OUTPUT_BYTES &&
               epilogue.form != FORM_FLOATS) {
        epilogue.form = FORM_WORDS;
        done = block->residual ? store_whole_vectors(sums, *block, epilogue, row, count,
                                                     OUTPUT_BYTES, true, vectors)
                               : store_whole_vectors(sums, *block, epilogue, row, count,
                                                     OUTPUT_BYTES, false, vectors);
    }
    for (const DynamicParams *dynamic = epilogue.dynamic; done < count; done++) {
        epilogue.dynamic = dynamic ? dynamic + done * epilogue.dynamic_stride : NULL;
        store_some(sums + done * TILE_VECTORS, block, &epilogue, row + done, 1, vectors);
    }
}

void KERNEL(store_rows)(const Ints *sums, const Block *block, const TileEpilogue *epilogue,
                        int64_t row, int64_t count) {
    FOR_WIDTH(block->columns, store_width(sums, block, *epilogue, row, count, vectors));
}
