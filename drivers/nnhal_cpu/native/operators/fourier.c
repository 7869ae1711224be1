/* Fourier transforms. A few rows at a time are transposed, so that each has a lane of a vector. */
#include <string.h>

#include "operators/checks.h"
#include "operators/families.h"
#include "operators/fft_plan.h"

/* The points of all the rows that a thread has at hand, beyond which they would leave its cache. */
enum { CACHED_POINTS = 1 << 15 };

typedef struct Fourier {
    int64_t length, rows, width;
    bool inverse;
    FftPlan plan;
    /* Set for real numbers of an even length, whose pairs count as complex ones. */
    const Phasor *fold_roots;
} Fourier;

static nnhal_status check_fourier(Check *check) {
    const Node *node = check->node;
    const Tensor *x = node->inputs[0];
    Fourier *fourier = node->state;
    REQUIRE(x->rank >= 1 && last_size(x) >= 1, "a transform needs at least one point");
    TRY(require_same_dtype(check, 0));
    TRY(require_shape(check, node->inputs[node->input_count - 1], x->rank, x->shape, "imaginary"));
    int64_t shape[MAX_RANK], *last = &shape[x->rank - 1];
    memcpy(shape, x->shape, x->rank * sizeof *shape);
    fourier->length = *last;
    fourier->rows = x->count / *last;
    if (node->number == NNHAL_OP_FFT) {
        TRY(read_bool(check, "inverse", &fourier->inverse));
    } else if (node->number == NNHAL_OP_REAL_FFT) {
        *last = *last / 2 + 1;
    } else {
        TRY(read_int(check, "length", greater(2 * *last - 2, 1), 2 * *last - 1, &fourier->length));
        *last = fourier->length;
    }
    for (uint32_t i = 0; i < node->output_count; i++)
        TRY(require_output(check, i, x->dtype, x->rank, shape));
    return NNHAL_OK;
}

static nnhal_status plan_fourier(Node *node, Context *context, nnhal_error *error) {
    Fourier *fourier = node->state;
    const int64_t length = fourier->length;
    const bool folds = node->number != NNHAL_OP_FFT && length % 2 == 0;
    if ((folds &&
         !(fourier->fold_roots = roots_of_unity(context->region, length, length / 2 + 1))) ||
        !plan_fft(&fourier->plan, folds ? length / 2 : length, context->kernels, context->region))
        return out_of_memory(error, "a transform's tables");
    fourier->width = clamped(CACHED_POINTS / fourier->plan.points, 1, context->kernels->lanes);
    node->worker_scratch = fft_buffer_bytes(&fourier->plan, fourier->width);
    return NNHAL_OK;
}

/* The rows from `first` on, as many as the buffers are wide. */
typedef struct Block {
    const Call *call;
    const Fourier *fourier;
    int64_t first;
    FftBuffers buffers;
} Block;

static void transpose(const Block *block, float *out, const float *x, int64_t rows,
                      int64_t columns) {
    if (rows == 1 || columns == 1)
        memcpy(out, x, rows * columns * FLOAT_BYTES);
    else
        block->call->kernels->transpose(out, rows, x, columns, rows, columns);
}

static void load(const Block *block, uint32_t index, float *plane) {
    const int64_t count = last_size(block->call->node->inputs[index]);
    transpose(block, plane, (const float *)input(block->call, index) + block->first * count,
              block->buffers.width, count);
}

static void store(const Block *block, uint32_t index, const float *plane) {
    const int64_t count = last_size(block->call->node->outputs[index]);
    transpose(block, (float *)output(block->call, index) + block->first * count, plane, count,
              block->buffers.width);
}

/* The imaginary parts that the spectrum of real numbers does not have. */
static void clear_ends(const Block *block) {
    const FftBuffers *buffers = &block->buffers;
    const int64_t last = block->fourier->fold_roots ? block->fourier->length / 2 : 0;
    clear_points(buffers->x.imaginary, buffers->width, 0, 1);
    clear_points(buffers->x.imaginary, buffers->width, last, last + 1);
}

static void fold(Block *block, bool inverse) {
    FftBuffers *buffers = &block->buffers;
    block->call->kernels->fft_fold(buffers->spare, buffers->x, buffers->width,
                                   block->fourier->fold_roots, block->fourier->plan.length,
                                   inverse);
    swap_buffers(buffers);
}

/* The points of one plane, as pairs that are two points apart. */
static Planes in_pairs(float *plane, int64_t width) { return (Planes){plane, plane + width}; }

static const Phasor one = {1, 0};

static void transform_complex(Block *block) {
    const Fourier *fourier = block->fourier;
    const Kernels *kernels = block->call->kernels;
    FftBuffers *buffers = &block->buffers;
    load(block, 0, buffers->x.real);
    load(block, 1, buffers->x.imaginary);
    if (fourier->inverse)
        multiply_points(kernels, buffers, &(Phasor){(float)(1.0 / fourier->length), 0}, 0,
                        fourier->length);
    run_fft(&fourier->plan, kernels, buffers, fourier->inverse);
    store(block, 0, buffers->x.real);
    store(block, 1, buffers->x.imaginary);
}

static void transform_real(Block *block) {
    const Fourier *fourier = block->fourier;
    const Kernels *kernels = block->call->kernels;
    FftBuffers *buffers = &block->buffers;
    const int64_t width = buffers->width, count = fourier->plan.length;
    if (fourier->fold_roots) {
        load(block, 0, buffers->spare.real);
        kernels->fft_multiply(buffers->x, width, in_pairs(buffers->spare.real, width), 2 * width,
                              &one, 0, count);
        run_fft(&fourier->plan, kernels, buffers, false);
        memcpy(buffers->x.real + count * width, buffers->x.real, width * FLOAT_BYTES);
        memcpy(buffers->x.imaginary + count * width, buffers->x.imaginary, width * FLOAT_BYTES);
        fold(block, false);
    } else {
        load(block, 0, buffers->x.real);
        clear_points(buffers->x.imaginary, width, 0, count);
        run_fft(&fourier->plan, kernels, buffers, false);
    }
    clear_ends(block);
    store(block, 0, buffers->x.real);
    store(block, 1, buffers->x.imaginary);
}

static void invert_real(Block *block) {
    const Fourier *fourier = block->fourier;
    const Kernels *kernels = block->call->kernels;
    FftBuffers *buffers = &block->buffers;
    const int64_t width = buffers->width, count = fourier->plan.length;
    load(block, 0, buffers->x.real);
    load(block, 1, buffers->x.imaginary);
    clear_ends(block);
    if (fourier->fold_roots) {
        fold(block, true);
        run_fft(&fourier->plan, kernels, buffers, true);
        kernels->fft_multiply(in_pairs(buffers->spare.real, width), 2 * width, buffers->x, width,
                              &one, 0, count);
        store(block, 0, buffers->spare.real);
        return;
    }
    /* Each term but the first also stands for its conjugate. */
    multiply_points(kernels, buffers, &(Phasor){(float)(2.0 / count), 0}, 0, count / 2 + 1);
    for (int64_t i = 0; i < width; i++)
        buffers->x.real[i] /= 2;
    clear_points(buffers->x.real, width, count / 2 + 1, count);
    clear_points(buffers->x.imaginary, width, count / 2 + 1, count);
    run_fft(&fourier->plan, kernels, buffers, true);
    store(block, 0, buffers->x.real);
}

static void transform_blocks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Fourier *fourier = call->node->state;
    const nnhal_operator number = call->node->number;
    for (int64_t i = begin; i < end; i++) {
        const int64_t first = i * fourier->width;
        const int64_t width = lesser(fourier->width, fourier->rows - first);
        (number == NNHAL_OP_FFT        ? transform_complex
         : number == NNHAL_OP_REAL_FFT ? transform_real
                                       : invert_real)(
            &(Block){call, fourier, first,
                     fft_buffers(&fourier->plan, width, worker_scratch(call, worker))});
    }
}

static nnhal_status run_fourier(const Call *call) {
    const Fourier *fourier = call->node->state;
    parallel_for(call->threads, ceil_div(fourier->rows, fourier->width),
                 200 + times(fourier->plan.points, fourier->plan.chirp ? 40 : 20), transform_blocks,
                 call);
    return NNHAL_OK;
}

#define FOURIER(name, inputs, outputs)                                                             \
    {NNHAL_OP_##name,                                                                              \
     inputs,                                                                                       \
     inputs,                                                                                       \
     outputs,                                                                                      \
     FLOATS,                                                                                       \
     HALVES | DOUBLES,                                                                             \
     .state_size = sizeof(Fourier),                                                                \
     .check = check_fourier,                                                                       \
     .plan = plan_fourier,                                                                         \
     .run = run_fourier}

const Operator fourier_operators[] = {
    FOURIER(FFT, 2, 2), FOURIER(REAL_FFT, 1, 2), FOURIER(INVERSE_REAL_FFT, 2, 1), {0}};
