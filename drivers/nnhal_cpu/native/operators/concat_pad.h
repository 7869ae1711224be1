#pragma once

#include "operators/checks.h"

typedef enum PadMode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC, PAD_WRAP } PadMode;

/* The state of Pad. */
typedef struct Padding {
    int64_t before[MAX_RANK];
    PadMode mode;
    double value;
    uint64_t element; /* `value` as one element of the output */
} Padding;

/* The state of Concat. */
typedef struct Concat {
    int axis;
    AxisSplit sizes; /* of the result */
} Concat;

/* Copies a part to its place in the result, unless it was computed there. */
void copy_part(const Call *call, uint32_t index, char *place);
