/* Batches of float32 matrix products: packing their weights, and sharing them among threads. */
#pragma once

#include "operators/operator.h"

/* The right-hand sides that one tensor holds: `groups` by `taps` matrices of one shape. */
typedef struct GemmWeights {
    Matrix shape; /* its data is not set */
    int64_t start, groups, group_stride, taps, tap_stride;
    bool in_bf16; /* packed as bfloat16, which cache_gemm_weights decides */
} GemmWeights;

/* weights[groups * columns, depth], each of whose rows is a column of a factor. */
static inline GemmWeights transposed_weights(int64_t groups, int64_t columns, int64_t depth) {
    return (GemmWeights){
        {NULL, depth, columns, 1, depth, 0}, 0, groups, columns * depth, 1, 0, false};
}

/* One matrix as the kernels see it once it is packed. */
static inline Matrix packed_shape(const GemmWeights *rhs) {
    Matrix b = rhs->shape;
    b.depth = rhs->in_bf16 ? ceil_div(b.depth, 2) : b.depth;
    return b;
}

/* In floats, for one matrix. */
static inline int64_t packed_matrix_size(const Kernels *kernels, const GemmWeights *rhs) {
    const Matrix b = packed_shape(rhs);
    return packed_count(kernels, &b);
}

/* The bytes that convert_lhs_to_bf16 needs for so many rows; none unless the weights are in
 * bfloat16. */
int64_t bf16_bytes(const Kernels *kernels, const GemmWeights *rhs, int64_t rows);
/* Makes `gemm` a product in bfloat16, whose left-hand side is at `bf16_scratch`. Unless it is
 * `there` already, it is rounded into place. */
void convert_lhs_to_bf16(const Kernels *kernels, Gemm *gemm, float *bf16_scratch, bool there);

void pack_gemm_weights(const Context *context, const GemmWeights *rhs, const float *data,
                       float *packed);
/* Packs a constant, or finds it packed. Gives NULL for another tensor. */
nnhal_status cache_gemm_weights(Context *context, GemmWeights *rhs, const Tensor *tensor,
                                const float **packed, nnhal_error *error);

typedef struct GemmPlan {
    GemmWeights rhs;
    const float *packed;
    int64_t batches, rows;
    int64_t row_blocks, column_blocks, block_rows;
    int64_t scratch;         /* the bytes at the start of a worker's that are the product's own */
    bool batches_share_rows; /* so they are taken together, for one block of rows after another */
    bool columns_first;      /* a thread's share is some of the weights, and not some of the rows */
} GemmPlan;

typedef struct Piece {
    int64_t batch, row, rows, column, columns;
    void *scratch; /* the worker's; the caller's to use, beyond what plan_gemm asked for */
} Piece;

/* Takes a product whose weights, batches and rows are set. Batch `i` uses group `i % groups`. */
nnhal_status plan_gemm(GemmPlan *gemm_plan, Node *node, const Tensor *weights, Context *context,
                       nnhal_error *error);

/* Points `gemm`, which is narrowed to the piece but for its batch, at that batch's operands. */
typedef void Locate(const Call *call, const Piece *piece, Gemm *gemm);

/* `whole` has the operands of the first batch; of `b` it needs only the tensor's data. */
void run_gemm(const Call *call, const GemmPlan *gemm_plan, const Gemm *whole, Locate *locate);
/* Only these rows, as worker 0. */
void run_gemm_rows(const Call *call, const GemmPlan *gemm_plan, const Gemm *whole, Locate *locate,
                   int64_t begin, int64_t end);
