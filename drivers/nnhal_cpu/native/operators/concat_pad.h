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
