#include "operators/stored_weights.h"

#include "loops/loops.h"

enum { WIDEST_VECTOR = 16 };

static int run_shift(const StoredWeights *w) {
    if (w->depth == 0 || w->depth % RUN)
        return -1;
    int shift = 0;
    while ((int64_t)RUN << shift < w->block_size)
        shift++;
    return w->blocks == 1 || (int64_t)RUN << shift == w->block_size ? shift : -1;
}

nnhal_status check_blocks(Check *check, uint32_t first, StoredWeights *w) {
    w->tensors = check->node->inputs + first;
    const Tensor *codes = w->tensors[0], *scales = w->tensors[1], *zeros = w->tensors[2];
    int64_t bits;
    TRY(read_int(check, "bits", 4, 8, &bits));
    REQUIRE(bits % 4 == 0, "bits must be 4 or 8");
    TRY(read_int(check, "block_size", 1, INT64_MAX, &w->block_size));
    TRY(require_dtype(check, codes, DTYPE_BIT(NNHAL_UINT8), "codes"));
    TRY(require_dtype(check, scales, STORED_FLOATS, "scales"));
    TRY(require_dtype(check, zeros, STORED_FLOATS | DTYPE_BIT(NNHAL_UINT8), "zero_points"));
    REQUIRE(codes->rank == 2, "codes must have rank 2");
    w->bits = (int)bits;
    w->rows = codes->shape[0];
    w->depth = codes->shape[1] * (8 / bits);
    w->block_size = lesser(w->block_size, greater(w->depth, 1));
    w->blocks = ceil_div(w->depth, w->block_size);
    w->shift = run_shift(w);
    const int64_t shape[] = {w->rows, w->blocks};
    TRY(require_shape(check, scales, 2, shape, "scales"));
    return zeros->rank ? require_shape(check, zeros, 2, shape, "zero_points") : NNHAL_OK;
}

int64_t block_rows_bytes(const StoredWeights *w, int64_t rows) {
    return round_up(times(rows * w->blocks + WIDEST_VECTOR, 2 * FLOAT_BYTES), CACHE_LINE);
}

static float *widen_terms(const Call *call, const Tensor *terms, int64_t first, int64_t count,
                          float *out) {
    const char *from = (const char *)address(call, terms) + first * dtype_size(terms->dtype);
    if (terms->dtype == NNHAL_UINT8)
        cast_loops[NNHAL_UINT8][NNHAL_FLOAT32](count, out, (const void *[]){from});
    else
        call->kernels->widen(out, from, count, terms->dtype);
    return out;
}

BlockRows block_rows(const Call *call, const StoredWeights *w, int64_t first, int64_t rows,
                     float *scratch) {
    const Tensor *codes = w->tensors[0], *zeros = w->tensors[2];
    const int64_t count = rows * w->blocks;
    BlockRows part = {(const uint8_t *)address(call, codes) + first * codes->shape[1],
                      rows,
                      w->depth,
                      w->block_size,
                      w->blocks,
                      w->bits,
                      w->shift,
                      .scales =
                          widen_terms(call, w->tensors[1], first * w->blocks, count, scratch)};
    if (zeros->rank)
        part.zeros = widen_terms(call, zeros, first * w->blocks, count, scratch + count);
    else
        widen_terms(call, zeros, 0, 1, &part.zero);
    for (int i = 0; i < 2; i++) {
        const Tensor *terms = w->tensors[1 + i];
        part.upcoming[i].pitch = w->blocks * dtype_size(terms->dtype);
        part.upcoming[i].start =
            (uintptr_t)address(call, terms) + (first + rows) * part.upcoming[i].pitch;
    }
    return part;
}
