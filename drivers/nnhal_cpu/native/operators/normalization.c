#include <math.h>

#include "operators/checks.h"
#include "operators/families.h"

/* Rows are handled in runs of about this many elements. GroupNorm's runs are at most so many. */
enum { RUN_ELEMENTS = 4096, MOST_RUNS = 32 };

typedef struct Norm {
    double epsilon;
    int64_t groups;
    int64_t samples, rows, channels; /* each sample has terms of its own */
    int64_t runs, moments;           /* in each sample, and the offset in scratch of their sums */
} Norm;

static nnhal_status check_norm(Check *check) {
    Node *node = check->node;
    const Tensor *x = node->inputs[0];
    Norm *norm = node->state;
    TRY(read_float(check, "epsilon", &norm->epsilon));
    REQUIRE(norm->epsilon >= 0, "epsilon=%g is not 0 or more", norm->epsilon);
    REQUIRE(x->rank >= 1, "the input must have rank 1 or more");
    TRY(require_same_dtype(check, 0));
    norm->samples = 1;
    norm->rows = product(x->shape, x->rank - 1);
    norm->channels = last_size(x);
    for (uint32_t i = 1; i < node->input_count; i++)
        TRY(require_shape(check, node->inputs[i], 1, &norm->channels, "each parameter"));
    node->overwrites = 1;
    return require_result(check, x->rank, x->shape);
}

static nnhal_status check_group_norm(Check *check) {
    const Tensor *x = check->node->inputs[0];
    Norm *norm = check->node->state;
    REQUIRE(x->rank >= 2, "the input must have rank 2 or more");
    TRY(check_norm(check));
    TRY(read_int(check, "groups", 1, INT64_MAX, &norm->groups));
    REQUIRE(norm->channels % norm->groups == 0, "groups=%" PRId64 " does not divide the channels",
            norm->groups);
    norm->samples = x->shape[0];
    norm->rows = product(x->shape + 1, x->rank - 2);
    return NNHAL_OK;
}

static void normalize_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Norm *norm = call->node->state;
    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        float *out = (float *)output(call, 0) + row * norm->channels;
        call->kernels->normalize_row(out, (const float *)input(call, 0) + row * norm->channels,
                                     input(call, 1), input(call, 2), norm->channels, norm->epsilon);
        if (call->node->activation.function != FUNCTION_NONE)
            call->kernels->activate(&call->node->activation, out, out, 1, norm->channels, 0);
    }
}

static nnhal_status run_row_norm(const Call *call) {
    const Norm *norm = call->node->state;
    parallel_for(call->threads, norm->rows, 100 + norm->channels / 2, normalize_rows, call);
    return NNHAL_OK;
}

static nnhal_status plan_column_norm(Node *node, Context *context, nnhal_error *error) {
    Norm *norm = node->state;
    (void)context, (void)error;
    reserve_scratch(node, norm->samples * 3 * norm->channels * FLOAT_BYTES);
    norm->runs =
        clamped(norm->rows * norm->channels / RUN_ELEMENTS, 1, lesser(norm->rows, MOST_RUNS));
    if (norm->groups)
        norm->moments =
            reserve_scratch(node, norm->samples * norm->runs * 2 * norm->channels * sizeof(double));
    return NNHAL_OK;
}

/* A mean, a factor and a bias for each channel. */
static float *terms_of(const Call *call, int64_t sample) {
    return (float *)call->scratch + sample * 3 * ((const Norm *)call->node->state)->channels;
}

static void rescale_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Norm *norm = call->node->state;
    const int64_t channels = norm->channels, most = ceil_div(RUN_ELEMENTS, channels);
    (void)worker;
    for (int64_t rows; begin < end; begin += rows) {
        rows = lesser(most, lesser(end - begin, norm->rows - begin % norm->rows));
        float *out = (float *)output(call, 0) + begin * channels;
        call->kernels->rescale_columns(out, (const float *)input(call, 0) + begin * channels,
                                       terms_of(call, begin / norm->rows), rows, channels);
        call->kernels->activate(&call->node->activation, out, out, 1, rows * channels, 0);
    }
}

static nnhal_status rescale(const Call *call) {
    const Norm *norm = call->node->state;
    parallel_for(call->threads, norm->samples * norm->rows, 4 + norm->channels / 4, rescale_rows,
                 call);
    return NNHAL_OK;
}

static nnhal_status run_batch_norm(const Call *call) {
    const Norm *norm = call->node->state;
    const float *scale = input(call, 1), *bias = input(call, 2);
    const float *mean = input(call, 3), *variance = input(call, 4);
    float *terms = terms_of(call, 0);
    for (int64_t i = 0; i < norm->channels; i++) {
        terms[i] = mean[i];
        terms[norm->channels + i] = (float)(scale[i] / sqrt(variance[i] + norm->epsilon));
        terms[2 * norm->channels + i] = bias[i];
    }
    return rescale(call);
}

static double *moments_of(const Call *call, int64_t run) {
    const Norm *norm = call->node->state;
    return (double *)(call->scratch + norm->moments) + run * 2 * norm->channels;
}

static void measure_runs(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Norm *norm = call->node->state;
    (void)worker;
    for (int64_t run = begin; run < end; run++) {
        const int64_t sample = run / norm->runs,
                      first = norm->rows * (run % norm->runs) / norm->runs;
        const int64_t rows = norm->rows * (run % norm->runs + 1) / norm->runs - first;
        const float *x =
            (const float *)input(call, 0) + (sample * norm->rows + first) * norm->channels;
        double *sums = moments_of(call, run);
        call->kernels->column_moments(sums, sums + norm->channels, x, terms_of(call, sample), rows,
                                      norm->channels);
    }
}

/* On entry, the terms' means are the origins about which the moments were taken. */
static void find_group_terms(const Call *call, int64_t sample, int64_t first, int64_t end) {
    const Norm *norm = call->node->state;
    const int64_t channels = norm->channels, count = norm->rows * (end - first);
    const float *scale = input(call, 1), *bias = input(call, 2);
    double sum = 0, square = 0;
    for (int64_t run = 0; run < norm->runs; run++) {
        const double *moments = moments_of(call, sample * norm->runs + run);
        for (int64_t i = first; i < end; i++) {
            sum += moments[i];
            square += moments[channels + i];
        }
    }
    float *terms = terms_of(call, sample);
    const double shift = sum / count, mean = terms[first] + shift;
    const double factor = 1 / sqrt(square / count - shift * shift + norm->epsilon);
    for (int64_t i = first; i < end; i++) {
        terms[i] = (float)mean;
        terms[channels + i] = (float)(factor * scale[i]);
        terms[2 * channels + i] = (float)(bias[i] - (mean - terms[i]) * factor * scale[i]);
    }
}

static nnhal_status run_group_norm(const Call *call) {
    const Norm *norm = call->node->state;
    const int64_t channels = norm->channels, width = channels / norm->groups;
    const float *x = input(call, 0);
    for (int64_t sample = 0; sample < norm->samples; sample++)
        for (int64_t i = 0; i < channels; i++)
            terms_of(call, sample)[i] = x[sample * norm->rows * channels + i - i % width];
    parallel_for(call->threads, norm->samples * norm->runs, norm->rows * channels / norm->runs / 2,
                 measure_runs, call);
    for (int64_t sample = 0; sample < norm->samples; sample++)
        for (int64_t first = 0; first < channels; first += width)
            find_group_terms(call, sample, first, first + width);
    return rescale(call);
}

#define NORM(operator, arity, checker, planner, runner)                                            \
    {operator,                                                                                     \
     arity,                                                                                        \
     arity,                                                                                        \
     1,                                                                                            \
     FLOATS,                                                                                       \
     HALVES | DOUBLES,                                                                             \
     FUSES_ACTIVATION,                                                                             \
     sizeof(Norm),                                                                                 \
     .check = checker,                                                                             \
     .plan = planner,                                                                              \
     .run = runner}

const Operator normalization_operators[] = {
    NORM(NNHAL_OP_LAYER_NORM, 3, check_norm, NULL, run_row_norm),
    NORM(NNHAL_OP_RMS_NORM, 2, check_norm, NULL, run_row_norm),
    NORM(NNHAL_OP_GROUP_NORM, 3, check_group_norm, plan_column_norm, run_group_norm),
    NORM(NNHAL_OP_BATCH_NORM, 5, check_norm, plan_column_norm, run_batch_norm),
    {0}};
