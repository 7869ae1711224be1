#pragma once

#include "operators/windows.h"

enum { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC };

typedef struct Axis {
    int64_t size, count; /* of the input, and of the output */
    float step;
    int taps;
    int64_t offsets, weights; /* where in scratch its tables are, each [count][taps] */
} Axis;

/* The state of Resize. */
typedef struct Resize {
    int mode, coordinates, rounding;
    double cubic_a;
    Axis axes[SPATIAL];
} Resize;

void fill_resize_tables(const Call *call);
/* One row of the output, from elements of `size` bytes. Only float32 can be blended. */
void resize_row(const Call *call, void *out, const void *x, int64_t size, int64_t row, int worker);
