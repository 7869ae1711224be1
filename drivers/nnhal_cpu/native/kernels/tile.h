/* The register tile at the heart of every matrix product. */
#pragma once

#include "kernels/declarations.h"

typedef Vec Tile[TILE_ROWS][TILE_VECTORS];

/* In functions whose `rows` and `vectors` are constants once they are inlined. */
#define EACH_CELL UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)

#ifdef HAS_BF16
enum { SUPPORTS_BF16 = true };
#else
enum { SUPPORTS_BF16 = false };
#define v_dot_bf16 v_fma
#endif

/* The steps along the depth in one turn of an inner loop. A narrow tile does too little in one to
 * hide the loop's own instructions. */
enum { STEPS = TILE_VECTORS > 2 ? 1 : 4 };

/* Adds the outer product of element `k` of each row of `a` and one row of a panel. */
INLINE void tile_step(Tile sums, const float *const *a, int64_t k, const float *panel_row, int rows,
                      int vectors, bool in_bf16) {
    Vec b[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) b[v] = v_kept(v_load(panel_row + v * LANES));
    EACH_CELL sums[r][v] = in_bf16 ? v_dot_bf16(v_set(a[r][k]), b[v], sums[r][v])
                                   : v_accumulate(v_set(a[r][k]), b[v], sums[r][v]);
}

/* Calls X(rows, vectors) for each shape of tile that any instruction set has. */
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#define EACH_TILE_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#define TILE_EXISTS(rows, vectors) (rows <= TILE_ROWS && vectors <= TILE_VECTORS)

/* Rows are dealt out evenly, as a last tile of one or two could not keep the multipliers busy. */
typedef struct Tiling {
    int64_t count, tall; /* the first `tall` tiles have one more row than `height` */
    int height;
} Tiling;

INLINE Tiling tiling(int64_t rows) {
    const int64_t count = ceil_div(rows, TILE_ROWS);
    return (Tiling){count, rows % count, (int)(rows / count)};
}
