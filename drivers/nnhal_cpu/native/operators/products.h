/* Batches of float32 matrix products: packing their weights, and sharing them among threads. */
#pragma once

#include "operators/operator.h"

/* The right-hand sides that one tensor holds: `groups` by `taps` matrices of one shape. */
typedef struct Factors {
    Matrix shape; /* its data is not set */
    int64_t start, groups, group_stride, taps, tap_stride;
    bool paired; /* packed as bfloat16, which cache_factors decides */
} Factors;

/* weights[groups * columns, depth], each of whose rows is a column of a factor. */
static inline Factors transposed_factors(int64_t groups, int64_t columns, int64_t depth) {
    return (Factors){{NULL, depth, columns, 1, depth}, 0, groups, columns * depth, 1, 0, false};
}

/* One matrix as the kernels see it once it is packed. */
static inline Matrix packed_shape(const Factors *factors) {
    Matrix b = factors->shape;
    b.depth = factors->paired ? ceil_div(b.depth, 2) : b.depth;
    return b;
}

/* In floats, for one matrix. */
static inline int64_t factor_count(const Kernels *kernels, const Factors *factors) {
    const Matrix b = packed_shape(factors);
    return packed_count(kernels, &b);
}

/* The bytes that pair_left needs for so many rows; none unless the factors are paired. */
int64_t paired_bytes(const Kernels *kernels, const Factors *factors, int64_t rows);
/* Makes `gemm` a product in bfloat16, whose left-hand side is at `pairs`. Unless it is `there`
 * already, it is rounded into place. */
void pair_left(const Kernels *kernels, Gemm *gemm, float *pairs, bool there);

void pack_factors(const Context *context, const Factors *factors, const float *data, float *packed);
/* Packs a constant, or finds it packed. Gives NULL for another tensor. */
nnhal_status cache_factors(Context *context, Factors *factors, const Tensor *tensor,
                           const float **packed, nnhal_error *error);

typedef struct Product {
    Factors factors;
    const float *packed;
    int64_t batches, rows;
    int64_t row_blocks, column_blocks, block_rows;
    int64_t scratch;    /* the bytes at the start of a worker's that are the product's own */
    bool columns_first; /* a thread's share is some of the weights, and not some of the rows */
} Product;

typedef struct Piece {
    int64_t batch, row, rows, column, columns;
    void *scratch; /* the worker's; the caller's to use, beyond what plan_product asked for */
} Piece;

/* Takes a product whose factors, batches and rows are set. Batch `i` uses group `i % groups`. */
nnhal_status plan_product(Product *product, Node *node, const Tensor *weights, Context *context,
                          nnhal_error *error);

/* Points `gemm`, which is narrowed to the piece but for its batch, at that batch's operands. */
typedef void Locate(const Call *call, const Piece *piece, Gemm *gemm);

/* `whole` has the operands of the first batch; of `b` it needs only the tensor's data. */
void run_product(const Call *call, const Product *product, const Gemm *whole, Locate *locate);
/* Only these rows, as worker 0. */
void run_product_rows(const Call *call, const Product *product, const Gemm *whole, Locate *locate,
                      int64_t begin, int64_t end);
