/* Matrices that are read where the model has them: in blocks, or as floats of any size. Nothing is
 * packed, so weights are in memory once however many operators, shapes and processes use them. */
#pragma once

#include "kernels/quantized/kernels.h"
#include "operators/checks.h"

typedef struct StoredWeights {
    Tensor *const *tensors; /* the codes, scales and zero points, or only the floats */
    int64_t rows, depth, block_size, blocks;
    int bits;        /* 0 for floats */
    int shift;       /* a block has 1 << shift whole runs; -1 if it has not */
    bool knows_zero; /* one constant for all blocks, which is then... */
    float zero;
} StoredWeights;

/* Reads the attributes of a matrix in blocks, whose tensors are the inputs from `first` on. */
nnhal_status check_blocks(Check *check, uint32_t first, StoredWeights *weights);

/* So many rows from `first` on, in each of 1 or STREAMS streams that lie so many rows `apart`. */
typedef struct RowRange {
    int64_t first, count, streams, apart;
} RowRange;

/* The scratch that block_rows needs for so many rows in all. */
int64_t block_rows_bytes(const StoredWeights *weights, int64_t rows);
BlockRows block_rows(const Call *call, const StoredWeights *weights, RowRange range,
                     float *scratch);
