/* What the kernels for weights in blocks work on. */
#pragma once

#include "base/sizes.h"

enum {
    RUN = 32,           /* the inputs that are rounded together */
    LONGEST_PAIRS = 128 /* the inputs that one vector of 4-bit codes meets, at most */
};

/* Some rows of a matrix. The codes are the model's own, and the rest is widened for the occasion.
 */
typedef struct BlockRows {
    const uint8_t *codes;
    int64_t rows, depth, block_size, blocks;
    int bits;
    int shift;                   /* for products in integers: a block has 1 << shift runs */
    const float *scales, *zeros; /* [rows][blocks], and a vector more that may be read */
    float zero;                  /* for all blocks, if there are no `zeros` */
} BlockRows;

/* Codes of 4 bits meet the even levels of a run, or of a vector of codes, and then the odd ones. */
typedef enum Order { ORDER_PLAIN, ORDER_PAIRS_BY_RUN, ORDER_PAIRS_BY_VECTOR, ORDERS } Order;

/* A rounded row of inputs has int8 levels, then each run's step, then the sum of each run's values.
 * All three are filled up with zeros. */
static inline int64_t padded_runs(int64_t depth) { return round_up(depth, LONGEST_PAIRS) / RUN; }

static inline int64_t rounded_bytes(int64_t depth) {
    return round_up(padded_runs(depth) * (RUN + 2 * FLOAT_BYTES) + 4 * FLOAT_BYTES, CACHE_LINE);
}

static inline const float *rounded_steps(const int8_t *row, int64_t depth) {
    return (const float *)(row + padded_runs(depth) * RUN);
}

static inline const float *rounded_sums(const int8_t *row, int64_t depth) {
    return rounded_steps(row, depth) + padded_runs(depth);
}

/* A panel has a pass for each run, or for each nibble of its codes: their eight steps, then the
 * scale, then the factor for the run's sum. Each of those is so many vectors of columns. */
enum { PASS_STEPS = RUN / 4, PASS_ROWS = PASS_STEPS + 2, PASS_VECTORS = 2 };

static inline int64_t code_panel_bytes(int64_t depth, int64_t lanes) {
    return 2 * depth / RUN * PASS_ROWS * PASS_VECTORS * lanes * FLOAT_BYTES;
}
