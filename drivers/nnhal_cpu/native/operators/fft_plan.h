/* Complex transforms of any length: Stockham's passes over its small factors, or else Bluestein's
 * convolution with a chirp over a longer length that has only such. */
#pragma once

#include "kernels/kernels.h"
#include "memory/region.h"

typedef struct FftPlan {
    int64_t length;
    int64_t points;               /* of the passes: `length`, unless there is a chirp */
    const Phasor *roots;          /* of the order `points` */
    const Phasor *chirp, *filter; /* NULL, or of `length` and of `points` entries */
} FftPlan;

/* Two pairs of planes for `width` transforms. Each step reads `x`, writes `spare`, and swaps them.
 * The second plane of a pair follows the first. */
typedef struct FftBuffers {
    Planes x, spare;
    int64_t width;
} FftBuffers;

/* The first `count` powers of exp(-2 pi i / order). NULL if there is no memory. */
Phasor *roots_of_unity(Region *region, int64_t order, int64_t count);
/* False if there is no memory. */
bool plan_fft(FftPlan *plan, int64_t length, const Kernels *kernels, Region *region);

/* The buffers have room for one more point than the plan has. */
int64_t fft_buffer_bytes(const FftPlan *plan, int64_t width);
FftBuffers fft_buffers(const FftPlan *plan, int64_t width, void *memory);

static inline void swap_buffers(FftBuffers *buffers) {
    *buffers = (FftBuffers){buffers->spare, buffers->x, buffers->width};
}

/* Multiplies the first `count` points by `factors`, which are `step` apart. */
void multiply_points(const Kernels *kernels, FftBuffers *buffers, const Phasor *factors,
                     int64_t step, int64_t count);
/* Sets the points from `begin` to before `end` to 0. */
void clear_points(float *plane, int64_t width, int64_t begin, int64_t end);
/* The inverse does not divide by the length. */
void run_fft(const FftPlan *plan, const Kernels *kernels, FftBuffers *buffers, bool inverse);
