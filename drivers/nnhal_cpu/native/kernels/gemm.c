#include <math.h>

#include "kernels/tile.h"

/* One panel of a product, over one block of its depth. */
typedef struct Block {
    const Gemm *gemm;
    const float *weights;
    int64_t first_segment, segments, skipped, depth;
    float *c;
    Vec bias[TILE_VECTORS];       /* what sums start from: zeros after the first block */
    const float *addend, *target; /* the latter is prefetched: the addend, or else `c` */
    int last_lanes;               /* the columns in the panel's last vector */
    bool floors, caps;            /* the two halves of a clamp */
    uintptr_t ahead;              /* the next block's weights, which are fetched meanwhile... */
    int64_t ahead_step;           /* ...by so many bytes for each step of each tile */
} Block;

/* Runs the statement for each cell, with `p` at its place in rows that start at `first`. */
#define EACH_PLACE(first, ...)                                                                     \
    do {                                                                                           \
        __typeof__(first) line = first;                                                            \
        UNROLL for (int r = 0; r < rows; r++, line += stride) {                                    \
            OPAQUE(line);                                                                          \
            UNROLL for (int v = 0; v < vectors; v++) {                                             \
                __typeof__(first) p = line + v * LANES;                                            \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
        }                                                                                          \
    } while (0)

INLINE void store_tile(const Block *block, Tile sums, int64_t row, int rows, int vectors,
                       int last_lanes) {
    const int64_t stride = block->gemm->c_stride;
#define COLUMNS(v) ((v) == vectors - 1 ? last_lanes : LANES)
    if (block->addend)
        EACH_PLACE(block->addend + row * stride, sums[r][v] += v_load_part(p, COLUMNS(v)));
    if (block->floors) {
        const Vec low = v_set(block->gemm->activation.a);
        EACH_CELL sums[r][v] = v_max(low, sums[r][v]);
    }
    if (block->caps) {
        const Vec high = v_set(block->gemm->activation.b);
        EACH_CELL sums[r][v] = v_min(high, sums[r][v]);
    }
    EACH_PLACE(block->c + row * stride, v_store_part(p, sums[r][v], COLUMNS(v)));
}

INLINE void multiply_run(Tile sums, const float *const *a, const float *weights, int64_t depth,
                         uintptr_t ahead, int64_t ahead_step, int rows, int vectors, bool in_bf16) {
    int64_t k = 0;
    for (; k + STEPS <= depth; k += STEPS, ahead += STEPS * ahead_step) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        /* Enough for two tiles to cover a whole block. */
        if (STEPS * vectors * LANES * FLOAT_BYTES > 2 * CACHE_LINE)
            __builtin_prefetch((const void *)(ahead + CACHE_LINE), 0, 2);
        UNROLL for (int i = 0; i < STEPS; i++, weights += vectors * LANES)
            tile_step(sums, a, k + i, weights, rows, vectors, in_bf16);
    }
    for (; k < depth; k++, weights += vectors * LANES)
        tile_step(sums, a, k, weights, rows, vectors, in_bf16);
}

/* How a tile reads its rows. With little depth, looking for segments would take much of its time.
 */
typedef enum Form { FORM_SEGMENTS, FORM_DENSE, FORM_BF16, FORMS } Form;

INLINE void multiply_tile(Block *block, int64_t row, int rows, int vectors, Form form) {
    const Gemm *gemm = block->gemm;
    Tile sums;
    EACH_CELL sums[r][v] = block->bias[v];
    const int64_t stride = gemm->c_stride;
    EACH_PLACE(block->target + row * stride,
               if (v * LANES * FLOAT_BYTES % CACHE_LINE == 0) __builtin_prefetch(p, 1));
    const float *a[TILE_ROWS], *weights = block->weights;
    const int64_t depth = block->depth, ahead_step = block->ahead_step;
    for (int64_t s = 0; s < (form == FORM_SEGMENTS ? block->segments : 1); s++) {
        if (form == FORM_SEGMENTS) {
            const float *const *starts =
                gemm->a_rows + (block->first_segment + s) * gemm->rows + row;
            const int64_t skipped = block->skipped + gemm->a_offset;
            UNROLL for (int r = 0; r < rows; r++) a[r] = starts[r] + skipped;
        } else {
            const float *line = gemm->a + row * gemm->a_stride + block->skipped;
            UNROLL for (int r = 0; r < rows; r++, line += gemm->a_stride) {
                OPAQUE(line);
                a[r] = line;
            }
        }
        multiply_run(sums, a, weights, depth, block->ahead, ahead_step, rows, vectors,
                     form == FORM_BF16);
        weights += depth * vectors * LANES;
        block->ahead += depth * ahead_step;
    }
    if (block->last_lanes == LANES)
        store_tile(block, sums, row, rows, vectors, LANES);
    else
        store_tile(block, sums, row, rows, vectors, block->last_lanes);
}

#define DEFINE_FORM(name, form, rows, vectors)                                                     \
    static void name##_##rows##x##vectors(Block *block, int64_t row, int64_t count) {              \
        if (TILE_EXISTS(rows, vectors) && (form != FORM_BF16 || SUPPORTS_BF16))                    \
            for (; count > 0; count--, row += rows)                                                \
                multiply_tile(block, row, rows, vectors, form);                                    \
    }
#define DEFINE(rows, vectors)                                                                      \
    DEFINE_FORM(segments, FORM_SEGMENTS, rows, vectors)                                            \
    DEFINE_FORM(dense, FORM_DENSE, rows, vectors)                                                  \
    DEFINE_FORM(bf16, FORM_BF16, rows, vectors)
EACH_TILE_SHAPE(DEFINE)

static void multiply_block(Block *block, int64_t row, const Tiling *tiles, int vectors) {
#define ENTRY(rows, vectors)                                                                       \
    [vectors - 1][rows - 1] = {segments_##rows##x##vectors, dense_##rows##x##vectors,              \
                               bf16_##rows##x##vectors},
    static __typeof__(dense_1x1) *const shapes[4][6][FORMS] = {EACH_TILE_SHAPE(ENTRY)};
    const Form form = block->gemm->in_bf16  ? FORM_BF16
                      : block->gemm->a_rows ? FORM_SEGMENTS
                                            : FORM_DENSE;
    if (tiles->tall)
        shapes[vectors - 1][tiles->height][form](block, row, tiles->tall);
    shapes[vectors - 1][tiles->height - 1][form](block, row + tiles->tall * (tiles->height + 1),
                                                 tiles->count - tiles->tall);
}

/* The size of the equal pieces, of at most `limit`, into which `total` is cut. */
static int64_t piece_size(int64_t total, int64_t limit) {
    return total <= limit ? greater(total, 1) : ceil_div(total, ceil_div(total, limit));
}

static void find_weights(Block *block, int64_t column, int64_t columns, int64_t k, bool last) {
    const Gemm *gemm = block->gemm;
    const int64_t width = round_up(columns, LANES), depth = block->segments * block->depth;
    const float *ahead;
    if (gemm->packed) {
        block->weights = gemm->packed + column * gemm->b.depth + k * width;
        last &= column + columns == gemm->b.columns;
        ahead = last ? gemm->upcoming : block->weights + depth * width;
    } else {
        Matrix part = gemm->b;
        part.data =
            stored_at(part.data, k * part.depth_stride + column * part.column_stride, part.dtype);
        part.depth = depth;
        part.columns = columns;
        KERNEL(pack_panel)(gemm->scratch, &part);
        block->weights = gemm->scratch;
        /* Dense columns are followed by those of the next panel. */
        const int64_t next = (column + PANEL) * part.column_stride + k * PANEL;
        ahead = part.dtype
                    ? (const void *)((uintptr_t)gemm->b.data + next * stored_size(part.dtype))
                    : NULL;
    }
    /* One tile consumes weights as fast as they come, which the hardware foresees by itself. */
    const int64_t tiles = ceil_div(gemm->rows, TILE_ROWS);
    block->ahead_step =
        ahead && tiles > 1 ? ceil_div(width * stored_size(gemm->b.dtype), tiles) : 0;
    block->ahead = (uintptr_t)(block->ahead_step ? ahead : block->weights);
}

/* Beyond this depth, even the sum of the blocks would lose precision. It moves to doubles whenever
 * it has so many terms, which takes room for the rows at hand. */
enum { LONG_DEPTH = 128 * DEPTH_BLOCK, LONG_ROWS = 48 };

static void add_to_totals(double *totals, float *c, int64_t stride, int64_t rows, int64_t columns) {
    for (; rows > 0; rows--, c += stride, totals += PANEL)
        for (int64_t i = 0; i < columns; i++)
            c[i] = (float)(totals[i] += c[i]);
}

/* One panel of so many rows from `row` on. `totals` is for a long depth, and starts as zeros. */
INLINE void multiply_panel(const Gemm *gemm, int64_t column, int64_t row, int64_t rows,
                           const Tiling *tiles, int64_t run_block, int64_t segment_block,
                           double *totals) {
    const int64_t run = gemm->b.depth / gemm->segments;
    const int64_t columns = lesser(PANEL, gemm->b.columns - column);
    const Function function = gemm->activation.function;
    Block block = {.gemm = gemm, .c = gemm->c + column, .last_lanes = (columns - 1) % LANES + 1};
    float *results = block.c + row * gemm->c_stride;
    block.addend = gemm->addend ? gemm->addend + column : NULL;
    if (gemm->bias)
        EACH_VECTOR(columns, block.bias[i / LANES] = v_load_part(gemm->bias + column + i, n));
    int64_t k = 0, moved = 0;
    for (bool last = false; !last;) {
        block.segments = lesser(segment_block, gemm->segments - block.first_segment);
        block.depth = lesser(run_block, run - block.skipped);
        last = k + block.segments * block.depth == gemm->b.depth;
        find_weights(&block, column, columns, k, last);
        block.target = block.addend ? block.addend : block.c;
        block.floors = last && function == FUNCTION_CLAMP && !totals;
        block.caps = block.floors && gemm->activation.b != INFINITY;
        multiply_block(&block, row, tiles, (int)ceil_div(columns, LANES));
        memset(block.bias, 0, sizeof block.bias);
        block.addend = block.c;
        k += block.segments * block.depth;
        if ((block.skipped += block.depth) == run) {
            block.skipped = 0;
            block.first_segment += block.segments;
        }
        if (totals && (last || k - moved >= LONG_DEPTH)) {
            add_to_totals(totals, results, gemm->c_stride, rows, columns);
            block.addend = NULL;
            moved = k;
        }
    }
    if (function > (totals ? FUNCTION_NONE : FUNCTION_CLAMP))
        KERNEL(activate)(&gemm->activation, results, results, rows, columns, gemm->c_stride);
}

__attribute__((noinline)) static void multiply_long(const Gemm *gemm, int64_t run_block,
                                                    int64_t segment_block) {
    for (int64_t column = 0; column < gemm->b.columns; column += PANEL) {
        for (int64_t row = 0; row < gemm->rows; row += LONG_ROWS) {
            const int64_t rows = lesser(LONG_ROWS, gemm->rows - row);
            const Tiling tiles = tiling(rows);
            double totals[LONG_ROWS * PANEL] = {0};
            multiply_panel(gemm, column, row, rows, &tiles, run_block, segment_block, totals);
        }
    }
}

/* One row by `panels` whole panels. Each sum has the order of a tile's, and so its very value. */
static void multiply_row(const Gemm *gemm, int64_t column, int64_t panels, int64_t run_block) {
    enum { PANELS = ROW_VECTORS / TILE_VECTORS };
    const int64_t depth = gemm->b.depth, vectors = panels * TILE_VECTORS;
    const float *weights[PANELS], *bias = gemm->bias, *addend = gemm->addend, *a = gemm->a;
    float *c = gemm->c + column;
    UNROLL for (int p = 0; p < PANELS; p++) {
        weights[p] = gemm->packed + (column + lesser(p, panels - 1) * PANEL) * depth;
    }
    for (int64_t k = 0; k < depth; bias = NULL, addend = gemm->c) {
        Vec sums[ROW_VECTORS];
        UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
            sums[v] = bias && v < vectors ? v_load(bias + column + v * LANES) : v_zero();
        }
        for (const int64_t end = lesser(k + run_block, depth); k < end; k++) {
            const Vec x = v_set(a[k]);
            UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
                const float *row = weights[v / TILE_VECTORS] + k * PANEL;
                sums[v] = v_fma(x, v_load(row + v % TILE_VECTORS * LANES), sums[v]);
            }
        }
        UNROLL for (int v = 0; v < ROW_VECTORS; v++) {
            if (v < vectors)
                v_store(c + v * LANES,
                        addend ? sums[v] + v_load(addend + column + v * LANES) : sums[v]);
        }
    }
}

/* Gives the number of columns that it has done. */
static int64_t multiply_wide_row(const Gemm *gemm, int64_t run_block) {
    int64_t column = 0;
    for (int64_t panels; (panels = (gemm->b.columns - column) / PANEL) > 1;
         column += panels * PANEL) {
        panels = lesser(panels, ROW_VECTORS / TILE_VECTORS);
        multiply_row(gemm, column, panels, run_block);
    }
    KERNEL(activate)(&gemm->activation, gemm->c, gemm->c, 1, column, 0);
    return column;
}

/* Where a panel has two vectors, a last one of a single vector would leave its tiles half idle. It
 * joins the one before, in tiles of four rows. */
enum { JOINED_ROWS = 4, JOINED_VECTORS = 3 };

static bool joins_last_panel(const Gemm *gemm) {
    return TILE_VECTORS == 2 && gemm->b.columns > PANEL && (gemm->b.columns - 1) % PANEL < LANES &&
           gemm->rows >= 2 * JOINED_ROWS && gemm->packed && gemm->b.depth <= DEPTH_BLOCK;
}

/* Gives the number of rows that it has done. */
INLINE int64_t multiply_joined(const Gemm *gemm, int64_t column, Form form) {
    enum { rows = JOINED_ROWS, vectors = JOINED_VECTORS };
    const int64_t depth = gemm->b.depth, stride = gemm->c_stride, done = gemm->rows / rows * rows;
    const int last_lanes = (int)(gemm->b.columns - column - PANEL);
    const int64_t segments = form == FORM_SEGMENTS ? gemm->segments : 1, run = depth / segments;
    const bool clamps = gemm->activation.function == FUNCTION_CLAMP;
    Vec bias[vectors];
    UNROLL for (int v = 0; v < vectors; v++) {
        bias[v] = gemm->bias ? v_load_part(gemm->bias + column + v * LANES, COLUMNS(v)) : v_zero();
    }
    for (int64_t row = 0; row < done; row += rows) {
        Vec sums[rows][vectors];
        const float *first = gemm->packed + column * depth, *second = first + PANEL * depth;
        EACH_CELL sums[r][v] = bias[v];
        for (int64_t s = 0; s < segments; s++, first += run * PANEL, second += run * LANES) {
            const float *a[rows];
            UNROLL for (int r = 0; r < rows; r++) {
                a[r] = form == FORM_SEGMENTS
                           ? gemm->a_rows[s * gemm->rows + row + r] + gemm->a_offset
                           : gemm->a + (row + r) * gemm->a_stride;
            }
            _Pragma("GCC unroll 4") for (int64_t k = 0; k < run; k++) {
                const Vec b[] = {v_kept(v_load(first + k * PANEL)),
                                 v_kept(v_load(first + k * PANEL + LANES)),
                                 v_kept(v_load(second + k * LANES))};
                EACH_CELL sums[r][v] = v_accumulate(v_set(a[r][k]), b[v], sums[r][v]);
            }
        }
        if (gemm->addend)
            EACH_PLACE(gemm->addend + row * stride + column,
                       sums[r][v] += v_load_part(p, COLUMNS(v)));
        if (clamps)
            EACH_CELL sums[r][v] =
                v_clamp(sums[r][v], v_set(gemm->activation.a), v_set(gemm->activation.b));
        EACH_PLACE(gemm->c + row * stride + column, v_store_part(p, sums[r][v], COLUMNS(v)));
    }
    if (gemm->activation.function > FUNCTION_CLAMP)
        KERNEL(activate)(&gemm->activation, gemm->c + column, gemm->c + column, done,
                         PANEL + last_lanes, stride);
    return done;
}

__attribute__((noinline)) static int64_t joined_dense(const Gemm *gemm, int64_t column) {
    return multiply_joined(gemm, column, FORM_DENSE);
}

__attribute__((noinline)) static int64_t joined_segments(const Gemm *gemm, int64_t column) {
    return multiply_joined(gemm, column, FORM_SEGMENTS);
}

void KERNEL(gemm)(const Gemm *gemm) {
    if (gemm->rows == 0)
        return;
    const int64_t run = gemm->b.depth / gemm->segments, run_block = piece_size(run, DEPTH_BLOCK);
    const int64_t segment_block =
        run > DEPTH_BLOCK ? 1 : piece_size(gemm->segments, DEPTH_BLOCK / run_block);
    if (gemm->b.depth > LONG_DEPTH) {
        multiply_long(gemm, run_block, segment_block);
        return;
    }
    Tiling tiles = tiling(gemm->rows);
    const bool one_row = gemm->rows == 1 && gemm->packed && gemm->b.depth && !gemm->a_rows;
    int64_t column = one_row && !gemm->in_bf16 ? multiply_wide_row(gemm, run_block) : 0;
    const int64_t joined = joins_last_panel(gemm) ? (gemm->b.columns / PANEL - 1) * PANEL : -1;
    for (int64_t row = 0; column < gemm->b.columns; column += PANEL) {
        if (column == joined) {
            row = (gemm->a_rows ? joined_segments : joined_dense)(gemm, column);
            if (row == gemm->rows)
                return;
            tiles = tiling(gemm->rows - row);
        }
        multiply_panel(gemm, column, row, gemm->rows - row, &tiles, run_block, segment_block, NULL);
    }
}
