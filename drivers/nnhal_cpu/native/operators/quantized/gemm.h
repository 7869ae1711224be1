/* Shares out products in which every column reads the same input.
 *
 * The input is read in place if it has the form of a step and needs no padding. Otherwise it is
 * staged, with its padding, so that every row of the product has its segments at the same offsets.
 */
#pragma once

#include "operators/quantized/gemm_weights.h"
#include "operators/windows.h"

/* Some rows of one of the products that a node consists of. */
typedef struct Rows {
    int64_t instance, first, count; /* `locate` may lower the count */
    int64_t *offsets;               /* of each row in the staged input, in bytes */
    int64_t part, at, out_stride;   /* as for multiply_part */
} Rows;

typedef struct GemmPlan {
    GemmWeights rhs;

    /* The operator sets these too before it calls plan_integer_gemm. */
    int64_t batch, channels, sizes[SPATIAL]; /* of the input */
    int64_t before[SPATIAL], padded[SPATIAL];
    int64_t taps[SPATIAL], gaps[SPATIAL]; /* a segment for each tap, and the pixels between them */
    int64_t instances, rows;
    bool shares_rows; /* the instances read and write the same pixels */
    bool dense_rows;  /* there is one instance, and each of its rows is the next pixel */
    void (*locate)(const Node *node, Rows *rows);

    bool stages, stages_blocks; /* the second: each block just before it is used, in cache */
    QuantParams quant;
    int64_t staged, segment_offsets;        /* in scratch */
    int64_t pitches[SPATIAL], sample_pitch; /* of the staged input, in bytes */
    int64_t row_block, column_block;
} GemmPlan;

nnhal_status plan_integer_gemm(Node *node, Context *context, nnhal_error *error);
nnhal_status run_integer_gemm(const Call *call);

/* Takes planned weights, and planned blocks if it may stage those. */
void plan_staging(Node *node);
void stage_input(const Call *call);
void stage_elements(const Call *call, char *out, int64_t first, int64_t count);

/* Writes `count` offsets that are `hop` apart. */
static inline void fill_offsets(int64_t *out, int64_t count, int64_t first, int64_t hop) {
    typedef int64_t Pair __attribute__((vector_size(16), aligned(8)));
    Pair pair = {first, first + hop};
#pragma GCC unroll 4
    for (int64_t i = 0; i + 1 < count; i += 2, pair += 2 * hop)
        *(Pair *)(out + i) = pair;
    if (count > 0)
        out[count - 1] = first + (count - 1) * hop;
}

/* Refuses borders that would make the staged input vastly larger than the input itself. */
nnhal_status support_borders(Check *check, const int64_t *borders);
