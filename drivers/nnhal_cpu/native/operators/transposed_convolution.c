/* Each tap multiplies a run of input pixels, and adds to output pixels that are a stride apart. */
#include "loops/loops.h"
#include "operators/families.h"
#include "operators/gemm.h"
#include "operators/windows.h"

/* The input pixels that one piece of an output row reads, at most, for each tap. */
enum { RUN = 96 };

typedef struct Transposed {
    Window window;
    GemmWeights rhs;
    const float *packed;
    int64_t runs[SPATIAL], column_blocks;
    bool overlaps; /* unless each output is met by exactly one tap */
} Transposed;

static nnhal_status check_transposed(Check *check) {
    Window *w = &((Transposed *)check->node->state)->window;
    TRY(check_convolution_window(check, w, true));
    SUPPORT_ONLY(w->groups == 1 || w->groups != w->channels,
                 "with one channel in each group, it is faster as a Conv");
    int64_t overlapping = 1;
    for (int axis = 0; axis < SPATIAL; axis++)
        overlapping =
            times(overlapping, lesser(w->sizes[axis], ceil_div(w->taps[axis], w->strides[axis])));
    SUPPORT_ONLY(overlapping <= DEPTH_BLOCK,
                 "with %" PRId64 " taps on one output, it is more precise as a Conv", overlapping);
    return NNHAL_OK;
}

static nnhal_status plan_transposed(Node *node, Context *context, nnhal_error *error) {
    Transposed *t = node->state;
    const Window *w = &t->window;
    read_pitches(&t->window, node);
    const int64_t taps = product(w->taps, SPATIAL), depth = w->channels / w->groups;
    const int64_t columns = w->out_channels / w->groups;
    t->rhs = (GemmWeights){{NULL, depth, columns, 1, taps * depth, 0},
                           0,
                           w->groups,
                           columns * taps * depth,
                           taps,
                           depth,
                           false};
    t->runs[DEPTH] = w->out_sizes[DEPTH];
    t->runs[HEIGHT] = w->out_sizes[HEIGHT];
    t->runs[WIDTH] = ceil_div(w->out_sizes[WIDTH], RUN * w->strides[WIDTH]);
    /* One panel at a time keeps deep weights in cache from one row to the next. */
    t->column_blocks = taps * depth > DEPTH_BLOCK ? ceil_div(columns, context->kernels->panel) : 1;
    TRY(cache_gemm_weights(context, &t->rhs, node->inputs[1], &t->packed, error));
    for (int axis = 0; axis < SPATIAL; axis++)
        t->overlaps |= w->taps[axis] != w->strides[axis] || w->dilations[axis] != 1 ||
                       w->before[axis] || w->out_sizes[axis] != w->sizes[axis] * w->strides[axis];
    node->worker_scratch = bf16_bytes(context->kernels, &t->rhs, RUN);
    if (!t->packed)
        reserve_scratch(node, w->groups * taps * FLOAT_BYTES *
                                  packed_count(context->kernels, &t->rhs.shape));
    return NNHAL_OK;
}

/* The input index from which `tap` reaches output index `at`, or -1. */
static int64_t source_index(const Window *w, int axis, int64_t at, int64_t tap) {
    const int64_t spread = at + w->before[axis] - tap * w->dilations[axis];
    const int64_t index = spread / w->strides[axis];
    return spread >= 0 && spread % w->strides[axis] == 0 && index < w->sizes[axis] ? index : -1;
}

/* `whole` has the sample's input, the output row and the first tap's weights. */
static void add_taps(const Call *call, const Gemm *whole, const Pixel *run, Range outputs,
                     float *bf16_scratch) {
    const Transposed *t = call->node->state;
    const Window *w = &t->window;
    const int64_t stride = w->strides[WIDTH], weights = packed_matrix_size(call->kernels, &t->rhs);
    const float *packed = whole->packed;
    Range converted = {0};
    for (Pixel tap = {0}; !tap.sample; next_pixel(w->taps, &tap), packed += weights) {
        const int64_t z = source_index(w, DEPTH, run->at[DEPTH], tap.at[DEPTH]);
        const int64_t y = source_index(w, HEIGHT, run->at[HEIGHT], tap.at[HEIGHT]);
        const int64_t shift = tap.at[WIDTH] * w->dilations[WIDTH] - w->before[WIDTH];
        const int64_t first = greater(0, ceil_div(outputs.begin - shift, stride));
        Gemm gemm = *whole;
        gemm.rows = lesser(w->sizes[WIDTH], ceil_div(outputs.end - shift, stride)) - first;
        if (z < 0 || y < 0 || gemm.rows <= 0)
            continue;
        const int64_t pixel = (z * w->sizes[HEIGHT] + y) * w->sizes[WIDTH] + first;
        gemm.a = offset_optional(whole->a, pixel * w->pitch);
        gemm.packed = packed;
        gemm.c = whole->c + (first * stride + shift) * w->out_pitch;
        gemm.addend = t->overlaps ? gemm.c : NULL;
        if (t->rhs.in_bf16) {
            convert_lhs_to_bf16(call->kernels, &gemm, bf16_scratch,
                                converted.begin == pixel && converted.end == pixel + gemm.rows);
            converted = (Range){pixel, pixel + gemm.rows};
        }
        call->kernels->gemm(&gemm);
    }
}

static void convolve_runs(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Transposed *t = call->node->state;
    const Window *w = &t->window;
    const Matrix *b = &t->rhs.shape;
    const int64_t runs = w->batch * product(t->runs, SPATIAL), span = RUN * w->strides[WIDTH];
    const int64_t block = t->column_blocks > 1 ? call->kernels->panel : b->columns;
    const float *packed = t->packed ? t->packed : (const float *)call->scratch,
                *bias = input(call, 2);
    for (int64_t i = begin; i < end; i++) {
        const Pixel run = pixel_at(t->runs, i % runs);
        const int64_t group = i / runs / t->column_blocks,
                      column = i / runs % t->column_blocks * block;
        const int64_t channel = group * b->columns + column, row = i % runs / t->runs[WIDTH];
        const Range outputs = {run.at[WIDTH] * span,
                               lesser(w->out_sizes[WIDTH], (run.at[WIDTH] + 1) * span)};
        Gemm whole = {
            .segments = 1,
            .a =
                offset_optional(input(call, 0), run.sample * product(w->sizes, SPATIAL) * w->pitch +
                                                    group * b->depth),
            .a_stride = w->pitch,
            .b = {.depth = b->depth, .columns = lesser(block, b->columns - column)},
            .packed = packed + group * t->rhs.taps * packed_matrix_size(call->kernels, &t->rhs) +
                      column * packed_shape(&t->rhs).depth,
            .c = (float *)output(call, 0) + row * w->out_sizes[WIDTH] * w->out_pitch + channel,
            .c_stride = w->strides[WIDTH] * w->out_pitch};
        float *out = whole.c + outputs.begin * w->out_pitch;
        const int64_t count = outputs.end - outputs.begin;
        /* Other functions wait for the whole run, as one tap's few channels may not fill a vector.
         */
        const bool clamps = !t->overlaps && call->node->activation.function == FUNCTION_CLAMP;
        if (clamps)
            whole.activation = call->node->activation;
        if (t->overlaps)
            copy_2d(FLOAT_BYTES, count, whole.b.columns, out, w->out_pitch, 1,
                    bias ? bias + channel : &(float){0}, 0, bias != NULL);
        else
            whole.bias = offset_optional(bias, channel);
        add_taps(call, &whole, &run, outputs, worker_scratch(call, worker));
        if (!clamps)
            call->kernels->activate(&call->node->activation, out, out, count, whole.b.columns,
                                    w->out_pitch);
    }
}

static nnhal_status run_transposed(const Call *call) {
    const Transposed *t = call->node->state;
    const Window *w = &t->window;
    if (!t->packed)
        pack_gemm_weights(call->context, &t->rhs, input(call, 1), (float *)call->scratch);
    const int64_t pieces = w->groups * t->column_blocks * w->batch * product(t->runs, SPATIAL);
    const int64_t cycles = times(call->node->inputs[1]->count / call->kernels->lanes + 1,
                                 w->batch * product(w->sizes, SPATIAL));
    parallel_for(call->threads, pieces, 200 + cycles / pieces, convolve_runs, call);
    return NNHAL_OK;
}

const Operator transposed_convolution_operators[] = {
    {NNHAL_OP_CONV_TRANSPOSE, 2, 3, 1, FLOATS, HALVES | DOUBLES, FUSES_ACTIVATION | WRITES_PITCHED,
     sizeof(Transposed), .check = check_transposed, .plan = plan_transposed, .run = run_transposed,
     .required_layout = pitched_input},
    {0}};
