#include "operators/fft_plan.h"

#include <math.h>
#include <string.h>

/* The widest vector, by which a kernel may pass the end of a plane. */
enum { SPILL = CACHE_LINE / sizeof(float) };

/* Whole quarter turns are taken out first, so that they are exact. */
static Phasor root(int64_t power, int64_t order) {
    const double angle = M_PI / 2 * (double)(4 * power % order) / (double)order;
    Phasor z = {(float)cos(angle), (float)-sin(angle)};
    for (int64_t quarters = 4 * power / order; quarters; quarters--)
        z = (Phasor){z.imaginary, -z.real};
    return z;
}

Phasor *roots_of_unity(Region *region, int64_t order, int64_t count) {
    Phasor *roots = region_take(region, count, sizeof *roots);
    for (int64_t k = 0; roots && k < count; k++)
        roots[k] = 2 * k <= order ? root(k, order)
                                  : (Phasor){roots[order - k].real, -roots[order - k].imaginary};
    return roots;
}

/* For the next pass over `length` points, or 0 if none fits. With the odd factors first, the middle
 * term meets no rotation, so that of real numbers is exactly real. */
static int radix_of(int64_t length) {
    if ((length & (length - 1)) == 0)
        return length > 2 ? 4 : length == 2 ? 2 : 0;
    for (int radix = 3; radix <= MOST_RADIX; radix += 2)
        if (length % radix == 0)
            return radix;
    return 0;
}

static bool has_only_small_factors(int64_t length) {
    for (int radix; (radix = radix_of(length));)
        length /= radix;
    return length == 1;
}

/* The least that is 1, 3 or 5 times a power of two. */
static int64_t convolution_length(int64_t least) {
    int64_t best = INT64_MAX;
    for (int64_t odd = 1; odd <= 5; odd += 2) {
        int64_t length = odd;
        while (length < least)
            length *= 2;
        best = lesser(best, length);
    }
    return best;
}

static int64_t plane_size(const FftPlan *plan, int64_t width) {
    return round_up(times(plan->points + 1, width), SPILL) + SPILL;
}

int64_t fft_buffer_bytes(const FftPlan *plan, int64_t width) {
    return times(plane_size(plan, width), 4 * FLOAT_BYTES);
}

FftBuffers fft_buffers(const FftPlan *plan, int64_t width, void *memory) {
    const int64_t size = plane_size(plan, width);
    float *first = memory;
    return (FftBuffers){{first, first + size}, {first + 2 * size, first + 3 * size}, width};
}

void multiply_points(const Kernels *kernels, FftBuffers *buffers, const Phasor *factors,
                     int64_t step, int64_t count) {
    kernels->fft_multiply(buffers->spare, buffers->width, buffers->x, buffers->width, factors, step,
                          count);
    swap_buffers(buffers);
}

void clear_points(float *plane, int64_t width, int64_t begin, int64_t end) {
    memset(plane + begin * width, 0, (end - begin) * width * FLOAT_BYTES);
}

/* Done before and after a transform, it changes the sign of the exponent. */
static void swap_parts(FftBuffers *buffers) {
    buffers->x = (Planes){buffers->x.imaginary, buffers->x.real};
    buffers->spare = (Planes){buffers->spare.imaginary, buffers->spare.real};
}

static void run_passes(const FftPlan *plan, const Kernels *kernels, FftBuffers *buffers) {
    for (int64_t left = plan->points, done = 1; left > 1; swap_buffers(buffers)) {
        const int radix = radix_of(left);
        left /= radix;
        kernels->fft_pass(&(FftPass){buffers->spare, buffers->x, plan->roots, done, radix, left,
                                     done * buffers->width});
        done *= radix;
    }
}

static void convolve_with_chirp(const FftPlan *plan, const Kernels *kernels, FftBuffers *buffers) {
    multiply_points(kernels, buffers, plan->chirp, 1, plan->length);
    clear_points(buffers->x.real, buffers->width, plan->length, plan->points);
    clear_points(buffers->x.imaginary, buffers->width, plan->length, plan->points);
    run_passes(plan, kernels, buffers);
    multiply_points(kernels, buffers, plan->filter, 1, plan->points);
    swap_parts(buffers);
    run_passes(plan, kernels, buffers);
    swap_parts(buffers);
    multiply_points(kernels, buffers, plan->chirp, 1, plan->length);
}

void run_fft(const FftPlan *plan, const Kernels *kernels, FftBuffers *buffers, bool inverse) {
    if (inverse)
        swap_parts(buffers);
    (plan->chirp ? convolve_with_chirp : run_passes)(plan, kernels, buffers);
    if (inverse)
        swap_parts(buffers);
}

/* The filter is the spectrum of the chirp's conjugate, laid around point 0. */
static void fill_chirp(const FftPlan *plan, const Kernels *kernels, Phasor *chirp, Phasor *filter,
                       void *zeros) {
    const int64_t length = plan->length, points = plan->points;
    FftBuffers buffers = fft_buffers(plan, 1, zeros);
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
        chirp[k] = root(square, 2 * length);
        buffers.x.real[k] = buffers.x.real[points - k] = chirp[k].real;
        buffers.x.imaginary[k] = buffers.x.imaginary[points - k] = -chirp[k].imaginary;
    }
    run_passes(plan, kernels, &buffers);
    for (int64_t k = 0; k < points; k++)
        filter[k] = (Phasor){buffers.x.real[k] / points, buffers.x.imaginary[k] / points};
}

bool plan_fft(FftPlan *plan, int64_t length, const Kernels *kernels, Region *region) {
    const int64_t points =
        has_only_small_factors(length) ? length : convolution_length(2 * length - 1);
    *plan = (FftPlan){length, points, .roots = roots_of_unity(region, points, points)};
    if (!plan->roots || points == length)
        return plan->roots;
    Region temporary = {0};
    Phasor *chirp = region_take(region, length + points, sizeof *chirp);
    void *zeros = chirp ? region_take(&temporary, 1, fft_buffer_bytes(plan, 1)) : NULL;
    const bool fits = zeros;
    if (fits) {
        fill_chirp(plan, kernels, chirp, chirp + length, zeros);
        plan->chirp = chirp;
        plan->filter = chirp + length;
    }
    region_release(&temporary);
    return fits;
}
