#include "operators/stored_weights.h"

#include "loops/loops.h"

enum { WIDEST_VECTOR = 16, ROWS_AHEAD = 32 };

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
    w->knows_zero = !zeros->rank && zeros->constant;
    if (w->knows_zero)
        cast_loops[zeros->dtype][NNHAL_FLOAT32](1, &w->zero, &zeros->constant);
    const int64_t shape[] = {w->rows, w->blocks};
    TRY(require_shape(check, scales, 2, shape, "scales"));
    return zeros->rank ? require_shape(check, zeros, 2, shape, "zero_points") : NNHAL_OK;
}

int64_t block_rows_bytes(const StoredWeights *w, int64_t rows) {
    return round_up(times(rows * w->blocks + WIDEST_VECTOR, 2 * FLOAT_BYTES), CACHE_LINE);
}

static void widen_terms(const Call *call, nnhal_dtype dtype, float *out, const void *terms,
                        int64_t count) {
    if (dtype == NNHAL_UINT8)
        cast_loops[NNHAL_UINT8][NNHAL_FLOAT32](count, out, &terms);
    else
        call->kernels->widen(out, terms, count, dtype);
}

BlockRows block_rows(const Call *call, const StoredWeights *w, RowRange range, float *scratch) {
    const Tensor *codes = w->tensors[0], *zeros = w->tensors[2];
    const int64_t count = range.count * w->blocks;
    BlockRows part = {(const uint8_t *)address(call, codes) + range.first * codes->shape[1],
                      range.count,
                      w->depth,
                      w->block_size,
                      w->blocks,
                      range.apart,
                      w->bits,
                      w->shift,
                      .scales = scratch,
                      .zeros = zeros->rank ? scratch + range.streams * count : NULL,
                      .zero = w->zero};
    for (int i = 0; i < (zeros->rank ? 2 : 1); i++) {
        const Tensor *terms = w->tensors[1 + i];
        const int64_t pitch = w->blocks * dtype_size(terms->dtype);
        const char *from = (const char *)address(call, terms) + range.first * pitch;
        /* The misses of streams that start cold overlap. */
        for (int64_t s = 1; s < range.streams; s++)
            prefetch_span((uintptr_t)from + s * range.apart * pitch, range.count * pitch);
        for (int64_t s = 0; s < range.streams; s++, scratch += count)
            widen_terms(call, terms->dtype, scratch, from + s * range.apart * pitch, count);
        part.upcoming[i].start = (uintptr_t)from + greater(range.count, ROWS_AHEAD) * pitch;
        part.upcoming[i].pitch = pitch;
    }
    if (!zeros->rank && !w->knows_zero)
        widen_terms(call, zeros->dtype, &part.zero, address(call, zeros), 1);
    return part;
}
