#include <stdalign.h>

#include "kernels/quantized/coding.h"
#include "kernels/quantized/tile.h"

/* So many steps of 32768 * 255 twice over still fit int32. */
enum { SAFE_STEPS = 128, WIDE_ROWS = 24 };

INLINE void run_tiles(const Pass *pass, Form form, bool by_column, int vectors) {
    const Finish finish = *pass->block.finish;
    const int tall = vectors == TILE_VECTORS ? FULL_ROWS : TALL_ROWS;
    const int64_t rows = pass->block.rows;
    const int64_t reach = pass->block.segments * pass->block.steps * VECTOR_BYTES;
    const uintptr_t next = (uintptr_t)pass->weights + vectors * reach;
    int64_t row = 0;
    for (int64_t tile = 0; row + tall <= rows; row += tall, tile++)
        run_tile(pass, &finish, row, next + lesser(tile, vectors) * reach, form, by_column, tall,
                 vectors);
    for (; row + 3 <= rows; row += 3)
        run_tile(pass, &finish, row, next, form, by_column, 3, vectors);
    for (; row < rows; row++)
        run_tile(pass, &finish, row, next, form, by_column, 1, vectors);
}

#define EACH_WIDTH(X, ...) X(__VA_ARGS__, 1) X(__VA_ARGS__, 2) X(__VA_ARGS__, 3) X(__VA_ARGS__, 4)
#ifdef HAS_DOT_BYTES
#define EACH_FORM(X, by_column) EACH_WIDTH(X, BYTES, by_column) EACH_WIDTH(X, WORDS, by_column)
#else
#define EACH_FORM(X, by_column) EACH_WIDTH(X, WORDS, by_column)
#endif

#define DEFINE(form, by_column, vectors)                                                           \
    static void pass_##form##_##by_column##_##vectors(const Pass *pass) {                          \
        if (vectors <= TILE_VECTORS)                                                               \
            run_tiles(pass, FORM_##form, by_column, lesser(vectors, TILE_VECTORS));                \
    }
EACH_FORM(DEFINE, 0)
EACH_FORM(DEFINE, 1)

static void run_pass(const Pass *pass) {
#define ENTRY(form, by_column, vectors)                                                            \
    [FORM_##form][by_column][vectors - 1] = pass_##form##_##by_column##_##vectors,
    static void (*const passes[2][2][4])(const Pass *) = {EACH_FORM(ENTRY, 0) EACH_FORM(ENTRY, 1)};
    const Block *block = &pass->block;
    passes[block->form][block->by_column][(block->columns - 1) / LANES](pass);
}

static const alignas(CACHE_LINE) int32_t zeros[PANEL];

/* Adds up, for the rows of `pass`, the sums of parts of the depth that cannot overflow. */
static void gather_wide(double totals[WIDE_ROWS][PANEL], const Pass *pass, int64_t width) {
    alignas(CACHE_LINE) int32_t sums[WIDE_ROWS][PANEL];
    const Block *block = &pass->block;
    Pass part = {*block, (const char *)zeros, pass->weights, .ending = ENDING_SUMS};
    part.block.out = (char *)sums;
    part.block.out_stride = PANEL;
    part.block.columns = width;
    const int64_t together = greater(1, SAFE_STEPS / block->steps);
    for (int64_t segment = 0; segment < block->segments; segment += together) {
        part.block.segments = lesser(together, block->segments - segment);
        part.block.segment_offsets = block->segment_offsets + segment;
        for (int64_t step = 0; step < block->steps; step += SAFE_STEPS) {
            part.block.steps = lesser(SAFE_STEPS, block->steps - step);
            part.block.x = block->x + step * STEP;
            run_pass(&part);
            part.weights += part.block.segments * part.block.steps * width * STEP;
            for (int64_t r = 0; r < block->rows; r++)
                for (int64_t first = 0; first < width; first += LANES)
                    for (int i = 0; i < LANES; i++)
                        totals[r][first + i] += sums[r][first + i];
        }
    }
}

INLINE Ints scale_wide(const Finish *finish, const double *totals, const double *scales) {
    const double zero = finish->own.zero;
    const double low = finish->own.low - zero, high = finish->own.high - zero;
    double steps[LANES];
    for (int i = 0; i < LANES; i++)
        steps[i] = totals[i] * scales[i];
    if (finish->storage == STORAGE_FLOAT) {
        float reals[LANES];
        for (int i = 0; i < LANES; i++)
            reals[i] = (float)steps[i];
        return i_load(reals);
    }
    int32_t levels[LANES];
    for (int i = 0; i < LANES; i++) {
        /* Rounds all that does not saturate, and leaves the rest beyond the ends. */
        const double whole = (steps[i] + 0x1.8p52) - 0x1.8p52;
        const double above = whole > low ? whole : low;
        steps[i] = above < high ? above : high;
    }
    for (int i = 0; i < LANES; i++)
        levels[i] = (int32_t)(steps[i] + zero);
    return i_load(levels) ^ finish->flip;
}

static void run_wide(const Pass *pass) {
    alignas(CACHE_LINE) double totals[WIDE_ROWS][PANEL];
    const Block *block = &pass->block;
    const Finish finish = *block->finish;
    const int64_t width = round_up(block->columns, LANES);
    const double *starts = (const double *)block->panels, *scales = starts + width;
    for (int64_t row = 0; row < block->rows; row += WIDE_ROWS) {
        Pass part = *pass;
        part.block.rows = lesser(WIDE_ROWS, block->rows - row);
        part.block.row_offsets += row;
        for (int64_t r = 0; r < part.block.rows; r++)
            for (int64_t first = 0; first < width; first += LANES)
                memcpy(&totals[r][first], starts + first, LANES * sizeof *starts);
        gather_wide(totals, &part, width);
        for (int64_t r = 0; r < part.block.rows; r++)
            EACH_VECTOR(block->columns,
                        store_bits(finish.storage, block->out, (row + r) * block->out_stride + i,
                                   scale_wide(&finish, totals[r] + i, scales + i), n));
    }
}

static void sum_zero_panel(Ints *sums, const Block *block) {
    Pass pass = {*block, (const char *)zeros, block->zero_panel + TERM_ROWS * VECTOR_BYTES,
                 .ending = ENDING_SUMS};
    pass.block.out = (char *)sums;
    pass.block.columns = pass.block.out_stride = LANES;
    run_pass(&pass);
}

void KERNEL(multiply_block)(const Block *block) {
    Ints zero_sums[MOST_ROWS];
    const Finish *finish = block->finish;
    Pass pass = {*block, .ending = finish->ending};
    if (block->zero_panel) {
        sum_zero_panel(zero_sums, block);
        pass.zero_sums = zero_sums;
    }
    const int64_t column_bytes = (TERM_ROWS + block->segments * block->steps) * STEP;
    for (int64_t column = 0; column < block->columns; column += PANEL) {
        pass.block.columns = lesser(PANEL, block->columns - column);
        pass.block.panels = pass.starts = block->panels + column * column_bytes;
        pass.weights = pass.starts + TERM_ROWS * round_up(pass.block.columns, LANES) * STEP;
        pass.block.x = block->x + (block->by_column ? column * STEP : 0);
        pass.block.out = block->out + column * storage_size(finish->storage);
        pass.block.residual = block->residual ? block->residual + column : NULL;
        (finish->ending == ENDING_WIDE ? run_wide : run_pass)(&pass);
    }
}
