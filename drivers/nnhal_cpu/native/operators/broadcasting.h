/* Runs a loop over dense operands on inputs that are broadcast or strided. */
#pragma once

#include "operators/chain.h"

/* The start of the state of every operator that uses run_elementwise. */
typedef struct Elementwise {
    int rank;
    const int64_t *shape;
    Loop *loop;    /* NULL if the node's activation is all there is to do */
    size_t kernel; /* if not 0, the offset in Kernels of a loop to use instead */
    int operands;  /* how many of the inputs the loop reads */
    int64_t cost;  /* cycles for 16 elements */
} Elementwise;

/* Requires an output of `dtype` in the shape to which the inputs broadcast, and notes it. */
nnhal_status check_elementwise(Check *check, nnhal_dtype dtype);
nnhal_status run_elementwise(const Call *call);

/* A float32 image combined with one value for each channel, as by a gate or Prelu, can join a
 * chain. */
typedef struct ImageElementwise {
    Elementwise elementwise;
    Window window;
    Bands bands;
} ImageElementwise;

nnhal_status plan_image_elementwise(Node *node, Context *context, nnhal_error *error);
