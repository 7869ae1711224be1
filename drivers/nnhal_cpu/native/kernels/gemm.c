#include <math.h>

#include "kernels/tile.h"

/* One panel of a product, over one block of its depth. */
typedef struct Block {
    const Gemm *gemm;
    const float *weights;
    int64_t first_segment, segments, skipped, depth;
    float *c;
    const float *bias, *addend;
    int last_lanes; /* the columns in the panel's last vector */
    bool clamps;
    const Activation *function; /* one that is not applied in registers */
    uintptr_t ahead;            /* the next block's weights, which are fetched meanwhile... */
    int64_t ahead_step;         /* ...by so many bytes for each step of each tile */
} Block;

INLINE void finish_tile(const Block *block, Tile sums, int64_t row, int rows, int vectors) {
    const int64_t stride = block->gemm->c_stride;
    const int last_lanes = block->last_lanes;
#define COLUMNS(v) ((v) == vectors - 1 ? last_lanes : LANES)
    if (block->bias)
        EACH_CELL sums[r][v] += v_load_part(block->bias + v * LANES, COLUMNS(v));
    if (block->addend) {
        const float *addend = block->addend + row * stride;
        EACH_CELL sums[r][v] += v_load_part(addend + r * stride + v * LANES, COLUMNS(v));
    }
    if (block->clamps) {
        const Vec low = v_set(block->gemm->activation.a), high = v_set(block->gemm->activation.b);
        EACH_CELL sums[r][v] = v_clamp(sums[r][v], low, high);
    }
    float *c = block->c + row * stride;
    EACH_CELL v_store_part(c + r * stride + v * LANES, sums[r][v], COLUMNS(v));
    if (block->function)
        KERNEL(activate)(block->function, c, c, rows, (vectors - 1) * LANES + last_lanes, stride);
}

INLINE void multiply_tile(Block *block, int64_t row, int rows, int vectors) {
    const Gemm *gemm = block->gemm;
    Tile sums;
    EACH_CELL sums[r][v] = v_zero();
    const float *target = (block->addend ? block->addend : block->c) + row * gemm->c_stride;
    EACH_CELL if (v * LANES * FLOAT_BYTES % CACHE_LINE == 0)
        __builtin_prefetch(target + r * gemm->c_stride + v * LANES, 1);
    const float *weights = block->weights;
    const int64_t depth = block->depth, ahead_step = block->ahead_step;
    uintptr_t ahead = block->ahead;
    for (int64_t s = block->first_segment, end = s + block->segments; s < end; s++) {
        const float *a[TILE_ROWS];
        if (gemm->a_rows)
            UNROLL for (int r = 0; r < rows; r++) {
                a[r] = gemm->a_rows[s * gemm->rows + row + r] + block->skipped;
            }
        else
            UNROLL for (int r = 0; r < rows; r++) {
                a[r] = gemm->a + (row + r) * gemm->a_stride + block->skipped;
            }
        for (int64_t k = 0; k < depth; k++, weights += vectors * LANES, ahead += ahead_step) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            /* Enough for two tiles to cover a whole block. */
            if (vectors * LANES * FLOAT_BYTES > 2 * CACHE_LINE)
                __builtin_prefetch((const void *)(ahead + CACHE_LINE), 0, 2);
            tile_step(sums, a, k, weights, rows, vectors);
        }
    }
    block->ahead = ahead;
    finish_tile(block, sums, row, rows, vectors);
}

#define DEFINE(rows, vectors)                                                                      \
    static void tiles_##rows##x##vectors(Block *block, int64_t row, int64_t count) {               \
        for (; TILE_EXISTS(rows, vectors) && count > 0; count--, row += rows)                      \
            multiply_tile(block, row, rows, vectors);                                              \
    }
EACH_TILE_SHAPE(DEFINE)

static void multiply_block(Block *block, const Tiling *tiles, int vectors) {
#define ENTRY(rows, vectors) [vectors - 1][rows - 1] = tiles_##rows##x##vectors,
    static __typeof__(tiles_1x1) *const shapes[4][6] = {EACH_TILE_SHAPE(ENTRY)};
    if (tiles->tall)
        shapes[vectors - 1][tiles->height](block, 0, tiles->tall);
    shapes[vectors - 1][tiles->height - 1](block, tiles->tall * (tiles->height + 1),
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
        part.data += k * part.depth_stride + column * part.column_stride;
        part.depth = depth;
        part.columns = columns;
        KERNEL(pack_panel)(gemm->scratch, &part);
        block->weights = gemm->scratch;
        ahead = NULL;
    }
    /* One tile consumes weights as fast as they come, which the hardware foresees by itself. */
    const int64_t tiles = ceil_div(gemm->rows, TILE_ROWS);
    block->ahead_step = ahead && tiles > 1 ? ceil_div(width * FLOAT_BYTES, tiles) : 0;
    block->ahead = (uintptr_t)(block->ahead_step ? ahead : block->weights);
}

void KERNEL(gemm)(const Gemm *gemm) {
    if (gemm->rows == 0)
        return;
    const Tiling tiles = tiling(gemm->rows);
    const int64_t run = gemm->b.depth / gemm->segments, run_block = piece_size(run, DEPTH_BLOCK);
    const int64_t segment_block =
        run > DEPTH_BLOCK ? 1 : piece_size(gemm->segments, DEPTH_BLOCK / run_block);
    const Function function = gemm->activation.function;
    for (int64_t column = 0; column < gemm->b.columns; column += PANEL) {
        const int64_t columns = lesser(PANEL, gemm->b.columns - column);
        Block block = {
            .gemm = gemm, .c = gemm->c + column, .last_lanes = (columns - 1) % LANES + 1};
        block.addend = gemm->addend ? gemm->addend + column : NULL;
        int64_t k = 0;
        for (bool last = false; !last; block.addend = block.c) {
            block.segments = lesser(segment_block, gemm->segments - block.first_segment);
            block.depth = lesser(run_block, run - block.skipped);
            last = k + block.segments * block.depth == gemm->b.depth;
            find_weights(&block, column, columns, k, last);
            block.bias = last && gemm->bias ? gemm->bias + column : NULL;
            block.clamps = last && function == FUNCTION_CLAMP;
            block.function = last && function > FUNCTION_CLAMP ? &gemm->activation : NULL;
            multiply_block(&block, &tiles, (int)ceil_div(columns, LANES));
            k += block.segments * block.depth;
            if ((block.skipped += block.depth) == run) {
                block.skipped = 0;
                block.first_segment += block.segments;
            }
        }
    }
}
