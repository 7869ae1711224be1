#pragma once

#include "operators/chain.h"

/* The state of MaxPool and AveragePool. */
typedef struct Pool {
    Window window;
    int64_t counted_before[SPATIAL], counted_after[SPATIAL];
    Bands bands;
} Pool;

nnhal_status check_max_pool(Check *check);
nnhal_status check_average_pool(Check *check);

/* Finds the taps of the window at `pixel` that lie on `x`, whose elements have `size` bytes. `taps`
 * is zeroed, or those of the pixel before. */
void move_taps(Taps *taps, const Window *window, const Pixel *pixel, const void *x, int64_t size);
/* What an average at `pixel` divides by. */
double counted_taps(const Pool *pool, const Pixel *pixel);
