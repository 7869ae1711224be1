#include <stdalign.h>

#include "kernels/quantized/load_store.h"
#include "kernels/quantized/tile.h"

/* So many steps of 32768 * 255 twice over still fit int32. */
enum { SAFE_STEPS = 128, WIDE_ROWS = 24 };

/* Two steps at a time leave registers for no more. */
enum { BOUNDED_ROWS = 4 };

/* Only with products of bytes are there registers enough to run the epilogue on a tile where it is.
 */
enum { STORES_FROM_REGISTERS = MULTIPLIES_BYTES };

/* All rows of a block against one panel. */
typedef struct Pass {
    Block block; /* narrowed to the panel; `panels` is at its terms */
    const char *starts, *weights;
    const Ints *zero_sums; /* optional, for each row */
    OutputMode output_mode;
    Ints *sums; /* unless STORES_FROM_REGISTERS, where rows of TILE_VECTORS go */
} Pass;

INLINE Ints dot(Form form, Ints sums, Ints x, Ints weights) {
    return form == FORM_BYTES ? dot_bytes(sums, x, weights) : dot_words(sums, x, weights);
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

INLINE void run_tile(const Pass *pass, const OutputStage *output_stage, int64_t row,
                     uintptr_t ahead, Form form, bool by_column, int rows, int vectors) {
    Sums sums;
    EACH_SUM sums[r][v] = i_load(pass->starts + v * VECTOR_BYTES);
    if (form == FORM_BYTES && !by_column && pass->zero_sums)
        EACH_SUM sums[r][v] = (Ints)((Bits)sums[r][v] - (Bits)pass->zero_sums[row + r]);
    add_products(sums, pass, row, ahead, form, by_column, rows, vectors);
    EACH_SUM KEEP_IN_REGISTER(sums[r][v]);
    if (STORES_FROM_REGISTERS) {
        const DynamicParams *dynamic =
            !by_column && pass->block.dynamic ? pass->block.dynamic + row : NULL;
        store_tile(sums, &pass->block,
                   &(TileEpilogue){output_stage, pass->output_mode, form, !by_column, dynamic, 1},
                   row, rows, vectors);
    } else {
        Ints *out = pass->sums + row * TILE_VECTORS;
        EACH_SUM out[r * TILE_VECTORS + v] = sums[r][v];
    }
}

INLINE void run_tiles(const Pass *pass, Form form, bool by_column, int vectors) {
    const OutputStage output_stage = *pass->block.output_stage;
    const int tall = vectors == TILE_VECTORS ? FULL_ROWS : TALL_ROWS;
    const int64_t rows = pass->block.rows;
    const int64_t reach = pass->block.segments * pass->block.steps * VECTOR_BYTES;
    const uintptr_t next = (uintptr_t)pass->weights + vectors * reach;
    /* Without an instruction for them, bytes are only for single rows. */
    const bool tiles = MULTIPLIES_BYTES || form != FORM_BYTES;
    int64_t row = 0;
    for (int64_t tile = 0; tiles && row + tall <= rows; row += tall, tile++)
        run_tile(pass, &output_stage, row, next + lesser(tile, vectors) * reach, form, by_column,
                 tall, vectors);
    for (; tiles && !STORES_FROM_REGISTERS && row + 4 <= rows; row += 4)
        run_tile(pass, &output_stage, row, next, form, by_column, 4, vectors);
    for (; tiles && row + 3 <= rows; row += 3)
        run_tile(pass, &output_stage, row, next, form, by_column, 3, vectors);
    for (; row < rows; row++)
        run_tile(pass, &output_stage, row, next, form, by_column, 1, vectors);
}

INLINE void run_bounded_tile(const Pass *pass, int64_t row, uintptr_t ahead, int rows,
                             int vectors) {
    const Block *block = &pass->block;
    const char *x[BOUNDED_ROWS], *weights = pass->weights;
    Sums sums;
    UNROLL for (int r = 0; r < rows; r++) x[r] = block->x + block->row_offsets[row + r];
    EACH_SUM sums[r][v] = i_load(pass->starts + v * VECTOR_BYTES);
    int64_t segment = 0;
    do {
        int64_t at = block->segment_offsets[segment];
        const int64_t end = at + block->steps * STEP;
        do {
            Ints w[2 * TILE_VECTORS];
            UNROLL for (int v = 0; v < 2 * vectors; v++) w[v] = i_load(weights + v * VECTOR_BYTES);
            UNROLL for (int r = 0; r < rows; r++) {
                const Ints inputs[2] = {i_repeat(x[r] + at), i_repeat(x[r] + at + STEP)};
                UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
                    dot_bounded(sums[r][v], inputs, w[v], w[vectors + v]);
            }
            weights += 2 * vectors * VECTOR_BYTES;
            __builtin_prefetch((const void *)ahead, 0, 2);
            ahead += 2 * VECTOR_BYTES;
        } while ((at += 2 * STEP) != end);
    } while (++segment < block->segments);
    EACH_SUM KEEP_IN_REGISTER(sums[r][v]);
    Ints *out = pass->sums + row * TILE_VECTORS;
    EACH_SUM out[r * TILE_VECTORS + v] = sums[r][v];
}

INLINE void run_bounded_tiles(const Pass *pass, int vectors) {
    const int64_t rows = pass->block.rows,
                  reach = pass->block.segments * pass->block.steps * VECTOR_BYTES;
    const uintptr_t next = (uintptr_t)pass->weights + vectors * reach;
    int64_t row = 0;
    for (int64_t tile = 0; row + BOUNDED_ROWS <= rows; row += BOUNDED_ROWS, tile++)
        run_bounded_tile(pass, row, next + lesser(tile, vectors - 1) * reach, BOUNDED_ROWS,
                         vectors);
    for (; row + 2 <= rows; row += 2)
        run_bounded_tile(pass, row, next, 2, vectors);
    for (; row < rows; row++)
        run_bounded_tile(pass, row, next, 1, vectors);
}

static void pass_bounded(const Pass *pass) {
    FOR_WIDTH(pass->block.columns, run_bounded_tiles(pass, vectors));
}

#define EACH_WIDTH(X, ...) X(__VA_ARGS__, 1) X(__VA_ARGS__, 2) X(__VA_ARGS__, 3) X(__VA_ARGS__, 4)
#define EACH_FORM(X, by_column) EACH_WIDTH(X, BYTES, by_column) EACH_WIDTH(X, WORDS, by_column)

#define DEFINE(form, by_column, vectors)                                                           \
    static void pass_##form##_##by_column##_##vectors(const Pass *pass) {                          \
        if (vectors <= TILE_VECTORS)                                                               \
            run_tiles(pass, FORM_##form, by_column, lesser(vectors, TILE_VECTORS));                \
    }
EACH_FORM(DEFINE, 0)
EACH_FORM(DEFINE, 1)

static void run_pass(Pass *pass) {
#define ENTRY(form, by_column, vectors)                                                            \
    [FORM_##form][by_column][vectors - 1] = pass_##form##_##by_column##_##vectors,
    static void (*const passes[2][2][4])(const Pass *) = {EACH_FORM(ENTRY, 0) EACH_FORM(ENTRY, 1)};
    const Block *block = &pass->block;
    const bool whole_rows = pass->output_mode == OUTPUT_SUMS && block->columns == PANEL &&
                            block->out_stride == PANEL && (uintptr_t)block->out % VECTOR_BYTES == 0;
    Ints sums[STORES_FROM_REGISTERS ? 1 : MOST_ROWS * TILE_VECTORS];
    pass->sums = whole_rows ? (Ints *)block->out : sums;
    if (MULTIPLIES_BOUNDED && block->bounded)
        pass_bounded(pass);
    else
        passes[block->form][block->by_column][(block->columns - 1) / LANES](pass);
    if (!STORES_FROM_REGISTERS && !whole_rows)
        KERNEL(store_rows)(sums, block,
                           &(TileEpilogue){block->output_stage, pass->output_mode, block->form,
                                           true, block->dynamic, 1},
                           0, block->rows);
    pass->sums = NULL;
}

static const alignas(CACHE_LINE) int32_t zeros[PANEL];

/* Adds up, for the rows of `pass`, the sums of parts of the depth that cannot overflow. */
static void gather_wide(double totals[WIDE_ROWS][PANEL], const Pass *pass, int64_t width) {
    alignas(CACHE_LINE) int32_t sums[WIDE_ROWS][PANEL];
    const Block *block = &pass->block;
    Pass part = {*block, (const char *)zeros, pass->weights, .output_mode = OUTPUT_SUMS};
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

INLINE Ints scale_wide(const OutputStage *output_stage, const double *totals,
                       const double *scales) {
    const double zero = output_stage->own.zero;
    const double low = output_stage->own.low - zero, high = output_stage->own.high - zero;
    double steps[LANES];
    for (int i = 0; i < LANES; i++)
        steps[i] = totals[i] * scales[i];
    if (output_stage->storage == STORAGE_FLOAT) {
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
    return i_load(levels) ^ output_stage->flip;
}

static void run_wide(const Pass *pass) {
    alignas(CACHE_LINE) double totals[WIDE_ROWS][PANEL];
    const Block *block = &pass->block;
    const OutputStage output_stage = *block->output_stage;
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
                        store_bits(output_stage.storage, block->out,
                                   (row + r) * block->out_stride + i,
                                   scale_wide(&output_stage, totals[r] + i, scales + i), n));
    }
}

static void sum_zero_panel(Ints *sums, const Block *block) {
    Pass pass = {*block, (const char *)zeros, block->zero_panel + TERM_ROWS * VECTOR_BYTES,
                 .output_mode = OUTPUT_SUMS};
    pass.block.out = (char *)sums;
    pass.block.dynamic = NULL;
    pass.block.columns = pass.block.out_stride = LANES;
    run_pass(&pass);
}

void KERNEL(multiply_block)(const Block *block) {
    Ints zero_sums[MOST_ROWS];
    const OutputStage *output_stage = block->output_stage;
    Pass pass = {*block, .output_mode = output_stage->output_mode};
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
        pass.block.out = block->out + column * storage_size(output_stage->storage);
        pass.block.residual = block->residual ? block->residual + column : NULL;
        if (output_stage->output_mode == OUTPUT_WIDE)
            run_wide(&pass);
        else
            run_pass(&pass);
    }
}
