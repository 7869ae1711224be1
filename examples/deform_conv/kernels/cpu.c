/* example.DeformConv for the cpu driver. Each item of the loop is one position of the output: it
 * samples the window's taps into a column in scratch, then multiplies that with each filter. */
#include <math.h>
#include <string.h>

#include <nnhal/cpu_kernel.h>

enum { X, WEIGHTS, OFFSETS, MASK };
enum { STRIDES, PADS, DILATIONS };
enum { FAR = 1 << 24, LANES = 8 };

/* The first of the two pixels around a tap along one axis, and the second one's share. */
typedef struct Between {
    int64_t first;
    float share;
} Between;

static Between locate(const nnhal_cpu_call *call, int axis, int64_t position, int64_t tap,
                      float offset) {
    const nnhal_attribute *const *attributes = call->attributes;
    const int64_t start = position * attributes[STRIDES]->ints[axis] -
                          attributes[PADS]->ints[axis] + tap * attributes[DILATIONS]->ints[axis];
    /* Adding the offset to the position as floats would round its fraction. */
    const float move = fabsf(offset) < FAR ? offset : FAR, whole = floorf(move);
    return (Between){start + (int64_t)whole, move - whole};
}

/* x is declared `rows`: its channels are contiguous, and its other axes have any strides. */
static void sample(const nnhal_cpu_tensor *x, int64_t image, Between down, Between across,
                   float scale, float *restrict channels) {
    memset(channels, 0, x->shape[3] * sizeof *channels);
    for (int corner = 0; corner < 4; corner++) {
        const int64_t row = down.first + corner / 2, column = across.first + corner % 2;
        if (row < 0 || row >= x->shape[1] || column < 0 || column >= x->shape[2])
            continue;
        const float share = scale * (corner / 2 ? down.share : 1 - down.share) *
                            (corner % 2 ? across.share : 1 - across.share);
        const float *pixel = (const float *)x->data + image * x->strides[0] + row * x->strides[1] +
                             column * x->strides[2];
        for (int64_t c = 0; c < x->shape[3]; c++)
            channels[c] += share * pixel[c];
    }
}

/* Separate partial sums let the compiler use vectors. */
static float dot(const float *a, const float *b, int64_t length) {
    float lanes[LANES] = {0}, total = 0;
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    for (; i < length; i++)
        total += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        total += lanes[lane];
    return total;
}

static int64_t column_length(const nnhal_cpu_call *call) {
    const int64_t *shape = call->inputs[WEIGHTS]->shape;
    return shape[1] * shape[2] * shape[3];
}

static void convolve(const nnhal_cpu_call *call, const void *argument, int64_t begin, int64_t end,
                     void *scratch) {
    const nnhal_cpu_tensor *x = call->inputs[X], *y = call->outputs[0];
    const float *weights = call->inputs[WEIGHTS]->data, *offsets = call->inputs[OFFSETS]->data;
    const float *mask = call->input_count > MASK ? call->inputs[MASK]->data : NULL;
    const int64_t *window = call->inputs[WEIGHTS]->shape + 1, taps = window[0] * window[1];
    const int64_t rows = y->shape[1], columns = y->shape[2], filters = y->shape[3];
    const int64_t length = column_length(call);
    float *column = scratch, *results = y->data;
    (void)argument;
    for (int64_t at = begin; at < end; at++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            const float *offset = offsets + 2 * (at * taps + tap);
            sample(x, at / columns / rows,
                   locate(call, 0, at / columns % rows, tap / window[1], offset[0]),
                   locate(call, 1, at % columns, tap % window[1], offset[1]),
                   mask ? mask[at * taps + tap] : 1, column + tap * x->shape[3]);
        }
        for (int64_t filter = 0; filter < filters; filter++)
            results[at * filters + filter] = dot(column, weights + filter * length, length);
    }
}

static nnhal_status check(const nnhal_cpu_call *call, nnhal_cpu_needs *needs, nnhal_error *error) {
    (void)error;
    needs->thread_scratch = column_length(call) * sizeof(float);
    return NNHAL_OK;
}

static nnhal_status run(const nnhal_cpu_call *call, nnhal_error *error) {
    const int64_t *shape = call->outputs[0]->shape;
    (void)error;
    call->parallel_for(call, shape[0] * shape[1] * shape[2], column_length(call) * (4 + shape[3]),
                       convolve, NULL);
    return NNHAL_OK;
}

static const nnhal_cpu_kernel kernel = {
    .struct_size = sizeof kernel,
    .abi_version = NNHAL_CPU_KERNEL_VERSION,
    .name = "example.DeformConv",
    .version = 1,
    .dtypes = 1 << NNHAL_FLOAT32,
    .least_inputs = 3,
    .most_inputs = 4,
    .output_count = 1,
    .attributes = "strides:ints,pads:ints,dilations:ints",
    .check = check,
    .run = run,
};

const nnhal_cpu_kernel *const *nnhal_get_cpu_kernels(void) {
    static const nnhal_cpu_kernel *const kernels[] = {&kernel, NULL};
    return kernels;
}
