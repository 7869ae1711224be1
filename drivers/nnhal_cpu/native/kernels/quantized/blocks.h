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
    int64_t apart; /* the rows from one stream to the next, where a kernel takes streams */
    int bits;
    int shift;                   /* for products in integers: a block has 1 << shift runs */
    const float *scales, *zeros; /* [streams][rows][blocks], and a vector more that may be read */
    float zero;                  /* for all blocks, if there are no `zeros` */
    /* The next rows' scales and zero points as they are stored, and their bytes for each row. */
    struct {
        uintptr_t start;
        int64_t pitch;
    } upcoming[2];
    int64_t further; /* bytes that add to how far ahead the codes are fetched */
} BlockRows;

/* Rows of 4-bit codes with a float16 scale for each run, both as they are stored. */
typedef struct NibbleRows {
    const uint8_t *codes;
    const uint16_t *scales;
    int64_t rows, apart, depth; /* the last is a multiple of two runs */
    float zero;
    int64_t further;
} NibbleRows;

/* As multiply_codes with LEVELS_BY_VECTOR. `scratch` has eight floats for each run. */
typedef void MultiplyNibbles(float *out, const NibbleRows *w, const char *row, float *scratch);

/* How a row of inputs is staged for the codes that it meets. */
typedef enum Staging {
    /* Rounded to int8 levels. For codes of 4 bits, the even levels of a run, or of a vector of
     * codes, come before the odd ones. */
    LEVELS,
    LEVELS_BY_RUN,
    LEVELS_BY_VECTOR,
    /* Floats: for each vector of codes, those for the first code of each lane, and so on. */
    FLOATS_BY_NIBBLE,
    FLOATS_BY_BYTE,
    STAGINGS
} Staging;

static inline bool has_levels(Staging staging) { return staging <= LEVELS_BY_VECTOR; }

/* A staged row has its elements, then each run's step, then the sum of each run's values. All three
 * are filled up with zeros. */
static inline int64_t padded_runs(int64_t depth) { return round_up(depth, LONGEST_PAIRS) / RUN; }

static inline int64_t steps_offset(Staging staging, int64_t depth) {
    return padded_runs(depth) * RUN * (has_levels(staging) ? 1 : FLOAT_BYTES);
}

static inline int64_t staged_bytes(Staging staging, int64_t depth) {
    return round_up(steps_offset(staging, depth) + 2 * padded_runs(depth) * FLOAT_BYTES,
                    CACHE_LINE);
}

/* A panel has a pass for each run, or for each nibble of its codes: their eight steps, then the
 * scale, then the factor for the run's sum. Each of those is so many vectors of columns. */
enum { PASS_STEPS = RUN / 4, PASS_ROWS = PASS_STEPS + 2, PASS_VECTORS = 2 };

static inline int64_t code_panel_bytes(int64_t depth, int64_t lanes) {
    return 2 * depth / RUN * PASS_ROWS * PASS_VECTORS * lanes * FLOAT_BYTES;
}
