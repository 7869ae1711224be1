/* Ends sums that lie in memory. Where registers are few, a product is faster without this code in
 * its own loop, and this is faster with its constants at hand. */
#include "kernels/quantized/tile.h"

INLINE void end_some(const Ints *stored, const Block *block, const Ends *ends, int64_t row,
                     int rows, int vectors) {
    Sums sums;
    EACH_SUM sums[r][v] = stored[r * TILE_VECTORS + v];
    end_tile(sums, block, ends, row, rows, vectors);
}

/* Gives the rows that it has done: a multiple of as many as make four vectors. */
INLINE int64_t end_whole_vectors(const Ints *sums, Block block, Ends ends, int64_t row,
                                 int64_t count, Ending ending, bool adds, int vectors) {
    const int rows = vectors > 2 ? 1 : 4 / vectors;
    const Finish finish = *ends.finish;
    Vec terms[TERM_ROWS * TILE_VECTORS];
    UNROLL for (int i = 0; i <= TERM_OFFSET * vectors + vectors - 1; i++) terms[i] =
        term(&block, 0, i, 0);
    block.panels = (const char *)terms;
    block.columns = vectors * LANES;
    ends.finish = &finish, ends.ending = ending, ends.takes_residual = adds;
    int64_t done = 0;
    for (; done + rows <= count; done += rows) {
        end_some(sums + done * TILE_VECTORS, &block, &ends, row + done, rows, vectors);
        if (ending != ENDING_BYTES && ends.grids)
            ends.grids += rows * ends.grid_stride;
    }
    return done;
}

INLINE void end_width(const Ints *sums, const Block *block, Ends ends, int64_t row, int64_t count,
                      int vectors) {
    int64_t done = 0;
    if (block->columns == vectors * LANES && ends.ending == ENDING_FLOATS) {
        done = end_whole_vectors(sums, *block, ends, row, count, ENDING_FLOATS, false, vectors);
    } else if (block->columns == vectors * LANES && ends.ending == ENDING_BYTES &&
               ends.form != FORM_FLOATS) {
        ends.form = FORM_WORDS;
        done =
            block->residual
                ? end_whole_vectors(sums, *block, ends, row, count, ENDING_BYTES, true, vectors)
                : end_whole_vectors(sums, *block, ends, row, count, ENDING_BYTES, false, vectors);
    }
    for (const Grid *grids = ends.grids; done < count; done++) {
        ends.grids = grids ? grids + done * ends.grid_stride : NULL;
        end_some(sums + done * TILE_VECTORS, block, &ends, row + done, 1, vectors);
    }
}

void KERNEL(end_rows)(const Ints *sums, const Block *block, const Ends *ends, int64_t row,
                      int64_t count) {
    FOR_WIDTH(block->columns, end_width(sums, block, *ends, row, count, vectors));
}
