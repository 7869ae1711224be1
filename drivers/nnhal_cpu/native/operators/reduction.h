#pragma once

#include "operators/checks.h"

/* The state of a reduction. */
typedef struct Reduction {
    uint32_t axes; /* a bit for each */
    AxisSplit sizes;
    bool scattered; /* kept axes lie between reduced ones; `sizes` is as if those came last */
    int64_t parts;  /* the offset in scratch of partial results */
} Reduction;

nnhal_status check_reduction(Check *check);
/* Copies a scattered input to the start of scratch. */
void move_reduced_axes_last(const Call *call);
